"""How often a staged battle errs, with all of its looks and drop-outs, in the cases that are worst for it."""

import random
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache
from statistics import fmean

from appliance.evals.battle.looks import look_at
from benchmarks.simulation import Simulation, World

_LOCAL = World(logprobs=True, max_questions=1000)
# A margin of 0.1 needs a quarter of the questions, which leaves the normal approximation less to work with.
_QUICK = replace(_LOCAL, contestants=4, margin=0.1)
CASES = {
    **{f"{size} contestants": replace(_LOCAL, contestants=size) for size in (2, 3, 6)},
    **{f"{size} contestants, wide margin": replace(_QUICK, contestants=size) for size in (2, 12)},
    "Seat bias 1.0 and length bias 1.0": replace(_QUICK, seat_bias=1, length_bias=1),
    "Stated verdicts, seat bias 1.0": replace(_QUICK, logprobs=False, seat_bias=1),
    "Timid: log-odds a twentieth as large": replace(_QUICK, boldness=0.05),
    "Timid: a tie in 70% of readings": replace(_QUICK, contestants=2, logprobs=False, ties=0.7),
    "Blind": replace(_QUICK, sharpness=0),
    "Three jurors of unlike sharpness and bias": replace(_QUICK, jurors=3),
    "Timid: a tie in 40% of readings": replace(_QUICK, contestants=2, logprobs=False, ties=0.4),
}
_CONTESTANTS_PER_CASE = 1800  # divided among its runs, since a larger field has more chances to err in each
_CHUNK = 20  # runs
_DRAWS = 200_000  # which measure a share of duels to about 0.001


@dataclass(frozen=True)
class Ending:
    separated: float  # the share of pairs
    named: str | None
    questions: int


def ending_of(world: World, seed: int) -> Ending:
    simulation = Simulation(world, "3.0", seed)
    look = look_at(simulation.battle, transcript := simulation.play())
    separated = look.standing.separated.sum() / (world.contestants * (world.contestants - 1))
    return Ending(float(separated), look.named if transcript.ended == "decided" else None, len(transcript.questions))


@cache
def gap_at_margin(world: World) -> float:
    """The gap in quality with which m01 wins just the margin more than half of its duels.

    That is before a juror who sees and decides, so that a blind or a timid one cannot shrink the truth.
    """
    sound = replace(world, sharpness=World.sharpness, ties=0)

    def lead_in_duels(gap: float) -> float:
        chance, won = random.Random(0), 0
        for draw in range(_DRAWS):
            lead = sound.sharpness * chance.gauss(gap, 2**0.5) + sound.length_bias * chance.gauss(0, 2**0.5)
            forward, backward = (sound.verdict(each, draw % sound.jurors, chance) for each in (lead, -lead))
            won += (forward > backward) - (forward < backward)
        return won / _DRAWS / 2

    gap = 4 * world.margin
    for _ in range(2):  # the share is nearly linear in a small gap
        gap *= world.margin / lead_in_duels(gap)
    return gap


def _endings(world: World, seeds: range, at_margin: bool) -> list[Ending]:
    world = replace(world, gap=gap_at_margin(world)) if at_margin else world
    return [ending_of(world, seed) for seed in seeds]


def error_rows(pool: Executor, effort: float) -> list[list[object]]:
    pending = {}
    for number, (name, world) in enumerate(CASES.items()):
        runs = max(_CHUNK, int(effort * _CONTESTANTS_PER_CASE / world.contestants * (1 + (world.margin > 0.05)) / 2))
        # False gaps are counted over pairs, and so need fewer runs.
        for at_margin, count in ((False, runs // 2), (True, runs)):
            seeds = range(first := 100_000 * (2 * number + at_margin), first + count)
            chunks = (seeds[start : start + _CHUNK] for start in range(0, count, _CHUNK))
            pending[name, at_margin] = [pool.submit(_endings, world, chunk, at_margin) for chunk in chunks]
    rows = [["Case", "Contestants", "Margin", "Runs", "False gaps", "Wrongly named", "Decided", "Questions"]]
    for name, world in CASES.items():
        equal, gapped = ([each for chunk in pending[name, at] for each in chunk.result()] for at in (False, True))
        shares = (
            fmean(each.separated for each in equal),
            fmean(each.named not in ("m01", None) for each in gapped),
            fmean(each.named is not None for each in equal),
        )
        sizes = world.contestants, world.margin, f"{len(equal)} + {len(gapped)}"
        rows.append([name, *sizes, *(f"{share:.1%}" for share in shares), round(fmean(e.questions for e in equal))])
    return rows
