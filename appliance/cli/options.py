"""Options that many commands share."""

import re
from pathlib import Path

import click

PATH = click.Path(path_type=Path)

json_option = click.option("--json", "json_wanted", is_flag=True, help="Print one JSON document on stdout.")
offline_option = click.option("--offline", is_flag=True, help="Contact nothing outside the home network.")
# For commands that never use the network, so that a script can pass it to every command.
always_offline = click.option("--offline", is_flag=True, expose_value=False, hidden=True)
dry_run_option = click.option("--dry-run", is_flag=True, help="Show calls, placement, cost and time. Run nothing.")
pull_option = click.option("--pull", is_flag=True, help="Fetch the models that are not in the store.")
fresh_option = click.option("--fresh", is_flag=True, help="Start anew, even if this file has an unfinished run.")
FOLDER = click.Path(file_okay=False, path_type=Path)
out_option = click.option("--out", type=FOLDER, help="The run folder. Default: a new one in runs/.")


def _as_sha256(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    from appliance.store.hashing import parse_sha256

    return None if text is None else parse_sha256(text)


sha256_option = click.option("--sha256", metavar="HEX", callback=_as_sha256, help="The hash that the file must have.")

_GIGABYTES = r"(\d{1,5}(?:\.\d+)?)(?:gi?b?)?"  # makers count memory in GiB


def _as_card_bytes(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    sizes = []
    for part in re.split("[,+]", text):
        if not (found := re.fullmatch(f"(?:([1-8])x)?{_GIGABYTES}", part.replace(" ", "").casefold())):
            raise click.BadParameter("give each card's gigabytes, such as 24, 24,12 or 2x24.")
        sizes += [int(float(found[2]) * 2**30)] * int(found[1] or 1)
    return tuple(filter(None, sizes))


def _as_ram_bytes(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (found := re.fullmatch(_GIGABYTES, text.replace(" ", "").casefold())) or not float(found[1]):
        raise click.BadParameter("give the free RAM in gigabytes, such as 64.")
    return int(float(found[1]) * 2**30)


vram_option = click.option(
    "--vram", metavar="GB", callback=_as_card_bytes, help="Plan for cards of so many GiB, such as 24, 24,12 or 2x24."
)
ram_option = click.option("--ram", metavar="GB", callback=_as_ram_bytes, help="Plan for so many GiB of free RAM.")


def _as_seconds(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    number = r"(\d{1,6}(?:\.\d+)?)"
    found = re.fullmatch(
        f"(?:{number}h(?:ours?|rs?)?)?(?:{number}m(?:ins?|inutes?)?)?(?:{number}s(?:ecs?|econds?)?)?",
        text.replace(" ", "").casefold(),
    )
    if not found or not (
        seconds := sum(float(part or 0) * unit for part, unit in zip(found.groups(), (3600, 60, 1), strict=True))
    ):
        raise click.BadParameter("give a time with its unit, such as 90m, 1h or 1h30m.")
    return seconds


max_time_option = click.option(
    "--max-time", "max_time_s", metavar="TIME", callback=_as_seconds, help="Stop after 90m or 1h, say, and report."
)
