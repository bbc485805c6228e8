"""A run that only times its models."""

from appliance.config.battle_file import FidelityTable, RunFile, RunInput, SpeedTable
from appliance.config.resolution import Config
from appliance.core.documents import validate
from appliance.core.settings import Settings
from appliance.evals.common.result import Result, common_result
from appliance.evals.common.view import overview, run_view
from appliance.evals.kind import Eval
from appliance.evals.speed.method import time_models
from appliance.evals.speed.result import fastest_first
from appliance.render.blocks import View

_RUNS = 10  # three samples make a poor P95


def configure(
    source: RunInput, runs: int | None = None, depth: int | None = None, location: str | None = None
) -> Config:
    """For one file's contestants, or for the models named. The options win over the file's keys."""
    path = source.path if len(source.names) == 1 and source.names[0].casefold().endswith(".toml") else None
    file = source.read(RunFile) if path else source.as_models()
    options = {"runs": runs, "depth": depth, "location": (location or "").strip()[:200] or None}
    stated = file.speed.model_dump(exclude_unset=True) | {k: value for k, value in options.items() if value is not None}
    speed = validate(SpeedTable, stated | {"runs": stated.get("runs") or _RUNS}, "The options")
    timed = [table for table in file.models if table.role != "judgeonly"] or file.models
    models = [table.model_copy(update={"role": "answeronly"}) for table in timed]
    fidelity = FidelityTable(use_context=file.fidelity.use_context)  # the context at which models are timed
    return Config(file.only(models, speed=speed, fidelity=fidelity), path, lambda common: common)


def _view(result: Result) -> View:
    return run_view(result, [overview(result, {row.model: () for row in fastest_first(result.speed)})])


EVAL = Eval(
    configure=configure,
    settings=Settings,
    method=time_models,
    resumes=False,
    outcome=type(None),
    result=lambda run, _: common_result(run),
    view=_view,
)
