"""Each model of a run as its result lists it: who it is, where it really ran, and what went wrong."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from appliance.core.models import SAMPLERS, Endpoint, Generation, Model
from appliance.core.observations import Observations
from appliance.core.wording import counted
from appliance.evals.common.redaction import public_failure, public_model_id
from appliance.evals.speed.method import TIMED_PHASES


@dataclass(frozen=True)
class ModelRow:
    name: str
    id: str
    families: tuple[str, ...]
    role: str
    generation: Generation
    judging: Generation
    device: str | None = None
    # Of a file:
    sha256: Sequence[str] = ()
    pinned: bool | None = None
    quant: str | None = None
    variant: str | None = None  # runtime settings that change its output
    size_bytes: int | None = None
    placement: str | None = None
    placements: Sequence[str] = ()  # of all its loads
    gpus: Sequence[str] | None = None
    gpu_uuids: Sequence[str] | None = None
    vram_before_bytes: float | None = None
    gpu_layers: int | None = None
    layers: int | None = None
    n_cpu_moe: int | None = None
    threads: int | None = None
    context: int | None = None
    # Of an endpoint:
    provider: str | None = None
    model: str | None = None
    served_by: Sequence[str] = ()
    hosts: Sequence[str] = ()
    sent: Sequence[Mapping[str, object]] = ()
    not_sent: Sequence[str] = ()


def model_row(model: Model, observed: Observations) -> ModelRow:
    row = ModelRow(model.name, model.identity, model.families, model.role, model.generation, model.judging)
    if isinstance(source := model.source, Endpoint):
        details = [call.reply.details for call in observed.calls_to(model)]
        return replace(
            row,
            device="api",
            provider=source.provider,
            model=public_model_id(source.model),
            served_by=sorted({public_model_id(each.served_by) for each in details if each.served_by}),
            hosts=sorted({each.host for each in details if each.host}),
            sent=list({str(each.sent): each.sent for each in details if each.sent is not None}.values()),
            not_sent=[name for name in SAMPLERS if any(name in each.not_sent for each in details)],
        )
    loads = observed.loads_of(model)
    last = (observed.loads_of(model, *TIMED_PHASES) or loads)[-1:]  # a timed load is as its user would run it
    return replace(
        row,
        **{name: value for facts in last for name, value in vars(facts).items() if name in vars(row)},
        sha256=[file.sha256 for file in source.files],
        pinned=source.pinned,
        quant=source.quant,
        variant=model.variant or None,
        size_bytes=model.size_bytes,
        placements=list(dict.fromkeys(facts.placement for facts in loads if facts.placement)),
    )


def model_warnings(model: Model, row: ModelRow, observed: Observations) -> Iterator[str]:
    replies = [call.reply for call in observed.calls_to(model)]
    if failures := Counter(public_failure(reply.failure) for reply in replies if reply.failure):
        [(commonest, _)] = failures.most_common(1)
        yield f"{counted(failures.total(), 'call')} to {model.name} failed, such as: {commonest}"
    if refusals := sum(reply.details.refused for reply in replies):
        yield f"{model.name} refused {counted(refusals, 'call')}. A refusal counts as an empty reply."
    yield from _file_warnings(model, row, observed) if model.is_local else _endpoint_warnings(model, row)


def _file_warnings(model: Model, row: ModelRow, observed: Observations) -> Iterator[str]:
    loads = observed.loads_of(model)
    if not row.pinned:
        yield f"{model.name} is not pinned in models.lock. Its SHA256 is recorded, but was compared with nothing."
    if len({facts.setup for facts in observed.loads_of(model, *TIMED_PHASES)}) > 1:
        yield f"The engine build or placement of {model.name} changed during the run. Timings are from one only."
    if setbacks := [facts.setback for facts in loads if facts.setback]:
        yield f"{model.name} {public_failure(setbacks[-1])}."
    if steps := [step for facts in loads for step in facts.step_downs]:
        yield f"{model.name} ran out of memory and stepped down {steps[-1]}."
    if model.generation.thinking and model.competes and any(facts.can_reason is False for facts in loads):
        yield f"thinking is set for {model.name}, but its chat template has no reasoning that is known here."


def _endpoint_warnings(model: Model, row: ModelRow) -> Iterator[str]:
    if len(row.served_by) > 1:
        yield f"{model.name} was served by several models during the run: {', '.join(row.served_by)}."
    if len(row.hosts) > 1:
        yield f"{model.name} ran at several hosts, whose quants may differ: {', '.join(row.hosts)}."
    if model.competes and any("temperature" not in sent for sent in row.sent):
        yield f"{model.name} takes no temperature, so it answered at its provider's default."
    if model.competes and model.generation.temperature and row.not_sent:
        yield f"{model.name} takes no {' or '.join(row.not_sent)}, so its server's defaults held for that."
