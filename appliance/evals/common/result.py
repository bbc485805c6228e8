"""result.json's part that every kind of run has. It is strict JSON, with null for what was not measured."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any, Generic, TypeVar

from appliance import __version__
from appliance.core.models import Model, Weights
from appliance.core.settings import Settings
from appliance.core.wording import counted
from appliance.evals.common.cost import cost_of
from appliance.evals.common.endpoint_facts import endpoint_warnings
from appliance.evals.common.measurements import Measurements, Row
from appliance.evals.common.redaction import public_failure
from appliance.evals.common.telemetry import telemetry_of
from appliance.evals.fidelity.result import fidelity_rows, fidelity_warnings
from appliance.evals.speed.result import speed_rows
from appliance.scheduler.record import Record

RESULT_FORMAT = 1

Result = dict[str, Any]
S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class RunMetadata(Generic[S]):
    settings: S
    revision: int
    today: date


def common_result(
    record: Record, begun: RunMetadata[S], kind: str, method: str, measured: Measurements | None = None
) -> Result:
    """A caller that has `measured` already passes it, since reading a long record takes seconds."""
    settings, measured = begun.settings, measured or Measurements(record)
    cost, models = cost_of(measured.all_calls, settings.models), [measured.describe(m) for m in settings.models]
    speed, deep = speed_rows(measured, settings)
    fidelity = fidelity_rows(measured, settings)
    marked = [
        f"Timings of {row['model']} are marked: {'; '.join(row['marks'])}." for row in speed + deep if row["marks"]
    ]
    return {
        "format": RESULT_FORMAT,
        "kind": kind,
        "method": method,
        "method_revision": begun.revision,
        "appliance": __version__,
        "seed": settings.seed,
        "date": begun.today.isoformat(),
        "false_labels": settings.false_labels,
        "warnings": [
            *settings.false_labels,
            *settings.notes,
            *(line for model in settings.models for line in _about(model, measured)),
            *dict.fromkeys(marked),
            *_about_cards(models, speed),
            *fidelity_warnings(settings, fidelity),
        ],
        "models": models,
        "speed": speed,
        "speed_at_depth": deep,
        "fidelity": fidelity,
        "hardware": {**measured.hardware(), "location": settings.speed.location},
        "telemetry": telemetry_of(record, settings.models),
        "cost_usd": cost["usd"],
        "cost": cost,
        "model_loads": measured.load_counts(),
        "calls": len(measured.calls),
    }


def extended(result: Result, *parts: Result) -> Result:
    """The parts' warnings come before the common ones, but for a false label, which is the first thing to know."""
    lines = (line for part in (*parts, result) for line in part["warnings"])
    warnings = list(dict.fromkeys([*result["false_labels"], *lines]))
    return {key: value for part in (result, *parts) for key, value in part.items()} | {"warnings": warnings}


def speed_result(record: Record, begun: RunMetadata[Settings], _: None) -> Result:
    return common_result(record, begun, "speed", "1.0")


def fidelity_result(record: Record, begun: RunMetadata[Settings], _: None) -> Result:
    return common_result(record, begun, "fidelity", "1.0")


def _about_cards(models: list[Row], speed: list[Row]) -> Iterator[str]:
    timed = {row["model"] for row in speed if row["n"]}
    kinds = {m["name"]: " + ".join(sorted(set(m["gpus"]))) for m in models if m["name"] in timed and m.get("gpus")}
    if len(set(kinds.values())) > 1:
        where = "; ".join(f"{name} on {cards}" for name, cards in kinds.items())
        yield f"Models were timed on cards of different kinds, so their speeds say little about the files: {where}."


def _about(model: Model, measured: Measurements) -> Iterator[str]:
    replies, loads = [call.reply for call in measured.calls if call.model == model.name], measured.facts_of(model)
    if failures := Counter(public_failure(reply.failure) for reply in replies if reply.failure):
        [(commonest, _)] = failures.most_common(1)
        yield f"{counted(failures.total(), 'call')} to {model.name} failed, such as: {commonest}"
    if refusals := sum(reply.details.refused for reply in replies):
        yield f"{model.name} refused {counted(refusals, 'call')}. A refusal counts as an empty reply."
    if not isinstance(model.source, Weights):
        yield from endpoint_warnings(model, measured.describe(model))
        return
    if not model.source.pinned:
        yield f"{model.name} is not pinned in models.lock. Its SHA256 is recorded, but was compared with nothing."
    if len(set(map(measured.setup, measured.timed_facts_of(model)))) > 1:
        yield f"The engine build or placement of {model.name} changed during the run. Timings are from one only."
    if setbacks := [facts["setback"] for facts in loads if facts.get("setback")]:
        yield f"{model.name} {public_failure(setbacks[-1])}."
    if steps := [step for facts in loads for step in facts.get("step_downs", [])]:
        yield f"{model.name} ran out of memory and stepped down {steps[-1]}."
    if model.generation.thinking and model.competes and any(facts.get("can_reason") is False for facts in loads):
        yield f"thinking is set for {model.name}, but its chat template has no reasoning that is known here."
