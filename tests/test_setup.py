"""What scripts/setup asks pip to build, with stand-ins for nvidia-smi, nvcc and the environment's Python."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.conftest import ROOT


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("listing", "options"),
    [
        ("echo GPU 0: one; sleep 0.2; echo GPU 1: two", "-DGGML_RPC=on -DGGML_CUDA=on"),
        ("echo GPU 0: one; echo Unable to determine the device handle; exit 15", "-DGGML_RPC=on -DGGML_CUDA=on"),
        ("echo No devices were found; exit 6", "-DGGML_RPC=on"),
    ],
)
def test_the_engine_is_built_for_the_cards_that_nvidia_smi_lists(listing, options, monkeypatch):
    shutil.copytree(ROOT / "scripts", "scripts")
    for name in ("pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, name)
    program(Path("bin/nvidia-smi"), listing)
    program(Path("bin/nvcc"), "")
    program(Path(".venv/bin/python"), 'case "$*" in *install*llama*) echo "$CMAKE_ARGS" >options;; esac')
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    monkeypatch.delenv("CMAKE_ARGS", raising=False)
    subprocess.run(["scripts/setup"], check=True, capture_output=True)
    assert Path("options").read_text().strip() == options
