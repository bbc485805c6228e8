"""Timed calls: the same task for every model, each call alone."""

import random
from collections.abc import Callable

from appliance.core.asking import Asking, ask, for_each, together
from appliance.core.calls import Prompt, Reply, exchange
from appliance.core.models import Generation, Model
from appliance.core.settings import Settings

PHASE, DEEP_PHASE = TIMED_PHASES = "speed", "deep-speed"
_MOST_ROUNDS = 10  # each costs every local model a load

# It asks for more than the limit allows, so that a terse model does not pass for a fast one.
_TASK = (
    "Write a long, detailed essay of at least 800 words on the history of timekeeping. Give a full paragraph "
    "each to sundials, water clocks, mechanical clocks, the pendulum, the marine chronometer, railway time, "
    "quartz and atomic clocks, and explain in each how it works and what it changed."
)
# Each is one token in every common vocabulary.
_FILLER = ("time", "day", "year", "water", "light", "hand", "world", "house", "night", "work", "line", "number")


async def time_models(settings: Settings, takes_part: Callable[[Model], Asking[bool]] | None = None) -> None:
    """In rounds, so that a machine that slows down slows all models alike. The timings stay in the record."""
    rounds = min(settings.speed.runs, _MOST_ROUNDS)
    for number in range(rounds):
        await time_round(settings, number, rounds, takes_part)


async def time_round(
    settings: Settings, number: int, rounds: int, takes_part: Callable[[Model], Asking[bool]] | None = None
) -> None:
    """Every contestant makes its share of the timed calls."""
    speed, tasks = settings.speed, {PHASE: _TASK}
    if speed.depth:
        filler = " ".join(random.Random(0).choices(_FILLER, k=speed.depth))
        tasks[DEEP_PHASE] = f"Ignore this list: {filler}\n\n{_TASK}"

    def prompt(run: int, task: str) -> Prompt:
        # The number comes first, so that a server's prompt cache has nothing to reuse.
        return Prompt(exchange(f"{run}. You write essays.", task), Generation(speed.max_tokens), timed=True)

    calls = [(phase, run) for run in range(1 + number, 1 + speed.runs, rounds) for phase in tasks]

    async def time(model: Model) -> None:
        def timed(call: tuple[str, int]) -> Asking[Reply]:
            phase, run = call
            return ask(f"{phase}/{run}/{model.name}", model, prompt(run, tasks[phase]))

        if takes_part is None or await takes_part(model):
            await for_each(calls, timed, rehearsed=8, kind=lambda call: call[0])

    await together(map(time, settings.contestants))
