"""Whole battles through the command line, on real files and real worker processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from appliance.store.hashing import sha256_of
from tests.support.cli import appliance, appliance_json, write_battle
from tests.support.tiny_models import write_tiny_model

QUESTIONS = ["Why are there tides?", "What is a spring tide?"]
RUN_FILES = ["digest.json", "record.sqlite", "report.html", "result.json", "summary.md"]


def test_a_small_battle_of_real_models_runs_end_to_end_offline(real_store, real_models, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    models = [{"model": f"SmolLM2-135M:{quant}"} for quant in ("q8_0", "q4_k_m", "q2_k")]
    file = write_battle(models, questions=2, same_family_jury=True)
    result = appliance_json("battle", file, "--offline", "--out", "run")

    assert (len(result["questions"]), len(result["duels"]), len(result["challenges"])) == (2, 6, 6)
    assert all(duel["winner"] and duel["juror"] not in (duel["a"], duel["b"]) for duel in result["duels"])
    assert all(0 < row[part] <= 1 for row in result["ranking"] for part in ("score", "peer", "consistency"))
    assert all(row["n"] == 2 and 0 < row["ttft_p50_s"] < row["p50_s"] <= row["p95_s"] for row in result["speed"])
    assert all(row["peak_ram_bytes"] > 100e6 for row in result["telemetry"]["models"])
    assert all(m["sha256"] == sha256_of([real_models[m["name"].lower()]]) for m in result["models"])
    assert sorted(os.listdir("run")) == RUN_FILES  # noqa: PTH208

    shutil.move("run", "moved")
    monkeypatch.setenv("APPLIANCE_HOME", "nowhere")
    Path("moved/result.json").unlink()
    assert appliance_json("report", "moved") == result == json.loads(Path("moved/result.json").read_text())


@pytest.mark.parametrize("method", ["1.0", "2.0"])
def test_every_kind_of_model_gets_through_a_battle_and_text_stays_text(tiny_field, method):
    topic = "<script>alert(1)</script> [bold]\x1b[2J 潮汐"
    shown = appliance(
        "battle", write_battle(tiny_field, questions=QUESTIONS, method=method, topic=topic), "--out", "run"
    )
    assert "[bold]" in shown.stdout and "潮汐" in shown.stdout and "\x1b" not in shown.stdout + shown.stderr
    assert "P95" in shown.stdout and "Peak RAM" in shown.stdout and "not pinned" in shown.stdout
    assert "<script>" not in Path("run/report.html").read_text()
    assert all(duel["winner"] for duel in json.loads(Path("run/result.json").read_text())["duels"])


def test_a_finished_run_is_never_overwritten(tiny_field):
    file = write_battle(tiny_field, questions=QUESTIONS[:1], speed={"runs": 0})
    result = appliance_json("battle", file, "--out", "run")
    assert appliance_json("battle", file, "--out", "run") == result and result["speed"] == []
    appliance("battle", file, "--out", "run", "--fresh", code=2)
    assert "never overwritten" in appliance("battle", write_battle(tiny_field), "--out", "run", code=2).stderr


def test_what_cannot_run_is_refused_before_anything_loads(tiny_field):
    bare = {"model": str(write_tiny_model(Path("bare.gguf"), template=None))}
    far = {"provider": "openai-compatible", "base_url": "https://api.example.com/v1", "model": "phi-4"}
    for models, message in [
        (tiny_field[:2], "No juror may judge"),
        ([*tiny_field, {"model": "qwen-27b:q4_k_m", "family": "other"}], "appliance pull qwen-27b --quant q4_k_m"),
        ([*tiny_field, bare], "no chat template"),
        ([*tiny_field, far], "leave out --offline"),
    ]:
        assert message in appliance("battle", write_battle(models), "--offline", code=2).stderr
    assert not Path("runs").exists()


def test_a_dry_run_plans_before_anything_is_pulled():
    quants = [{"model": f"qwen-27b:{quant}"} for quant in ("q4_k_m", "q5_k_m", "q8_0")]
    file = write_battle([*quants, {"model": "smollm2-360m:q8_0", "role": "judgeonly"}])
    plan = appliance_json("battle", file, "--dry-run", "--offline")
    assert plan["calls_by_phase"]["duel"] == 3 * 3 * 2 and 4 < plan["model_loads"] <= 20
    assert [pair["jurors"] for pair in plan["coverage"]] == [["smollm2-360m:q8_0"]] * 3 and len(plan["missing"]) == 4
    assert [path.name for path in Path().iterdir()] == [file.name]


def test_help_imports_nothing_heavy():
    code = "import sys, appliance.cli.main; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"numpy", "pydantic", "rich", "httpx2", "llama_cpp", "huggingface_hub"}
