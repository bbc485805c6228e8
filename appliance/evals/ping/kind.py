"""A run that only asks whether each model answers."""

from dataclasses import dataclass
from typing import ClassVar

from appliance.config.battle_file import RunFile, RunInput
from appliance.config.resolution import Config, untimed
from appliance.core.settings import PROMPT_TOKENS, Settings
from appliance.evals.common.view import run_view
from appliance.evals.kind import Eval
from appliance.evals.ping.method import ping_models
from appliance.evals.ping.result import availability_table, ping_evidence, ping_result


@dataclass(frozen=True, kw_only=True)
class Ping(Settings):
    outlasts_outages: ClassVar[bool] = True

    @property
    def longest_call_tokens(self) -> int:
        return PROMPT_TOKENS


def _configure(source: RunInput) -> Config:
    file = source.read(RunFile)
    return Config(untimed(file, file.models), source.path, lambda common: Ping(**vars(common)))


EVAL = Eval(
    configure=_configure,
    settings=Ping,
    method=ping_models,
    resumes=False,
    outcome=type(None),
    result=ping_result,
    view=lambda result: run_view(result, [availability_table(result)]),
    evidence=ping_evidence,
)
