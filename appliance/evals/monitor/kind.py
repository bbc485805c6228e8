"""A cycle of monitoring as a kind of run. Its result is that of a ping and of a grading together."""

from dataclasses import dataclass, replace
from itertools import chain

from appliance.config.battle_file import RunInput
from appliance.config.resolution import Config
from appliance.evals.common.result import Run
from appliance.evals.grading.method import Graded, judges_of
from appliance.evals.grading.result import GradingResult, grading_evidence, grading_result
from appliance.evals.grading.settings import GradeFile, configure
from appliance.evals.grading.view import grading_view
from appliance.evals.kind import Eval
from appliance.evals.monitor.method import Cycle, run_cycle
from appliance.evals.ping.result import PingResult, availability_table, ping_evidence, ping_result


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
