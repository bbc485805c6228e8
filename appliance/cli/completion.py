"""Shell completion of commands, options, aliases and lock names."""

import re
from collections.abc import Callable, Iterable

import click
from click.shell_completion import BashComplete, CompletionItem, add_completion_class, get_completion_class

from appliance.core.errors import ApplianceError

Items = list[CompletionItem[str]]


@add_completion_class
class _Bash(BashComplete):
    """Rejoins the words that Bash splits at a colon, which most lock names have."""

    _typed_prefix = ""

    def get_completion_args(self) -> tuple[list[str], str]:
        earlier, incomplete = super().get_completion_args()
        words: list[str] = []
        for word in (*earlier, incomplete):
            if words and (word == ":" or words[-1].endswith(":")):
                words[-1] += word
            else:
                words.append(word)
        self._typed_prefix = words[-1].removesuffix(incomplete.lstrip(":"))
        return words[:-1], words[-1]

    def format_completion(self, item: CompletionItem[str]) -> str:
        return f"{item.type},{item.value.removeprefix(self._typed_prefix)}"


def _starting(read_names: Callable[[], Iterable[str]], typed: str) -> Items:
    try:
        names = read_names()
    except ApplianceError:
        return []
    # The shell inserts a completion unquoted, and a lock may come from anyone, so odd names are left out.
    return [CompletionItem(name) for name in names if name.startswith(typed) and re.fullmatch(r"[\w./:+-]+", name)]


def lock_names(_context: click.Context, _parameter: click.Parameter, typed: str) -> Items:
    from appliance.store.lock import read_lock

    return _starting(read_lock, typed)


def aliases(_context: click.Context, _parameter: click.Parameter, typed: str) -> Items:
    from appliance.store.catalogue import catalogue

    return _starting(catalogue, typed)


def models_or_files(context: click.Context, parameter: click.Parameter, typed: str) -> Items:
    return lock_names(context, parameter, typed) or [CompletionItem(typed, type="file")]


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands and names.

    In ~/.bashrc or ~/.zshrc: eval "$(appliance completion bash)", or zsh.
    For fish: appliance completion fish > ~/.config/fish/completions/appliance.fish
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "appliance", "_APPLIANCE_COMPLETE").source())
