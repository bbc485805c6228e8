"""Cost from usage and prices. An unknown price stays unknown, and never becomes zero."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from appliance.core.calls import cost_usd, phase_of
from appliance.core.models import Endpoint, Model
from appliance.core.observations import RecordedCall
from appliance.stats.summaries import total


def total_usd(amounts: Iterable[float | None]) -> float | None:
    return total([0.0, *amounts])


def cost_of(calls: Sequence[RecordedCall], models: Sequence[Model]) -> dict[str, Any]:
    prices = {model.name: model.source.price for model in models if isinstance(model.source, Endpoint)}
    billed = [call for call in calls if call.model in prices]

    def summed(group: Sequence[RecordedCall]) -> dict[str, Any]:
        return {
            "calls": len(group),
            "prompt_tokens": sum(call.reply.prompt_tokens or 0 for call in group),
            "output_tokens": sum(call.reply.output_tokens or 0 for call in group),
            "usd": total_usd(cost_usd(prices[call.model], call.reply) for call in group),
            "estimated": any(call.reply.estimated for call in group),
        }

    def by_phase(group: Sequence[RecordedCall]) -> list[dict[str, Any]]:
        phases = defaultdict(list)
        for call in group:
            phases[phase_of(call.key)].append(call)
        return [{"phase": phase, **summed(within)} for phase, within in phases.items()]

    by_model = {name: [call for call in billed if call.model == name] for name in prices}
    return {
        **summed(billed),
        "phases": by_phase(billed),
        "models": [{"model": name, **summed(own), "phases": by_phase(own)} for name, own in by_model.items()],
    }
