"""What a battle would do, found by rehearsing it."""

from collections import Counter
from typing import Any

from rich.console import Group

from appliance.core.settings import Battle
from appliance.core.wording import counted
from appliance.engine.rehearsal import rehearse
from appliance.methods.battle.coverage import juror_coverage
from appliance.methods.battle.play import play_battle
from appliance.report.tables import plain, table
from appliance.store.locate import pull_command


def battle_plan(battle: Battle, missing: list[str]) -> dict[str, Any]:
    coverage = juror_coverage(battle)
    rehearsal = rehearse(play_battle(battle), battle.seed)
    return {
        "kind": "plan",
        "method": battle.method,
        "calls": rehearsal.calls_by_phase.total(),
        "calls_by_phase": dict(rehearsal.calls_by_phase),
        "model_loads": rehearsal.loads.total(),
        "models": [
            {
                "name": model.name,
                "families": list(model.families),
                "role": model.role,
                "calls": rehearsal.calls_by_model[model.name],
                "loads": rehearsal.loads[model.name],
            }
            for model in battle.models
        ],
        "coverage": [{"a": a, "b": b, "jurors": jurors} for (a, b), jurors in coverage.items()],
        "missing": missing,
    }


def plan_summary(plan: dict[str, Any]) -> Group:
    pairs = Counter(juror for pair in plan["coverage"] for juror in pair["jurors"])
    fewest = min(len(pair["jurors"]) for pair in plan["coverage"])
    models = (
        (m["name"], ", ".join(m["families"]), m["role"], m["calls"], m["loads"], pairs[m["name"]])
        for m in plan["models"]
    )
    return Group(
        plain(
            f"Method {plan['method']}: about {counted(plan['calls'], 'call')} and "
            f"{counted(plan['model_loads'], 'model load')}, if nothing fails.",
            "bold",
        ),
        "",
        table(["Model", "Family", "Role", ">Calls", ">Loads", ">Pairs it may judge"], models),
        "",
        table(["Phase", ">Calls"], plan["calls_by_phase"].items()),
        "",
        plain(
            f"Each of the {counted(len(plan['coverage']), 'pair')} has at least {counted(fewest, 'eligible juror')}."
        ),
        *(plain(f"Not in the store yet: {pull_command(name)}") for name in plan["missing"]),
    )
