"""Options that many commands share."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path)

json_option = click.option("--json", "json_wanted", is_flag=True, help="Print one JSON document on stdout.")
offline_option = click.option("--offline", is_flag=True, help="Contact nothing outside the home network.")
# For commands that never use the network, so that a script can pass it to every command.
always_offline = click.option("--offline", is_flag=True, expose_value=False, hidden=True)
pull_option = click.option("--pull", is_flag=True, help="Fetch the models that are not in the store.")
fresh_option = click.option("--fresh", is_flag=True, help="Start anew, even if this file has an unfinished run.")
out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The run folder. Default: a new one in runs/.",
)


def _as_sha256(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    from appliance.store.hashing import parse_sha256

    return None if text is None else parse_sha256(text)


sha256_option = click.option("--sha256", metavar="HEX", callback=_as_sha256, help="The hash that the file must have.")
