"""Whole battles through the command line, on real files and real worker processes."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from appliance.store.hashing import sha256_of
from tests.support.cli import appliance, appliance_json, start, wait_until, write_battle
from tests.support.tiny_models import write_tiny_model

QUESTIONS = ["Why are there tides?", "What is a spring tide?"]


def recorded(folder):
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{folder}/record.sqlite?mode=ro", uri=True)) as record:
        return dict(record.execute("SELECT key, finished_at FROM calls"))
    return {}


def running_battle(file):
    """Returns once a worker is alive and some calls are recorded."""
    process = start("battle", file)
    folder = wait_until(lambda: next(Path().glob("runs/*"), None))
    wait_until(lambda: len(recorded(folder)) >= 3)
    return process, folder, wait_until(psutil.Process(process.pid).children)


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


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
    assert sorted(os.listdir("run")) == ["record.sqlite", "report.html", "result.json", "summary.md"]  # noqa: PTH208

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


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stop_loses_no_finished_call_and_leaves_no_child(tiny_field, stop):
    file = write_battle(tiny_field, questions=QUESTIONS)
    process, folder, workers = running_battle(file)
    process.send_signal(stop)
    _, said = process.communicate()
    if stop != signal.SIGKILL:
        assert process.returncode == 130 and f"appliance resume {folder}" in said and "Traceback" not in said
    wait_until(lambda: all(map(is_gone, workers)), seconds=5)
    before = recorded(folder)
    assert "appliance resume" in appliance("report", folder, code=1).stderr

    resumed = appliance(*(["resume"] if stop == signal.SIGINT else ["battle", file]))
    assert f"Resuming {folder}" in resumed.stderr
    assert len(before) >= 3 and before.items() < recorded(folder).items()


def test_a_killed_worker_is_replaced_and_a_second_process_is_kept_out(tiny_field):
    file = write_battle(tiny_field, questions=QUESTIONS, generation={"max_tokens": 300})
    process, folder, [worker] = running_battle(file)
    process.send_signal(signal.SIGSTOP)
    assert "another process" in appliance("resume", folder, code=1).stderr
    with suppress(psutil.NoSuchProcess):
        worker.kill()
    process.send_signal(signal.SIGCONT)
    assert "Traceback" not in process.communicate()[1] and process.returncode == 0
    assert all(answer["text"] is not None for answer in appliance_json("report", folder)["answers"])


def test_a_file_swapped_during_a_run_stops_it_until_it_is_back(tiny_field):
    process, folder, _ = running_battle(write_battle(tiny_field, questions=QUESTIONS))
    shutil.copy("qwen.gguf", "original")
    write_tiny_model(Path("other"), "hybrid", seed=9, name="qwen").replace("qwen.gguf")
    assert "not the one that this run began with" in process.communicate()[1] and process.returncode == 1
    appliance("resume", code=1)
    shutil.move("original", "qwen.gguf")
    assert len(appliance_json("resume", folder)["ranking"]) == 3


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
    assert not loaded & {"numpy", "pydantic", "rich", "httpx", "llama_cpp", "huggingface_hub"}
