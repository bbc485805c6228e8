"""Timed calls: the same task for every model, each call alone."""

from appliance.core.asking import ask, together
from appliance.core.calls import Prompt, exchange
from appliance.core.models import Generation, Model
from appliance.core.settings import SpeedSettings

PHASE = "speed"

# It asks for more than the limit allows, so that a terse model does not pass for a fast one.
_TASK = (
    "Write a long, detailed essay of at least 800 words on the history of timekeeping. Give a full paragraph "
    "each to sundials, water clocks, mechanical clocks, the pendulum, the marine chronometer, railway time, "
    "quartz and atomic clocks, and explain in each how it works and what it changed."
)


async def time_model(model: Model, settings: SpeedSettings) -> None:
    """The timings stay in the record, where the report finds them."""

    def prompt(run: int) -> Prompt:
        # The number comes first, so that a server's prompt cache has nothing to reuse.
        return Prompt(exchange(f"{run}. You write essays.", _TASK), Generation(settings.max_tokens), timed=True)

    await together(ask(f"{PHASE}/{run}/{model.name}", model, prompt(run)) for run in range(1, settings.runs + 1))
