"""What each contestant's part in a round cost, and what a council saved."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from appliance.core.calls import cost_usd
from appliance.core.models import Endpoint
from appliance.core.suites import Arena
from appliance.evals.common.cost import total_usd
from appliance.evals.common.measurements import Row
from appliance.scheduler.record import Record

_JOULES_PER_KWH = 3.6e6


def call_costs(record: Record, arena: Arena) -> dict[str, float | None]:
    """In USD by key. A load's measured energy is shared among its calls by the time that each took."""
    sources, calls = {model.name: model.source for model in arena.models}, record.calls()
    energy_j: dict[int | None, float | None] = {load.id: load.facts.energy_j for load in record.loads()}
    busy_s: dict[int | None, float] = defaultdict(float)
    for call in calls:
        busy_s[call.load_id] += call.reply.latency_s or 0
    costs: dict[str, float | None] = {}
    for call in calls:
        reply, source, joules = call.reply, sources[call.model], energy_j.get(call.load_id)
        if isinstance(source, Endpoint):
            # Where the server counted no tokens, the counts are upper bounds, and would make up a saving.
            usd = cost_usd(source.price, reply)
            costs[call.key] = None if usd and reply.estimated else usd
        elif joules is None:
            costs[call.key] = None
        else:
            own_j = joules * (reply.latency_s or 0) / (busy_s[call.load_id] or 1)
            costs[call.key] = own_j / _JOULES_PER_KWH * arena.usd_per_kwh
    return costs


def savings(council: str, rounds: Sequence[Row], singles: Collection[str]) -> Row:
    """Against the best-placed single model of each round. A round that the council did not win was paid in vain."""
    gains: list[float | None] = []
    won: list[float | None] = []
    for played in rounds:
        rival = next((name for name in played["order"] if name in singles), None)
        own = played["cost_usd"][council]
        if played["winner"] != council:
            gains.append(None if own is None else -own)
        elif rival:
            theirs = played["cost_usd"][rival]
            gains.append(gain := None if own is None or theirs is None else theirs - own)
            won.append(None if gain is None else max(gain, 0))
    return {"best_case_saving_usd": total_usd(won), "net_saving_usd": total_usd(gains)}
