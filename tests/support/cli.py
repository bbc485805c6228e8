"""Runs the installed command as a user would."""

import json
import subprocess
import sys
import time
from pathlib import Path

import tomli_w

COMMAND = [sys.executable, "-m", "appliance"]


def appliance(*arguments, code=0):
    finished = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600)
    assert "Traceback" not in finished.stderr, finished.stderr
    assert finished.returncode == code, finished.stdout + finished.stderr
    return finished


def appliance_json(*arguments, code=0):
    return json.loads(appliance(*arguments, "--json", code=code).stdout)


def start(*arguments):
    return subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def write_battle(models, name="battle.toml", **settings):
    small = {"topic": "Tides", "questions": 3, "generation": {"max_tokens": 16}, "speed": {"runs": 2, "max_tokens": 16}}
    Path(name).write_text(tomli_w.dumps({**small, **settings, "models": models}))
    return Path(name)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return value
