"""What a battle would do, found by rehearsing it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from rich.console import Group

from appliance.backends.llama.placement import Placement
from appliance.core.models import Endpoint, Model
from appliance.core.settings import Battle, Settings
from appliance.core.wording import counted, duration_text, size_text, usd_text
from appliance.engine.rehearsal import Rehearsal, rehearse
from appliance.methods.battle.coverage import juror_coverage
from appliance.methods.battle.play import play_battle
from appliance.report.cost import total_usd
from appliance.report.duration import endpoint_seconds, local_seconds
from appliance.report.tables import NOT_MEASURED, plain, table
from appliance.stats.summaries import total
from appliance.store.locate import pull_command
from appliance.store.shape import Shape


@dataclass(frozen=True)
class Footprint:
    shape: Shape
    download_bytes: int
    placement: Placement


def battle_plan(battle: Settings, missing: list[str], footprints: dict[str, Footprint]) -> dict[str, Any]:
    assert isinstance(battle, Battle)
    coverage = juror_coverage(battle)
    rehearsal = rehearse(play_battle(battle), battle.seed)
    costs = {model.name: _cost(model, rehearsal) for model in battle.models}
    local, remote = (
        [_seconds(m, battle, rehearsal, footprints.get(m.name)) for m in battle.models if m.is_local == side] or [0.0]
        for side in (True, False)
    )
    downloads = [
        footprints[m.name].download_bytes if m.name in footprints else None for m in battle.models if m.is_local
    ]
    return {
        "kind": "plan",
        "method": battle.method,
        "calls": rehearsal.calls_by_phase.total(),
        "calls_by_phase": dict(rehearsal.calls_by_phase),
        "model_loads": rehearsal.loads.total(),
        "cost_usd": total_usd(costs.values()),
        "download_bytes": total([0, *downloads]),
        "duration_s": total([*local, *remote]),
        "max_cost_usd": battle.max_cost_usd,
        "models": [
            {
                "name": model.name,
                "families": list(model.families),
                "role": model.role,
                "calls": rehearsal.calls_by_model[model.name],
                "loads": rehearsal.loads[model.name],
                "placement": str(footprints[model.name].placement) if model.name in footprints else None,
                "slots": footprints[model.name].placement.room.slots if model.name in footprints else None,
                "prompt_tokens": rehearsal.tokens_in[model.name],
                "output_tokens": rehearsal.tokens_out[model.name],
                "cost_usd": costs[model.name],
            }
            for model in battle.models
        ],
        "coverage": [{"a": a, "b": b, "jurors": jurors} for (a, b), jurors in coverage.items()],
        "missing": missing,
    }


def _seconds(model: Model, battle: Battle, rehearsal: Rehearsal, footprint: Footprint | None) -> float | None:
    name, timed = model.name, battle.speed.runs * battle.speed.max_tokens * model.competes
    if isinstance(model.source, Endpoint):
        return endpoint_seconds(model.source, rehearsal.calls_by_model[name], rehearsal.tokens_out[name], timed)
    work = (rehearsal.loads[name], rehearsal.tokens_in[name], rehearsal.tokens_out[name], timed)
    return local_seconds(footprint.shape, footprint.placement, *work) if footprint else None


def _cost(model: Model, rehearsal: Rehearsal) -> float | None:
    if not isinstance(model.source, Endpoint):
        return 0.0
    price = model.source.price
    return price.of(rehearsal.tokens_in[model.name], rehearsal.tokens_out[model.name]) if price else None


def plan_summary(plan: dict[str, Any]) -> Group:
    pairs = Counter(juror for pair in plan["coverage"] for juror in pair["jurors"])
    fewest = min(len(pair["jurors"]) for pair in plan["coverage"])
    models = (
        (m["name"], ", ".join(m["families"]), m["role"], m["calls"], m["loads"], pairs[m["name"]])
        for m in plan["models"]
    )
    tokens = (
        (
            m["name"],
            f"{m['prompt_tokens']:,}",
            f"{m['output_tokens']:,}",
            usd_text(m["cost_usd"]),
            m["placement"] or NOT_MEASURED,
        )
        for m in plan["models"]
    )
    download = f", after downloading {size_text(plan['download_bytes'])}" if plan["download_bytes"] else ""
    limit = "" if plan["max_cost_usd"] is None else f" The run stops before {usd_text(plan['max_cost_usd'])}."
    return Group(
        plain(
            f"Method {plan['method']}: about {counted(plan['calls'], 'call')} and "
            f"{counted(plan['model_loads'], 'model load')}, if nothing fails.",
            "bold",
        ),
        "",
        table(["Model", "Family", "Role", ">Calls", ">Loads", ">Pairs it may judge"], models),
        "",
        table(["Model", ">Tokens in", ">Tokens out", ">Cost", "Runs on"], tokens),
        plain(f"These figures suppose that every text reaches its limit. Cost: {usd_text(plan['cost_usd'])}.{limit}"),
        plain(f"Roughly {duration_text(plan['duration_s'])}{download}.")
        if plan["duration_s"] is not None
        else plain("Download size and duration are unknown: a model's header could not be read from the Hub."),
        "",
        table(["Phase", ">Calls"], plan["calls_by_phase"].items()),
        "",
        plain(
            f"Each of the {counted(len(plan['coverage']), 'pair')} has at least {counted(fewest, 'eligible juror')}."
        ),
        *(plain(f"Not in the store yet: {pull_command(name)}") for name in plan["missing"]),
    )
