"""The commands that look at this machine."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from appliance.cli.completion import aliases, completion
from appliance.cli.options import always_offline, json_option, offline_option
from appliance.cli.output import say, show
from appliance.core.errors import ApplianceError, InputError
from appliance.core.wording import counted

if TYPE_CHECKING:
    from appliance.backends.llama.placement import Machine

vram_option = click.option("--vram", metavar="GB", help="Ask about other cards, such as 24, 24,12 or 2x24.")


def _machine(vram: str | None) -> "Machine":
    from appliance.backends.llama.placement import Card
    from appliance.backends.machine import machine_of
    from appliance.backends.telemetry.nvml import Nvml

    machine, sizes = machine_of(Nvml().read()), []
    if vram is None:
        return machine
    for part in re.split("[,+]", vram):
        if not (found := re.fullmatch(r"(?:([1-8])x)?(\d{1,4}(?:\.\d+)?)(?:gi?b?)?", part.replace(" ", "").casefold())):
            raise InputError(f"--vram {vram}: give each card's gigabytes, such as 24, 24,12 or 2x24.")
        sizes += [int(float(found[2]) * 2**30)] * int(found[1] or 1)  # makers count in GiB
    cards = [Card(index, str(index), f"a {size / 2**30:g} GB card", size, size) for index, size in enumerate(sizes)]
    return replace(machine, cards=tuple(card for card in cards if card.total_bytes))


@click.command()
@click.argument("model", metavar="ALIAS|OWNER/REPO|NAME|FILE", shell_complete=aliases)
@click.option(
    "--context",
    type=click.IntRange(256, 100_000_000),
    default=8192,
    show_default=True,
    metavar="N",
    help="Tokens that must fit beside the weights.",
)
@vram_option
@offline_option
@json_option
def fit(model: str, context: int, vram: str | None, offline: bool, json_wanted: bool) -> None:
    """Show which quants fit here, before downloading."""
    from appliance.report.fit import fit_result, fit_summary
    from appliance.store.offers import offers_for

    machine = _machine(vram)
    show(fit_result(model, offers_for(model, offline=offline), machine, context), fit_summary, json_wanted)


@click.command()
@always_offline
@json_option
def doctor(json_wanted: bool) -> None:
    """Check hardware, engine build, keys and disk. Says what to fix."""
    from appliance.cli.doctor import examine

    findings = examine()
    lines = [f"{each.subject:10}{each.found}" + (f"\n  Fix:    {each.fix}" if each.fix else "") for each in findings]
    show({"findings": findings}, lambda _: "\n".join(lines), json_wanted)
    if problems := sum(each.fix is not None for each in findings):
        raise ApplianceError(f"{counted(problems, 'thing')} to fix.")


@click.command()
@click.argument("alias", required=False, shell_complete=aliases)
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="battle.toml",
    show_default=True,
    help="The file to write.",
)
@vram_option
@offline_option
@json_option
def init(alias: str | None, out: Path, vram: str | None, offline: bool, json_wanted: bool) -> None:
    """Write a commented battle file for this rig."""
    from appliance.cli.starter import starter_file

    if out.exists():
        raise InputError(f"{out} exists, and is never overwritten. Choose another --out.")
    out.write_text(starter_file(alias, _machine(vram), offline=offline), encoding="utf-8")
    show({"file": out}, lambda _: f"Wrote {out}.", json_wanted)
    say(f"Put in your topic, then: appliance battle {out} --dry-run")


COMMANDS = (completion, doctor, fit, init)
