"""How often the methods are wrong, in seeded simulations. Prints the tables of docs/method.md."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import fmean

import click
import numpy as np

from appliance.evals.battle.score import Ranking, rank
from appliance.evals.battle.settings import Method
from appliance.stats.intervals import critical_t
from benchmarks.simulation import Simulation, World
from benchmarks.staged_errors import error_rows
from benchmarks.staged_replay import replay_rows

_STUDIES = ("staged", "replay", "fixed")
_METHODS: tuple[Method, ...] = ("1.0", "2.0")
_BIASES = {
    "no bias": World(),
    "seat bias 1.0": World(seat_bias=1),
    "sharpness 3, seat bias 0.5": World(sharpness=3, seat_bias=0.5),
    "length bias 1.0": World(length_bias=1),
    "family bias 2.0": World(family_bias=2),
}
_QUESTIONS = (6, 16, 64)
_RUNS = {2: 1200, 3: 600, 6: 200, 12: 60}  # by field; a large one has more pairs in each run
_ENDLESS = 3000  # questions, for the true value of a difference


@dataclass(frozen=True)
class Findings:
    separated: float  # the share of pairs
    found: float  # the share of m01's pairs that it clearly won
    coverage: float  # of the true difference in strength
    score_coverage: float | None
    juror_calls: float


def _play(world: World, method: Method, seed: int) -> tuple[Ranking, int]:
    simulation = Simulation(world, method, seed)
    return rank(simulation.play(), simulation.battle), simulation.juror_calls


def study(world: World, method: Method, runs: int) -> Findings:
    # Each world gets seeds of its own, or all would share their luck.
    first_seed = 10_000 * (100 * world.contestants + world.questions)
    rankings, calls = zip(*(_play(world, method, first_seed + run) for run in range(runs)), strict=True)
    lead = 0.0
    if world.gap:
        long_run, _ = _play(replace(world, questions=_ENDLESS), method, 0)
        lead = fmean(pair.difference for pair in long_run.pairs if pair.a == "m01")
    critical = 1.96 if method == "1.0" else critical_t(np.array([world.questions]))[0]
    pairs = [pair for ranking in rankings for pair in ranking.pairs]
    signs = [(pair.a == "m01") - (pair.b == "m01") for pair in pairs]
    scores = [(bool(world.gap) and name == "m01", s) for ranking in rankings for name, s in ranking.scores.items()]
    truth = {kind: fmean(s.score for leads, s in scores if leads == kind) for kind, _ in dict(scores).items()}
    return Findings(
        separated=fmean(pair.separated for pair in pairs),
        found=fmean(p.separated and sign * p.difference > 0 for p, sign in zip(pairs, signs, strict=True) if sign),
        coverage=fmean(
            abs(p.difference - sign * lead) <= critical * p.se for p, sign in zip(pairs, signs, strict=True)
        ),
        score_coverage=None
        if method == "1.0"
        else fmean(s.score_interval[0] <= truth[leads] <= s.score_interval[1] for leads, s in scores),
        juror_calls=fmean(calls),
    )


def _table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    headings = list(headings)
    for row in (headings, ["---"] * len(headings), *rows):
        yield f"| {' | '.join(map(str, row))} |"
    yield ""


def _span(shares: Iterable[float]) -> str:
    ordered = sorted(shares)
    return f"{100 * ordered[0]:.1f}-{ordered[-1]:.1%}"


def _fixed_tables(pool: Executor, effort: float) -> list[str]:
    """False gaps, coverage, power and juror calls of methods 1.0 and 2.0."""
    null = {
        (bias, size, questions): replace(world, contestants=size, questions=questions)
        for (bias, world), size, questions in product(_BIASES.items(), _RUNS, _QUESTIONS)
    }
    gapped = [World(gap=gap, questions=questions) for gap, questions in ((0.5, 16), (0.5, 64), (1.0, 16), (1.5, 16))]
    # 1.0 is far enough from 5% to need fewer runs.
    pending = {
        (world, method): pool.submit(study, world, method, max(2, int(_RUNS[world.contestants] * effort * share)))
        for world in (*null.values(), *gapped)
        for method, share in zip(_METHODS, (1.0 if world.gap else 0.25, 1.0), strict=True)
    }
    found = {key: future.result() for key, future in pending.items()}

    def over(cells: list[World]) -> list[str]:
        old, new = ([found[world, method] for world in cells] for method in _METHODS)
        return [
            *(_span(each.separated for each in findings) for findings in (old, new)),
            *(f"{min(each.coverage for each in findings):.1%}" for findings in (old, new)),
            f"{min(each.score_coverage for each in new):.1%}",
        ]

    measures = [
        "False gaps, 1.0",
        "False gaps, 2.0",
        "Lowest coverage, 1.0",
        "Lowest coverage, 2.0",
        "Of the score, 2.0",
    ]
    lines = []
    for axis, (title, values) in enumerate((("Juror", _BIASES), ("Contestants", _RUNS), ("Questions", _QUESTIONS))):
        rows = ([value, *over([world for key, world in null.items() if key[axis] == value])] for value in values)
        lines += _table([title, *measures], rows)
    lines += _table(
        ["True gap", "Questions", *(f"{what}, {m}" for what in ("Found", "Coverage", "Juror calls") for m in _METHODS)],
        (
            [
                *(world.gap, world.questions),
                *(f"{getattr(found[world, m], share):.1%}" for share in ("found", "coverage") for m in _METHODS),
                *(f"{found[world, m].juror_calls:.0f}" for m in _METHODS),
            ]
            for world in gapped
        ),
    )
    return lines


@click.command("scripts/validity")
@click.argument("studies", nargs=-1, type=click.Choice(_STUDIES))
@click.option("--effort", default=1.0, show_default=True, help="Scales the number of simulated runs.")
@click.option("--verdicts", type=click.Path(exists=True, path_type=Path), help="QLoRA's, as question,a,b,p_a.")
def main(studies: tuple[str, ...], effort: float, verdicts: Path | None) -> None:
    """Print how often method 3.0 errs (staged), how much work it saves (replay), and how 1.0 and 2.0 do (fixed)."""
    if "replay" in studies and not verdicts:
        raise click.UsageError("The replay needs --verdicts.")
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for name in studies or _STUDIES:
            if name == "fixed":
                click.echo("\n".join(_fixed_tables(pool, effort)))
            elif name == "staged" or verdicts:
                headings, *rows = error_rows(pool, effort) if name == "staged" else replay_rows(pool, verdicts)
                click.echo("\n".join(_table(headings, rows)))


if __name__ == "__main__":
    main()
