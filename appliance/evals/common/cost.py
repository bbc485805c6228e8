"""Cost from usage and prices. An unknown price stays unknown, and never becomes zero."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from appliance.core.calls import cost_usd
from appliance.core.grouping import grouped
from appliance.core.models import Model
from appliance.core.observations import RecordedCall
from appliance.stats.summaries import total


def total_usd(amounts: Iterable[float | None]) -> float | None:
    return total([0.0, *amounts])


@dataclass(frozen=True)
class Spend:
    calls: int
    prompt_tokens: int
    output_tokens: int
    usd: float | None
    estimated: bool  # a server counted no tokens, so the figures are upper bounds


@dataclass(frozen=True)
class PhaseCost(Spend):
    phase: str


@dataclass(frozen=True)
class ModelCost(Spend):
    model: str
    phases: list[PhaseCost]


@dataclass(frozen=True)
class Cost(Spend):
    phases: list[PhaseCost]
    models: list[ModelCost]


def cost_of(calls: Sequence[RecordedCall], models: Sequence[Model]) -> Cost:
    prices = {model.name: model.price for model in models if not model.is_local}
    billed = [call for call in calls if call.model in prices and not call.reply.details.reused]

    def spend(group: Sequence[RecordedCall]) -> tuple[int, int, int, float | None, bool]:
        return (
            len(group),
            sum(call.reply.prompt_tokens or 0 for call in group),
            sum(call.reply.output_tokens or 0 for call in group),
            total_usd(cost_usd(prices[call.model], call.reply) for call in group),
            any(call.reply.estimated for call in group),
        )

    def by_phase(group: Sequence[RecordedCall]) -> list[PhaseCost]:
        return [PhaseCost(*spend(own), phase) for phase, own in grouped(group, lambda call: call.phase).items()]

    by_model = grouped(billed, lambda call: call.model)
    own = [ModelCost(*spend(by_model[name]), name, by_phase(by_model[name])) for name in prices]
    return Cost(*spend(billed), by_phase(billed), own)
