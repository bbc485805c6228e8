"""Timed calls: the same task for every model, each call alone."""

import random

from appliance.core.asking import ask, together
from appliance.core.calls import Prompt, exchange
from appliance.core.models import Generation, Model
from appliance.core.settings import Settings, SpeedSettings

REVISION = 1
PHASE, DEEP_PHASE = "speed", "deep-speed"

# It asks for more than the limit allows, so that a terse model does not pass for a fast one.
_TASK = (
    "Write a long, detailed essay of at least 800 words on the history of timekeeping. Give a full paragraph "
    "each to sundials, water clocks, mechanical clocks, the pendulum, the marine chronometer, railway time, "
    "quartz and atomic clocks, and explain in each how it works and what it changed."
)
# Each is one token in every common vocabulary.
_FILLER = ("time", "day", "year", "water", "light", "hand", "world", "house", "night", "work", "line", "number")


async def time_models(settings: Settings) -> None:
    """The timings stay in the record, where the report finds them."""
    await together(time_model(model, settings.speed) for model in settings.contestants)


async def time_model(model: Model, settings: SpeedSettings) -> None:
    tasks = {PHASE: _TASK}
    if settings.depth:
        filler = " ".join(random.Random(0).choices(_FILLER, k=settings.depth))
        tasks[DEEP_PHASE] = f"Ignore this list: {filler}\n\n{_TASK}"

    def prompt(run: int, task: str) -> Prompt:
        # The number comes first, so that a server's prompt cache has nothing to reuse.
        return Prompt(exchange(f"{run}. You write essays.", task), Generation(settings.max_tokens), timed=True)

    await together(
        ask(f"{phase}/{run}/{model.name}", model, prompt(run, task))
        for phase, task in tasks.items()
        for run in range(1, settings.runs + 1)
    )
