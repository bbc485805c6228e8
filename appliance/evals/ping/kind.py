"""One minimal call to each model, never repeated: which answered, and how soon."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from appliance.config.battle_file import RunFile, RunInput
from appliance.config.resolution import Config, untimed
from appliance.core.asking import ask, together
from appliance.core.calls import Message, Prompt, Reply
from appliance.core.models import Generation, Model
from appliance.core.settings import PROMPT_TOKENS, Settings
from appliance.evals.common.digest import Evidence, PingOutcome, Remark
from appliance.evals.common.redaction import public_failure
from appliance.evals.common.result import Result, Run, S, common_result
from appliance.evals.common.view import run_view
from appliance.evals.kind import Eval
from appliance.render.blocks import Table
from appliance.render.figures import figure

PHASE, WORD = "ping", "pong"

_PROMPT = Prompt((Message("user", f"Reply with this one word: {WORD}"),), Generation(max_tokens=32), once=True)


async def ping_models(settings: Settings) -> None:
    """The replies stay in the record, where the report finds them."""
    await together(ping(model) for model in settings.models)


async def ping(model: Model) -> Reply:
    return await ask(f"{PHASE}/{model.name}", model, _PROMPT)


@dataclass(frozen=True)
class Availability:
    model: str
    status: int | None
    error: str | None
    error_count: int
    response_s: float | None
    echoed: bool | None


@dataclass(frozen=True, kw_only=True, repr=False)
class PingResult(Result):
    availability: list[Availability]
    error_count: int
    left_out: list[str]


def ping_result(run: Run[S], _: object = None) -> PingResult:
    rows = [
        Availability(
            model.name,
            reply.details.status,
            reply.failure and public_failure(reply.failure),
            int(reply.failure is not None),
            reply.latency_s,
            None if reply.failure else WORD in reply.text.casefold(),
        )
        for model in run.settings.models
        for reply in (call.reply for call in run.observed.calls_to(model, PHASE))
    ]
    left_out, errors = [public_failure(line) for line in run.settings.left_out], sum(row.error_count for row in rows)
    return PingResult(**vars(common_result(run, left_out)), availability=rows, error_count=errors, left_out=left_out)


def availability_table(result: PingResult) -> Table:
    rows = [
        (row.model, row.status, figure(row.response_s, ".3f"), row.error or "answered") for row in result.availability
    ]
    return Table("Availability", ["Model", ">HTTP", ">Seconds", "Outcome"], rows)


def ping_evidence(run: Run[S], result: PingResult) -> Iterator[Evidence]:
    identities = {model.name: model.id for model in result.models}
    for row in result.availability:
        yield Remark(row.model, row.error or "answered its ping")
        yield PingOutcome(identities[row.model], row.error, row.status, row.response_s)


@dataclass(frozen=True, kw_only=True)
class Ping(Settings):
    records_outages: ClassVar[bool] = True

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
