"""The commands that run battles and report on them."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import click

from appliance.cli.completion import models_or_files
from appliance.cli.options import (
    PATH,
    always_offline,
    fresh_option,
    json_option,
    offline_option,
    out_option,
    pull_option,
    ram_option,
    vram_option,
)
from appliance.cli.output import say, show
from appliance.core.errors import ApplianceError

if TYPE_CHECKING:
    from appliance.core.settings import Method
    from appliance.runs.runner import Finished

DEMO_FILE = Path(__file__).with_name("demo.toml")


@click.command()
@out_option
@offline_option
@json_option
def demo(out: Path | None, offline: bool, json_wanted: bool) -> None:
    """Run a small real battle on any CPU, with no key and no file."""
    from appliance.cli.lineups import battle_lineup
    from appliance.runs.runner import start_run

    finished = start_run(battle_lineup(DEMO_FILE), out=out, pull=True, fresh=False, offline=offline)
    copy = finished.folder / DEMO_FILE.name
    if not copy.exists():
        copy.write_bytes(DEMO_FILE.read_bytes())
    show_finished(finished, json_wanted)
    say(f"Edit its battle file and run it again: appliance battle {shlex.quote(str(copy))} --offline")


@click.command()
@click.argument("file", type=PATH)
@out_option
@click.option("--dry-run", is_flag=True, help="Show calls, jurors, placement, cost and duration, and run nothing.")
@vram_option
@ram_option
@pull_option
@fresh_option
@offline_option
@json_option
def battle(
    file: Path,
    out: Path | None,
    dry_run: bool,
    vram: tuple[int, ...] | None,
    ram: int | None,
    pull: bool,
    fresh: bool,
    offline: bool,
    json_wanted: bool,
) -> None:
    """Rank the models of a battle file. An unfinished run of it goes on."""
    from appliance.backends.machine import Assumed, Survey
    from appliance.cli.lineups import battle_lineup
    from appliance.runs.dry_run import battle_plan, plan_summary
    from appliance.runs.preflight import check_lineup, local_planners
    from appliance.runs.runner import start_run
    from appliance.runs.trust import transfers_of

    if not dry_run and (vram, ram) != (None, None):
        raise click.UsageError("--vram and --ram plan for another machine, so they need --dry-run.")
    lineup = battle_lineup(file)
    if dry_run:
        check_lineup(lineup, offline)
        with Survey(Assumed(vram, ram)) as survey:
            plan = battle_plan(
                lineup.settings, lineup.missing, transfers_of(lineup), local_planners(lineup, offline), survey
            )
        show(plan, plan_summary, json_wanted)
    else:
        show_finished(start_run(lineup, out=out, pull=pull, fresh=fresh, offline=offline), json_wanted)


@click.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL...|FILE.toml", shell_complete=models_or_files)
@click.option("--runs", type=click.IntRange(1, 1000), metavar="N", help="Timed calls for each model. Default: 10.")
@click.option("--depth", type=click.IntRange(0, 10**6), metavar="N", help="Also time with N tokens in the context.")
@click.option("--location", metavar="TEXT", help="A label for where this was measured.")
@out_option
@pull_option
@offline_option
@json_option
def speed(
    models: tuple[str, ...],
    runs: int | None,
    depth: int | None,
    location: str | None,
    out: Path | None,
    pull: bool,
    offline: bool,
    json_wanted: bool,
) -> None:
    """Measure latency and tokens a second, one call at a time."""
    from appliance.cli.lineups import speed_lineup
    from appliance.runs.runner import start_run

    lineup = speed_lineup(models, runs=runs, depth=depth, location=(location or "").strip()[:200] or None)
    show_finished(start_run(lineup, out=out, pull=pull, fresh=True, offline=offline), json_wanted)


@click.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL...", shell_complete=models_or_files)
@click.option(
    "--reference",
    required=True,
    metavar="MODEL",
    shell_complete=models_or_files,
    help="The most precise file that you have.",
)
@click.option("--text", type=PATH, metavar="FILE", help="Score this text. Default: answers to built-in prompts.")
@out_option
@pull_option
@offline_option
@json_option
def fidelity(
    models: tuple[str, ...],
    reference: str,
    text: Path | None,
    out: Path | None,
    pull: bool,
    offline: bool,
    json_wanted: bool,
) -> None:
    """Measure how far files stray from a reference, by KL divergence."""
    from appliance.cli.lineups import fidelity_lineup
    from appliance.runs.runner import start_run

    lineup = fidelity_lineup(models, reference, text)
    show_finished(start_run(lineup, out=out, pull=pull, fresh=False, offline=offline), json_wanted)


@click.command()
@click.argument("run", type=PATH, required=False)
@click.option("--max-cost-usd", type=click.FloatRange(0, 1e9), metavar="N", help="A new budget for the whole run.")
@click.option("--retry-failed", is_flag=True, help="Ask failed and unreadable calls again, and whatever followed.")
@offline_option
@json_option
def resume(run: Path | None, max_cost_usd: float | None, retry_failed: bool, offline: bool, json_wanted: bool) -> None:
    """Go on with a run; by default the newest unfinished one."""
    from appliance.runs.runner import resume_run

    finished = resume_run(run, max_cost_usd=max_cost_usd, retry_failed=retry_failed, offline=offline)
    show_finished(finished, json_wanted)


@click.command()
@click.argument("run", type=PATH)
@always_offline
@json_option
def report(run: Path, json_wanted: bool) -> None:
    """Derive a run's result again from its record. Calls no model."""
    from appliance.runs.runner import report_run

    show_finished(report_run(run), json_wanted)


@click.command()
@click.argument("duels", type=PATH, metavar="DUELS.csv")
@click.option(
    "--method",
    type=click.Choice(["1.0", "2.0"]),
    default="2.0",
    show_default=True,
    help="The statistics of this method.",
)
@always_offline
@json_option
def rank(duels: Path, method: "Method", json_wanted: bool) -> None:
    """Rank duels from a CSV file. Its columns are a, b, winner and, if known, question."""
    from appliance.evals.battle.duel_file import read_duel_file
    from appliance.evals.battle.rank import rank_duels, rank_summary

    show(rank_duels(read_duel_file(duels), method), rank_summary, json_wanted)


def show_finished(finished: "Finished", json_wanted: bool) -> None:
    from appliance.runs.registry import KINDS

    try:
        show(finished.result, KINDS[finished.result["kind"]].summary, json_wanted)
    except ApplianceError as error:
        error.add_note(f"The run is finished, and its result is in {finished.folder}.")
        raise
    if not json_wanted and finished.command:
        show(finished.command, str, json_wanted)  # unwrapped, so that it can be copied
    say(f"\nRun folder: {finished.folder} (open report.html)")


COMMANDS = (demo, battle, speed, fidelity, resume, report, rank)
