"""The commands that run models and report on runs."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import appliance
from appliance.cli.completion import models_or_files
from appliance.cli.options import (
    PATH,
    always_offline,
    dry_run_option,
    fresh_option,
    json_option,
    max_time_option,
    offline_option,
    out_option,
    pull_option,
    ram_option,
    vram_option,
)
from appliance.cli.output import say, show
from appliance.core.errors import ApplianceError
from appliance.core.progress import Progress
from appliance.core.run_folder import RUNS
from appliance.runs.registry import KINDS

if TYPE_CHECKING:
    from appliance.cli.run_progress import TerminalProgress
    from appliance.evals.battle.settings import Method
    from appliance.evals.common.result import Result

DEMO_FILE = Path(__file__).with_name("demo.toml")

_FILE = click.argument("file", type=PATH, metavar="FILE.toml")
_models = partial(click.argument, "models", nargs=-1, required=True, shell_complete=models_or_files)
_number = partial(click.option, metavar="N")
_REFERENCE_HELP = "The most precise file that you have."
# What a kind of run takes besides the common options. One that is not listed takes a battle file, --out and --fresh.
_PARAMETERS = {
    "battle": (
        _FILE,
        click.option(
            "--from", "from_run", type=PATH, metavar="RUN", help="Extend this run, and pay for nothing twice."
        ),
        _number("--max-questions", type=click.IntRange(1, 1000), help="Add questions until it is decided, up to N."),
        max_time_option,
        out_option,
        fresh_option,
    ),
    "speed": (
        _models(metavar="MODEL...|FILE.toml"),
        _number("--runs", type=click.IntRange(1, 1000), help="Timed calls for each model. Default: 10."),
        _number("--depth", type=click.IntRange(0, 10**6), help="Also time with N tokens in the context."),
        click.option("--location", metavar="TEXT", help="A label for where this was measured."),
        out_option,
    ),
    "fidelity": (
        _models(metavar="MODEL..."),
        click.option(
            "--reference", required=True, metavar="MODEL", shell_complete=models_or_files, help=_REFERENCE_HELP
        ),
        click.option("--text", type=PATH, metavar="FILE", help="Score this, and not answers to built-in prompts."),
        out_option,
    ),
    "ping": (_FILE, out_option),
    "monitor": (_FILE, click.option("--once", is_flag=True, help="Run one cycle and end, as a timer needs.")),
}


def _run_command(kind: str) -> click.Command:
    def command(
        *, dry_run: bool, vram: tuple[int, ...] | None, ram: int | None, json_wanted: bool, **options: Any
    ) -> None:
        source = options.pop("file", None) or options.pop("models")
        if dry_run:
            from appliance.cli.dry_run_view import dry_run_view

            own = {
                name: value
                for name, value in options.items()
                if name not in ("out", "pull", "fresh", "once", "max_time_s")
            }
            show(appliance.plan(source, kind=kind, vram_bytes=vram, ram_bytes=ram, **own), dry_run_view, json_wanted)
        elif (vram, ram) != (None, None):
            raise click.UsageError("--vram and --ram plan for another machine, so they need --dry-run.")
        elif kind == "monitor":
            _monitor(source, json_wanted=json_wanted, **options)
        else:
            result = _shown(
                lambda progress: appliance.run(source, kind=kind, progress=progress, **options), json_wanted
            )
            if kind == "ping" and isinstance(result, appliance.PingResult) and (result.error_count or result.left_out):
                raise SystemExit(1)

    own = _PARAMETERS.get(kind, (_FILE, out_option, fresh_option))
    for parameter in reversed(
        (*own, dry_run_option, vram_option, ram_option, pull_option, offline_option, json_option)
    ):
        parameter(command)
    return click.command(kind, help=KINDS[kind][1])(command)


def _monitor(file: Path, *, once: bool, pull: bool, offline: bool, json_wanted: bool) -> None:
    from appliance.runs.monitoring import check_before_monitoring, keep_monitoring
    from appliance.runs.preflight import Workspace

    if json_wanted and not once:
        raise click.UsageError("--json prints one document, so it needs --once.")

    def cycle() -> None:
        result = appliance.run(file, kind="monitor", pull=pull, offline=offline, progress=_progress())
        _show_result(result, json_wanted)

    if once:
        cycle()
    else:
        check_before_monitoring(file, Workspace(offline=offline, pull=pull, progress=_progress()))
        keep_monitoring(cycle, _progress())


@click.command()
@out_option
@offline_option
@json_option
def demo(out: Path | None, offline: bool, json_wanted: bool) -> None:
    """Run a small real battle on any CPU, with no key and no file."""
    result = appliance.run(DEMO_FILE, out=out, pull=True, offline=offline, progress=_progress())
    if not (copy := result.folder / DEMO_FILE.name).exists():
        copy.write_bytes(DEMO_FILE.read_bytes())
    _show_result(result, json_wanted)
    say(f"Edit its battle file and run it again: appliance battle {shlex.quote(str(copy))} --offline")


@click.command()
@click.argument("run", type=PATH, required=False)
@click.option("--max-cost-usd", type=click.FloatRange(0, 1e9), metavar="N", help="A new budget for the whole run.")
@click.option("--retry-failed", is_flag=True, help="Ask failed and unreadable calls again, and whatever followed.")
@max_time_option
@offline_option
@json_option
def resume(
    run: Path | None,
    max_cost_usd: float | None,
    retry_failed: bool,
    max_time_s: float | None,
    offline: bool,
    json_wanted: bool,
) -> None:
    """Go on with a run; by default the newest unfinished one."""
    from appliance.runs.preflight import Workspace, deadline_after
    from appliance.runs.runner import resume_run

    def go_on(progress: Progress) -> "Result":
        workspace = Workspace(offline=offline, progress=progress, deadline=deadline_after(max_time_s))
        return resume_run(run, workspace, max_cost_usd=max_cost_usd, retry_failed=retry_failed)

    _shown(go_on, json_wanted)


@click.command()
@click.argument("run", type=PATH)
@always_offline
@json_option
def report(run: Path, json_wanted: bool) -> None:
    """Derive a run's result again from its record. Calls no model."""
    from appliance.runs.reports import report_again

    _show_result(report_again(run, RUNS, _progress()), json_wanted)


@click.command()
@click.argument("duels", type=PATH, metavar="DUELS.csv")
@click.option("--method", type=click.Choice(["1.0", "2.0"]), default="2.0", show_default=True, help="Of the ranking.")
@always_offline
@json_option
def rank(duels: Path, method: "Method", json_wanted: bool) -> None:
    """Rank duels from a CSV file. Its columns are a, b, winner and, if known, question."""
    from appliance.evals.battle.rank import rank_duels, rank_view, read_duel_file

    show(rank_duels(read_duel_file(duels), method), rank_view, json_wanted)


def _progress() -> "TerminalProgress":
    from appliance.cli.run_progress import TerminalProgress

    return TerminalProgress()


def _shown(run: "Callable[[Progress], Result]", json_wanted: bool) -> "Result":
    """Also shows what a stopped run has found, before the error that stopped it."""
    progress = _progress()
    try:
        result = run(progress)
    except BaseException:
        if progress.partial:
            _show_result(progress.partial, json_wanted)
        raise
    _show_result(result, json_wanted)
    return result


def _show_result(result: "Result", json_wanted: bool) -> None:
    from appliance.evals.battle.result import BattleResult
    from appliance.runs.reports import view_of

    try:
        show(result, view_of, json_wanted)
    except ApplianceError as error:
        error.add_note(f"The run's result is in {result.folder}.")
        raise
    if isinstance(result, BattleResult) and not json_wanted:
        # The commands are not wrapped, so that they can be copied.
        if result.recommendation and (command := result.recommendation.local_command):
            show(command, str, json_wanted)
        if result.decision and (command := result.decision.local_command):
            show(f"To go on: {command}", str, json_wanted)
    say(f"\nRun folder: {result.folder} (open report.html)")


COMMANDS = (demo, *map(_run_command, KINDS), resume, report, rank)
