"""Prints docs/commands.md, from the commands' own help: .venv/bin/python scripts/command_reference.py"""

import inspect
from collections.abc import Iterator

import click

from appliance.cli.main import main


def lines() -> Iterator[str]:
    yield "# Commands\n\nGenerated from `--help` by `scripts/command_reference.py`."
    for name, command in main.commands.items():
        context = click.Context(command, info_name=name)
        usage = " ".join(command.collect_usage_pieces(context))
        yield f"\n## {name}\n\n    appliance {name} {usage}\n\n{inspect.cleandoc(command.help or '')}"
        records = [each.get_help_record(context) for each in command.params if isinstance(each, click.Option)]
        if options := [[cell.replace("|", "\\|") for cell in record] for record in records if record]:
            yield "\n| Option | Meaning |\n|---|---|"
            yield from (f"| `{option}` | {' '.join(meaning.split())} |" for option, meaning in options)


print(*lines(), sep="\n")
