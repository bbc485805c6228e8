"""One cycle of monitoring: a ping, then speed and grading for each model that answered."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import ClassVar

from appliance.config.battle_file import RunInput
from appliance.config.resolution import Config
from appliance.core.asking import begin, together
from appliance.core.models import Model
from appliance.evals.common.result import Run
from appliance.evals.grading.method import Graded, grade_model, judges_of
from appliance.evals.grading.result import GradingResult, grading_evidence, grading_result
from appliance.evals.grading.settings import GradeFile, Grading, configure
from appliance.evals.grading.view import grading_view
from appliance.evals.kind import Eval
from appliance.evals.ping.kind import PingResult, availability_table, ping, ping_evidence, ping_result
from appliance.evals.speed.method import time_models


@dataclass(frozen=True, kw_only=True)
class Cycle(Grading):
    records_outages: ClassVar[bool] = True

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


@dataclass(frozen=True, kw_only=True, repr=False)
class CycleResult(PingResult, GradingResult):
    pass


def _configure(source: RunInput) -> Config:
    file, grading = source.read(GradeFile), configure(source, Cycle)
    return replace(grading, file=grading.file.only(file.models, speed=file.speed), judged=len(grading.file.models) > 1)


def _result(run: Run[Cycle], answers: list[Graded]) -> CycleResult:
    cycle, pinged = run.settings, ping_result(run)
    unjudged = [
        f"{m.name} was not graded: no judge may grade it." for m in cycle.contestants if not judges_of(cycle, m)
    ]
    return CycleResult(**vars(pinged) | vars(grading_result(run, answers, [*pinged.left_out, *unjudged])))


EVAL = Eval(
    file=GradeFile,
    configure=_configure,
    settings=Cycle,
    method=run_cycle,
    revision=1,  # raise it with that of grading, ping or speed
    resumes=False,
    outcome=list[Graded],
    result=_result,
    view=lambda result: grading_view(result, availability_table(result)),
    evidence=lambda run, result: chain(grading_evidence(run, result), ping_evidence(run, result)),
)
