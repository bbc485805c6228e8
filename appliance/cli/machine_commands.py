"""The commands that look at this machine."""

from collections.abc import Sequence
from pathlib import Path

import click

from appliance.cli.completion import aliases, completion
from appliance.cli.options import always_offline, json_option, offline_option, ram_option, vram_option
from appliance.cli.output import say, show
from appliance.core.errors import ApplianceError, InputError
from appliance.core.wording import counted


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
@ram_option
@offline_option
@json_option
def fit(
    model: str, context: int, vram: tuple[int, ...] | None, ram: int | None, offline: bool, json_wanted: bool
) -> None:
    """Show which quants fit here, before downloading."""
    from appliance.backends.fit import fit_quants
    from appliance.backends.machine import Assumed, Survey
    from appliance.cli.fit_view import fit_view
    from appliance.store.offers import offers_for

    offers = offers_for(model, offline=offline)
    with Survey(Assumed(vram, ram)) as survey:
        show(fit_quants(model, offers, survey, context), fit_view, json_wanted)


@click.command()
@always_offline
@json_option
def doctor(json_wanted: bool) -> None:
    """Check hardware, engine build, keys and disk. Says what to fix."""
    from appliance.backends.doctor import examine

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
@ram_option
@offline_option
@json_option
def init(
    alias: str | None, out: Path, vram: tuple[int, ...] | None, ram: int | None, offline: bool, json_wanted: bool
) -> None:
    """Write a commented battle file for this machine."""
    from appliance.backends.machine import Assumed, Survey
    from appliance.config.starter import starter_file

    if out.exists():
        raise InputError(f"{out} exists, and is never overwritten. Choose another --out.")
    with Survey(Assumed(vram, ram)) as survey:
        out.write_text(starter_file(alias, survey, offline=offline), encoding="utf-8")
    show({"file": out}, lambda _: f"Wrote {out}.", json_wanted)
    say(f"Put in your topic, then: appliance battle {out} --dry-run")


@click.command()
@click.option("--key", "keys", nargs=2, multiple=True, metavar="VARIABLE URL", help="Let this key go to that host.")
@click.option("--file", "files", nargs=2, multiple=True, metavar="PATH URL", help="Let this file go to that host.")
@click.option("--revoke", is_flag=True, help="Take these approvals back.")
@always_offline
@json_option
def trust(keys: Sequence[tuple[str, str]], files: Sequence[tuple[str, str]], revoke: bool, json_wanted: bool) -> None:
    """Approve what may go to another machine. Lists the approvals."""
    from appliance.runs.trust import named_transfers
    from appliance.store.approvals import approved, change_approvals

    if not (named := named_transfers(keys, files)) and revoke:
        raise click.UsageError("Name what to take back, with --key or --file.")
    if revoke and (unknown := set(named) - approved()):
        raise InputError(f"You never approved that {min(unknown)}. `appliance trust` lists what you did.")
    if named:
        change_approvals(**{"remove" if revoke else "add": named})
    listed = sorted(approved())
    text = "\n".join(f"Approved: {each}" for each in listed) or "Nothing is approved."
    show({"approved": listed}, lambda _: text, json_wanted)


COMMANDS = (completion, doctor, fit, init, trust)
