"""Faults in real runs: nothing finished is lost, and no wrong result is reported."""

import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.cli import COMMAND, appliance, appliance_json, start, wait_until, write_battle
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


def test_weights_overwritten_under_a_loaded_model_give_no_reply_even_if_they_are_put_back(tiny_field):
    file = write_battle(tiny_field, questions=QUESTIONS, generation={"max_tokens": 300}, speed={"runs": 200})
    process, folder, _ = running_battle(file)
    process.send_signal(signal.SIGSTOP)
    before = recorded(folder)
    with Path("gemma.gguf").open("r+b") as weights:  # the first by name, so it is loaded now
        end = weights.seek(-4096, os.SEEK_END)
        original = weights.read()
        for content in (bytes(4096), original):
            os.pwrite(weights.fileno(), content, end)
    process.send_signal(signal.SIGCONT)
    assert "written to while it was loaded" in process.communicate()[1] and process.returncode == 1
    assert len(recorded(folder)) <= len(before) + 1  # one may have passed its check before the stop


def test_a_full_disk_stops_the_run_and_loses_nothing(tiny_field):
    file = write_battle(tiny_field, questions=QUESTIONS, speed={"runs": 0})
    stopped = subprocess.run(
        [*COMMAND, "battle", file, "--out", "run"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)),
        capture_output=True,
        text=True,
    )
    assert stopped.returncode == 1 and "disk has room" in stopped.stderr and "appliance resume run" in stopped.stderr
    before = recorded("run")
    assert before and not Path("run/result.json").exists()
    assert len(appliance_json("resume", "run")["ranking"]) == 3 and before.items() < recorded("run").items()


def test_two_runs_started_at_once_never_share_a_folder(tiny_field):
    files = [write_battle(tiny_field, f"{n}.toml", questions=[q], speed={"runs": 0}) for n, q in enumerate(QUESTIONS)]
    rivals = [start("battle", file, "--out", "run") for file in files]
    said = [rival.communicate()[1] for rival in rivals]
    [winner] = [number for number, rival in enumerate(rivals) if rival.returncode == 0]
    assert "Traceback" not in said[1 - winner]
    assert [each["text"] for each in appliance_json("report", "run")["questions"]] == [QUESTIONS[winner]]

    apart = [start("battle", files[0], "--fresh", "--json") for _ in range(2)]
    first, second = (json.loads(each.communicate()[0]) for each in apart)
    assert first["duels"] == second["duels"] and len(list(Path("runs").iterdir())) == 2
