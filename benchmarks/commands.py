"""Runs programs as a user would."""

import subprocess
import sys
from pathlib import Path

APPLIANCE = str(Path(sys.executable).with_name("appliance"))


def run(*command: str | Path) -> str:
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode:
        raise RuntimeError(f"{command} failed: {finished.stderr}")
    return finished.stdout
