"""The commands that read all runs."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING

import click

from appliance.cli.options import always_offline, json_option
from appliance.cli.output import say, show
from appliance.core.run_folder import RUNS

if TYPE_CHECKING:
    from appliance.leaderboard.reading import Runs

_FOLDER = click.Path(file_okay=False, path_type=Path)


def _existing(_context: click.Context, _option: click.Parameter, folder: Path) -> Path:
    if folder != RUNS and not folder.is_dir():
        raise click.BadParameter(f"there is no folder {folder}.")
    return folder


runs_option = click.option(
    "--runs", type=_FOLDER, default=RUNS, show_default=True, callback=_existing, help="The folder of the run folders."
)


def _read(runs: Path) -> "Runs":
    gc.disable()  # it would scan thousands of digests again and again, and the command ends soon anyway
    from appliance.leaderboard.reading import read_runs

    return read_runs(runs)


@click.command()
@runs_option
@always_offline
@json_option
def leaderboard(runs: Path, json_wanted: bool) -> None:
    """Show ratings, grades, speed and errors over all runs."""
    from appliance.leaderboard.board import board_of, with_history
    from appliance.leaderboard.tables import board_summary

    board = board_of(found := _read(runs))
    if json_wanted:
        click.echo(with_history(board, found).to_json(), nl=False)
    else:
        show(board, board_summary, json_wanted)


@click.command()
@runs_option
@click.option("--out", type=_FOLDER, default="export", show_default=True, help="The folder to write to.")
@always_offline
@json_option
def export(runs: Path, out: Path, json_wanted: bool) -> None:
    """Write the leaderboard as pages, JSON and CSV."""
    from appliance.leaderboard.site import Site

    site = Site(_read(runs))
    site.export(out)
    for name, reason in site.runs.skipped.items():
        say(f"Skipped {name}: {reason}.")
    written = {"folder": out, "files": list(site.files), "skipped": site.board.skipped}
    show(written, lambda _: f"Wrote {len(site.files)} files. Open {out / 'index.html'}", json_wanted)


@click.command()
@runs_option
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other address shows results to others.")
@click.option("--port", type=click.IntRange(0, 65535), default=8765, show_default=True, help="0 takes a free one.")
@always_offline
def serve(runs: Path, host: str, port: int) -> None:
    """Serve the leaderboard and the runs' results, read-only."""
    from appliance.leaderboard.server import ResultServer

    with ResultServer(runs, host, port) as server:
        say(f"Serving {runs} at {server.url} until Ctrl-C.")
        server.serve_forever()


COMMANDS = (leaderboard, export, serve)
