"""Works out which quants of a model fit a machine. The fields are the keys of `fit --json`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from appliance.backends.llama.hardware import Machine
from appliance.backends.machine import Survey
from appliance.core.runtime import Runtime
from appliance.gguf.labels import FalseLabel
from appliance.gguf.shape import ContextParams
from appliance.store.offers import Offer


@dataclass(frozen=True)
class QuantFit:
    quant: str
    file: str
    false_label: FalseLabel | None
    size_bytes: int
    memory_bytes: int
    fits: bool = False
    # The rest is None where the file cannot run at all.
    device: str | None = None
    placement: str | None = None
    gpu_layers: int | None = None
    n_cpu_moe: int | None = None
    flags: list[str] | None = None
    vram_bytes: int | None = None
    card_bytes: dict[str, int] | None = None
    ram_bytes: int | None = None
    slots: int | None = None


@dataclass(frozen=True)
class FitResult:
    kind: str
    model: str
    context: int  # less than asked where the model was trained for less
    asked_context: int
    machine: Machine
    quants: list[QuantFit]


def fit_quants(model: str, offers: Sequence[Offer], survey: Survey, asked: int) -> FitResult:
    context = min(asked, *(offer.shape.trained_context for offer in offers))
    return FitResult("fit", model, context, asked, survey.machine, [_fit(each, survey, context) for each in offers])


def _fit(offer: Offer, survey: Survey, context: int) -> QuantFit:
    needed = offer.shape.bytes_in_one_memory(ContextParams(1, context, Runtime()))
    row = QuantFit(offer.quant, offer.file, offer.false_label, offer.size_bytes, needed)
    placer = survey.placer(offer.shape)
    if not (placement := placer.single(context)):
        return row
    offload, usage = placement.offload, placement.usage
    return replace(
        row,
        fits=placement.fits,
        device=offload.device,
        placement=str(offload),
        gpu_layers=offload.gpu_layers,
        n_cpu_moe=offload.n_cpu_moe,
        flags=offload.flags(survey.machine),
        vram_bytes=sum(usage.card_bytes.values()),
        card_bytes={card.device: size for card, size in usage.card_bytes.items()},
        ram_bytes=usage.ram_bytes,
        slots=(placer.most_slots(offload, context) or placement).params.slots,
    )
