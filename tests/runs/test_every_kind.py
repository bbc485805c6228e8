"""Grading, arena, vision and monitor through the command line: resumed, and on the demo's real models."""

import json
import tomllib
from pathlib import Path

import pytest
import tomli_w

from appliance.evals.vision.example_images import plate
from tests.conftest import ROOT
from tests.support.cli import appliance, appliance_json, write_battle


def shortened(name, **changes):
    file = tomllib.loads((ROOT / f"examples/{name}.toml").read_text())
    for table, keys in {"generation": {"max_tokens": 12}, **changes}.items():
        file[table] |= keys
    Path("short.toml").write_text(tomli_w.dumps(file))
    return "short.toml"


@pytest.mark.parametrize("command", ["grade", "arena", "vision"])
def test_a_spent_budget_stops_a_run_and_the_same_command_goes_on_with_it(server, command):
    Path("images").mkdir()
    for number in range(8):
        plate(str(number), "").save(f"images/{number}.png")
    Path("images/labels.csv").write_text("file,defect\n" + "".join(f"{n}.png,{n % 2}\n" for n in range(8)))
    price = {"input": 0, "output": 1000}  # a cent for each of the stand-in's replies
    models = [server.model(name, role="answeronly", price=price) for name in ("a", "b")]
    models.append(server.model("judge", role="judgeonly", price=price, max_tokens=16))
    tables = {"grade": {"per_category": 1}, "vision": {"images": "images"}}
    assert "budget" in appliance(command, write_battle(models, **tables, max_cost_usd=0.1), code=1).stderr
    assert server.asked() and "Resuming" in appliance(command, write_battle(models, **tables, max_cost_usd=9)).stderr
    asked = [json.dumps(body) for body in server.asked()]
    assert len(set(asked)) == len(asked) and len(list(Path("runs").iterdir())) == 1


def test_grade_arena_and_monitor_run_on_real_models_and_meet_on_the_leaderboard(real_store):
    graded = appliance_json("grade", shortened("grade", grade={"categories": "knowledge"}), "--offline")
    assert [row["n"] for row in graded["grading"]] == [2, 2] and graded["cross_check"][0]["n"] == 4

    arena = appliance("arena", shortened("arena", arena={"scenarios": str(ROOT / "examples/scenarios.toml")}))
    assert "wrong-size, turn 2 of 2: small-council" in arena.stderr and "Saved, best case" in arena.stdout

    cycle = appliance_json("monitor", shortened("monitor", speed={"max_tokens": 12}), "--once", "--offline")
    assert (cycle["error_count"], cycle["speed"][0]["n"], cycle["grading"][0]["n"]) == (0, 3, 6)

    [row] = [row for row in appliance_json("leaderboard")["models"] if row["name"] == "smollm2-135m:q8_0"]
    assert row["model"] == cycle["models"][0]["sha256"][0]
    assert (row["arena_games"], row["grading_overall"]) == (1, pytest.approx(cycle["grading"][0]["overall"]))
