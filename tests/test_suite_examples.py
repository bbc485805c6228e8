"""The example files on the demo's real models, shortened."""

import tomllib
from pathlib import Path

import pytest
import tomli_w

from tests.conftest import ROOT
from tests.support.cli import appliance, appliance_json


def shortened(name, **changes):
    file = tomllib.loads((ROOT / f"examples/{name}.toml").read_text())
    for table, keys in {"generation": {"max_tokens": 12}, **changes}.items():
        file[table] |= keys
    Path("short.toml").write_text(tomli_w.dumps(file))
    return "short.toml"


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
