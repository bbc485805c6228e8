"""The commands for the measurements beside the battle."""

from collections.abc import Callable
from pathlib import Path

import click

from appliance.cli.options import PATH, fresh_option, json_option, offline_option, out_option, pull_option
from appliance.cli.run_commands import show_finished

file_argument = click.argument("file", type=PATH, metavar="FILE.toml")


def _suite(name: str, summary: str) -> click.Command:
    @click.command(name, help=f"{summary} An unfinished run of the file goes on.")
    @file_argument
    @out_option
    @pull_option
    @fresh_option
    @offline_option
    @json_option
    def command(file: Path, out: Path | None, pull: bool, fresh: bool, offline: bool, json_wanted: bool) -> None:
        from appliance.cli import suite_lineups
        from appliance.config.resolution import ResolvedConfig
        from appliance.runs.runner import start_run

        lineups: dict[str, Callable[[Path], ResolvedConfig]] = {
            "grade": suite_lineups.grade_lineup,
            "arena": suite_lineups.arena_lineup,
            "vision": suite_lineups.vision_lineup,
        }
        show_finished(start_run(lineups[name](file), out=out, pull=pull, fresh=fresh, offline=offline), json_wanted)

    return command


grade = _suite("grade", "Have a blind judge grade answers from 0 to 100.")
arena = _suite("arena", "Play customer-service scenarios before a panel of judges.")
vision = _suite("vision", "Measure how well models find defects in labelled images.")


@click.command()
@file_argument
@out_option
@pull_option
@offline_option
@json_option
def ping(file: Path, out: Path | None, pull: bool, offline: bool, json_wanted: bool) -> None:
    """Call each model once, with no retry. Exits with 1 unless all answer."""
    from appliance.cli.suite_lineups import ping_lineup
    from appliance.runs.runner import start_run

    lineup = ping_lineup(file, pull=pull, offline=offline)
    show_finished(finished := start_run(lineup, out=out, pull=pull, fresh=True, offline=offline), json_wanted)
    if finished.result["error_count"] or finished.result["left_out"]:
        raise SystemExit(1)


@click.command()
@file_argument
@click.option("--once", is_flag=True, help="Run one cycle and end, as a timer needs.")
@pull_option
@offline_option
@json_option
def monitor(file: Path, once: bool, pull: bool, offline: bool, json_wanted: bool) -> None:
    """Measure availability, speed and grades every six hours."""
    from appliance.cli.suite_lineups import cycle_lineup
    from appliance.runs.monitoring import alone, keep_monitoring
    from appliance.runs.runner import start_run
    from appliance.runs.trust import check_trust

    if json_wanted and not once:
        raise click.UsageError("--json prints one document, so it needs --once.")

    def cycle() -> None:
        with alone(file):
            lineup = cycle_lineup(file, pull=pull, offline=offline)
            show_finished(start_run(lineup, out=None, pull=pull, fresh=True, offline=offline), json_wanted)

    if once:
        cycle()
    else:
        lineup = cycle_lineup(file, pull=pull, offline=offline)  # refused now, not logged every six hours
        check_trust(lineup.settings, lineup)
        keep_monitoring(cycle)


COMMANDS = (grade, arena, vision, ping, monitor)
