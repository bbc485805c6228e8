"""What a battle would do, found by rehearsing it."""

from collections import Counter
from typing import Any

from rich.console import Group

from appliance.backends.llama.estimate import Pace
from appliance.backends.llama.placement import Placement
from appliance.backends.machine import Survey
from appliance.backends.planning import Plan, Planner
from appliance.core.models import Endpoint, Model
from appliance.core.settings import Battle, Settings
from appliance.core.wording import counted, duration_text, size_text, usd_text
from appliance.core.workload import Workload
from appliance.scheduler.rehearsal import Rehearsal, rehearse
from appliance.evals.battle.coverage import juror_coverage
from appliance.evals.battle.play import play_battle
from appliance.evals.common.cost import total_usd
from appliance.render.tables import NOT_MEASURED, plain, table
from appliance.stats.summaries import total
from appliance.store.locate import pull_command
from appliance.gguf.shape import Shape

# Round figures, as for local models: expect a duration to be off by a factor of two.
_API_SECONDS_PER_CALL, _API_TOKENS_PER_S = 1.0, 60


def battle_plan(
    battle: Settings,
    missing: list[str],
    transfers: list[dict[str, Any]],
    planners: dict[str, tuple[Planner, int]],
    survey: Survey,
) -> dict[str, Any]:
    """`planners` holds each local model whose header is known, with the bytes to download."""
    assert isinstance(battle, Battle)
    coverage = juror_coverage(battle)
    rehearsal = rehearse(play_battle(battle), battle.seed)
    costs = {model.name: _cost(model, rehearsal) for model in battle.models}
    plans, loads, seconds, warnings = {}, {}, {}, [*battle.false_labels, *battle.notes]
    for model in battle.models:
        name, workload = model.name, rehearsal.workloads[model.name]
        loads[name] = workload.loads
        if isinstance(model.source, Endpoint):
            seconds[name] = _endpoint_seconds(model, battle, rehearsal)
        elif name in planners:
            (planner := planners[name][0]).check(survey)
            plans[name] = plan = planner.plan(survey, planner.machine(survey), workload)
            if crowding := planner.crowding(survey, plan.machine, timed=bool(plan.timed)):
                stops = " A run would stop before it times the model." if plan.timed else ""
                warnings.append(
                    f"{name} is placed worse than on {crowding.alone}, because {crowding}.{stops} "
                    "Stop them, or plan for free cards with --vram."
                )
            loads[name] += workload.switches if plan.needs_reloads else 0
            seconds[name] = _local_seconds(planner.shape, plan, workload, loads[name])
    downloads = [planners[m.name][1] if m.name in planners else None for m in battle.models if m.is_local]
    return {
        "kind": "plan",
        "method": battle.method,
        "calls": rehearsal.calls_by_phase.total(),
        "calls_by_phase": dict(rehearsal.calls_by_phase),
        "sampled": rehearsal.is_sampled,
        "model_loads": sum(loads.values()),
        "cost_usd": total_usd(costs.values()),
        "download_bytes": total([0, *downloads]),
        "duration_s": total(seconds.get(model.name) for model in battle.models),
        "max_cost_usd": battle.max_cost_usd,
        "models": [
            {
                "name": model.name,
                "families": list(model.families),
                "role": model.role,
                "calls": rehearsal.calls_by_model[model.name],
                "loads": loads[model.name],
                **_placements(plans.get(model.name)),
                "prompt_tokens": rehearsal.tokens_in[model.name],
                "output_tokens": rehearsal.tokens_out[model.name],
                "cost_usd": costs[model.name],
            }
            for model in battle.models
        ],
        "coverage": [{"a": a, "b": b, "jurors": jurors} for (a, b), jurors in coverage.items()],
        "missing": missing,
        "transfers": transfers,
        "warnings": warnings,
    }


def _placements(plan: Plan | None) -> dict[str, Any]:
    def described(placement: Placement | None, prefix: str) -> dict[str, Any]:
        return {
            f"{prefix}placement": placement and str(placement.offload),
            f"{prefix}n_cpu_moe": placement and placement.offload.n_cpu_moe,
        }

    batched = plan.batched if plan else None
    slots = {"slots": batched and batched.params.slots}
    return described(batched, "") | slots | described(plan.timed if plan else None, "timed_")


def _local_seconds(shape: Shape, plan: Plan, workload: Workload, loads: int) -> float:
    seconds = load_s = 0.0
    for timed in (True, False):
        if placement := plan.placement(timed=timed):
            pace = Pace(shape, placement.offload, plan.machine.cores)
            seconds += sum(pace.wave_seconds(wave, placement.params) for wave in workload.waves if wave.timed == timed)
            load_s = pace.load_seconds
    return seconds + loads * load_s


def _endpoint_seconds(model: Model, battle: Battle, rehearsal: Rehearsal) -> float:
    assert isinstance(model.source, Endpoint)
    timed = battle.speed.runs * battle.speed.max_tokens * model.competes
    side_by_side_s = rehearsal.calls_by_model[model.name] * _API_SECONDS_PER_CALL
    side_by_side_s += (rehearsal.tokens_out[model.name] - timed) / _API_TOKENS_PER_S
    return side_by_side_s / model.source.concurrency + timed / _API_TOKENS_PER_S


def _cost(model: Model, rehearsal: Rehearsal) -> float | None:
    if not isinstance(model.source, Endpoint):
        return 0.0
    price = model.source.price
    return price.of(rehearsal.tokens_in[model.name], rehearsal.tokens_out[model.name]) if price else None


def _transfer_lines(transfers: list[dict[str, Any]]) -> list[str]:
    lines = [
        f"To {each['to']}: {'the key in ' * (each['kind'] == 'key')}{each['what']}"
        + " (needs your approval)" * (not each["approved"])
        for each in sorted(transfers, key=lambda each: each["to"])
    ]
    return lines or ["Nothing leaves this machine."]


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
        )
        for m in plan["models"]
    )
    places = [
        (m["name"], m["placement"], m["slots"], m["timed_placement"] or NOT_MEASURED)
        for m in plan["models"]
        if m["placement"]
    ]
    download = f", after downloading {size_text(plan['download_bytes'])}" if plan["download_bytes"] else ""
    limit = "" if plan["max_cost_usd"] is None else f" The run stops before {usd_text(plan['max_cost_usd'])}."
    return Group(
        plain(
            f"Method {plan['method']}: about {counted(plan['calls'], 'call')} and "
            f"{counted(plan['model_loads'], 'model load')}, if nothing fails.",
            "bold",
        ),
        *([plain("The run is large, so the figures of each model come from a sample.")] if plan["sampled"] else []),
        "",
        table(["Model", "Family", "Role", ">Calls", ">Loads", ">Pairs it may judge"], models),
        "",
        *([Group(table(["Model", "Runs on", ">Slots", "Timed on"], places), "")] if places else []),
        table(["Model", ">Tokens in", ">Tokens out", ">Cost"], tokens),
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
        *map(plain, _transfer_lines(plan["transfers"])),
        *(plain(f"Warning: {line}") for line in plan["warnings"]),
    )
