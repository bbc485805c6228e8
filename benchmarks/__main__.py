import importlib
import json
import tempfile
from pathlib import Path

import click

from benchmarks.timing import Bench, Suite

SUITES = ("battle", "engine", "store", "endpoints", "ranking", "measuring", "fidelity", "leaderboard")


@click.command("scripts/bench")
@click.argument("suites", nargs=-1, type=click.Choice([*SUITES, "gpu"]))
@click.option("--repeats", default=3, show_default=True, help="Runs of each side.")
@click.option("--quick", is_flag=True, help="A smaller battle, which ends in ten minutes.")
@click.option("--thorough", is_flag=True, help="Also time the battle's calls in a Llama loop.")
@click.option("--json", "json_wanted", is_flag=True, help="Print a list of {name, ours, peer, ratio, target}.")
def main(suites: tuple[str, ...], repeats: int, quick: bool, thorough: bool, json_wanted: bool) -> None:
    """Time appliance beside its peers. A higher ratio is better."""
    rows = []
    for name in suites or SUITES:
        suite: Suite = importlib.import_module(f"benchmarks.{name}").suite
        with tempfile.TemporaryDirectory() as scratch:
            for row in suite(Bench(Path(scratch), repeats, quick, thorough)):
                rows.append(vars(row))
                spread = "" if row.spread is None else f", spread {row.spread:.0%} and {row.peer_spread:.0%}"
                click.echo(
                    f"{row.name:40} ours {row.ours:.3g} {row.unit}, against {row.peer:.3g}: "
                    f"{row.ratio:.2f}x (target {row.target or 'none'}{spread})",
                    err=json_wanted,
                )
    if json_wanted:
        click.echo(json.dumps(rows, indent=1))


main()
