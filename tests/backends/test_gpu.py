"""Needs an NVIDIA GPU and an engine built with CUDA; scripts/gpu-check runs it."""

import pytest

from appliance.backends.telemetry.nvml import Nvml
from appliance.core.llama_build import gpu_backend
from tests.support.cli import appliance, appliance_json, write_battle

pytestmark = pytest.mark.skipif(not (gpu_backend() and Nvml().read()), reason="needs a GPU and a CUDA build")


def test_a_battle_runs_on_the_gpu_by_default_and_measures_it(tiny_field):
    result = appliance_json("battle", write_battle(tiny_field, questions=["Why?", "How?"]))
    assert {model["device"] for model in result["models"]} == {"gpu"} and all(d["winner"] for d in result["duels"])
    assert all(model["peak_vram_bytes"] for model in result["telemetry"]["models"])
    appliance("doctor")


def test_a_model_partly_on_the_gpu_has_its_timings_marked(tiny_field):
    result = appliance_json("speed", write_battle([{**tiny_field[0], "gpu_layers": 2}]))
    assert result["models"][0]["device"] == "gpu+cpu" and "partly on the CPU" in result["speed"][0]["marks"]
