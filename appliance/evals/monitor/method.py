"""One cycle of monitoring: availability, then speed and grading for each model that answered."""

from dataclasses import dataclass
from typing import ClassVar

from appliance.core.asking import begin, together
from appliance.core.models import Model
from appliance.evals.grading.method import Graded, grade_model
from appliance.evals.grading.settings import Grading
from appliance.evals.ping.method import ping
from appliance.evals.speed.method import time_models


@dataclass(frozen=True, kw_only=True)
class Cycle(Grading):
    outlasts_outages: ClassVar[bool] = True

    @property
    def longest_call_tokens(self) -> int:
        return max(super().longest_call_tokens, self.speed.longest_call_tokens)


async def run_cycle(cycle: Cycle) -> list[Graded]:
    pings = {model.name: await begin(ping(model)) for model in cycle.models}
    # Local pings are not waited for here: each rides on a load that its model needs anyway.
    down = [model.name for model in cycle.models if not model.is_local and (await pings[model.name].result()).failure]

    async def answered(model: Model) -> bool:
        return not (await pings[model.name].result()).failure

    async def grade(model: Model) -> list[Graded]:
        return await grade_model(cycle, model, down) if await answered(model) and model.competes else []

    _, graded = await together(time_models(cycle, answered), together(map(grade, cycle.models)))
    return [each for own in graded for each in own]
