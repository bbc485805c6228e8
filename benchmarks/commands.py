"""Runs programs as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import tomli_w

APPLIANCE = str(Path(sys.executable).with_name("appliance"))
ENGINE_TOOLS = Path(__file__).parents[1] / ".engine_cache/build/bin"  # from scripts/build-engine

# A small parent, because a child's peak starts from that of the process that forked it.
_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def run(*command: str | Path, folder: Path | None = None, **environment: str) -> str:
    finished = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(f"{command} failed: {finished.stderr}")
    return finished.stdout


def peak_megabytes(*command: str | Path, folder: Path | None = None, **environment: str) -> float:
    return int(run(sys.executable, "-c", _MEASURE, *command, folder=folder, **environment)) * 1024 / 1e6


def timed_by_appliance(scratch: Path, models: list[dict[str, Any]], **speed: int) -> dict[str, Any]:
    """The result of `appliance speed`."""
    (scratch / "speed.toml").write_text(tomli_w.dumps({"speed": speed, "models": models}))
    return json.loads(run(sys.executable, "-m", "appliance", "speed", "speed.toml", "--json", folder=scratch))
