"""Whole runs through the command line, on simulated cards that llama.cpp takes for real."""

import io
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

from appliance.backends import machine
from appliance.backends.live_plan import LivePlan
from appliance.backends.llama.messages import ERRORS_HANDLED, AskBuild, Build
from appliance.backends.llama.process import DeviceFault, cause_of_death
from appliance.backends.planning import Planner
from appliance.core.errors import OperatorError
from appliance.core.settings import Settings
from appliance.core.workload import Wave, Workload
from appliance.gguf.header import read_header
from appliance.gguf.shape import shape_of
from appliance.scheduler.record import Record
from tests.runs.test_faults import QUESTIONS, recorded
from tests.support.cli import appliance, appliance_json, start, wait_until, write_battle
from tests.support.gpus import RESERVE_MIB
from tests.support.scripted import local
from tests.support.shapes import small_mixture, write
from tests.support.tiny_models import write_tiny_model

NEUTRAL = shlex.split("--top-k 0 --top-p 1 --min-p 0 --presence-penalty 0 --repeat-penalty 1")
SMOL = ["smollm2-135m:q8_0", "smollm2-135m:q4_k_m"]


def loads_of(folder):
    with Record(Path(folder, "record.sqlite"), write=False) as record:
        return record.loads()


def replies_of(folder):
    with Record(Path(folder, "record.sqlite"), write=False) as record:
        return {call.key: call.reply for call in record.calls()}


def assert_placed_as_planned(plan, folder, free_mib):
    for model in plan["models"]:
        loads = [load.facts for load in loads_of(folder) if load.model == model["name"]]
        assert {facts.placement for facts in loads} == {model["placement"], model["timed_placement"]} - {None}
        for facts in loads:
            assert facts.gpu_layers == sum(facts.split) and not facts.setback and not facts.step_downs
            for wave in facts.waves:
                assert wave.flash_attention
                assert all(size <= (free_mib - RESERVE_MIB) * 2**20 for size in wave.card_bytes)


def verdicts_of(folder):
    """By request, because sampled questions, and all that follows from them, part at the first near tie."""
    with Record(Path(folder, "record.sqlite"), write=False) as record:
        seen = record.observations()
        verdicts = (call for call in seen.calls if call.reply.probabilities)
        return {(call.model, seen.prompt_of(call.key).messages): call.reply.probabilities for call in verdicts}


@pytest.mark.timeout(900)
def test_a_real_battle_agrees_with_the_cpu_on_one_card_on_two_and_partly_on_the_cpu(real_store, simulate):
    models = [{"model": name, "role": "answeronly", "context": 1024} for name in SMOL]
    models += [{**models[0], "name": "juror", "role": "judgeonly"}]
    file = write_battle(models, questions=1, same_family_jury=True, speed={"runs": 1, "max_tokens": 8})
    simulate()
    on_cpu = appliance_json("battle", file, "--out", "cpu")
    assert {model["device"] for model in on_cpu["models"]} == {"cpu"}
    for cards, where in [([4000], "GPU 0"), ([1140, 1140], "GPU 0+1"), ([1140], "/31 layers on GPU 0")]:
        simulate(*cards)
        folder = f"on-{sum(cards)}"
        plan, result = appliance_json("battle", file, "--dry-run"), appliance_json("battle", file, "--out", folder)
        assert_placed_as_planned(plan, folder, cards[0])
        assert all(model["placement"].endswith(where) for model in result["models"])
        assert result["questions"][0]["author"] and all(duel["winner"] for duel in result["duels"])
        assert 0 < result["fidelity"][0]["kld"] < 0.2
        here, there = verdicts_of(folder), verdicts_of("cpu")
        gaps = [np.abs(np.subtract(here[key], there[key])).max() for key in here.keys() & there.keys()]
        # On the CPU alone, another shape of batch moves a reading of this model by up to 0.07.
        assert len(gaps) >= 2 and np.median(gaps) < 0.05 and max(gaps) < 0.15


@pytest.fixture
def mixtures():
    """Two quants of a mixture of experts of some 100 MB, with zeros for weights."""
    return [
        {"model": str(write(Path(f"{name}.gguf"), *small_mixture(quant))), "context": 2048, "temperature": 1}
        for name, quant in (("small", "Q4_0"), ("large", "Q8_0"))
    ]


def test_experts_in_ram_show_in_fit_the_result_and_the_command(mixtures, simulate, server):
    simulate(1120, log="peaks")
    [row] = appliance_json("fit", "small.gguf", "--context", 2048)["quants"]
    assert row["fits"] and row["n_cpu_moe"] > 0 and f"n_cpu_moe {row['n_cpu_moe']}" in row["placement"]

    file = write_battle([*mixtures, server.model("j", role="judgeonly")], questions=["Why?"])
    plan, result = appliance_json("battle", file, "--dry-run"), appliance_json("battle", file, "--out", "run")
    assert_placed_as_planned(plan, "run", 1120)
    [small] = [model for model in result["models"] if model["name"] == "small"]
    assert (small["n_cpu_moe"], small["gpu_layers"]) == (row["n_cpu_moe"], 9)
    assert shlex.split(result["recommendation"]["command"])[3:] == [
        "-c",
        "2048",
        "-np",
        "1",
        *row["flags"],
        "--temp",
        "1",
        *NEUTRAL,
    ]
    assert f"n_cpu_moe {row['n_cpu_moe']}" in appliance("report", "run").stdout
    assert max(int(line.split()[1]) for line in Path("peaks").read_text().splitlines()) < 1120 - RESERVE_MIB + 8


def test_a_model_is_timed_as_its_user_would_run_it_and_gets_another_load_for_its_batched_work(tiny_field, simulate):
    """A large thinking budget needs a cache that pushes layers off the card, which the user's context does not."""
    path = write_tiny_model(Path("long.gguf"), name="long", context=2**17)
    simulate(1200)
    long = {"model": str(path), "family": "long", "role": "answeronly", "thinking": True, "thinking_budget": 65_000}
    file = write_battle([long, tiny_field[1], {**tiny_field[2], "role": "judgeonly"}], questions=QUESTIONS[:1])
    plan, result = appliance_json("battle", file, "--dry-run"), appliance_json("battle", file, "--out", "run")
    assert_placed_as_planned(plan, "run", 1200)
    timed, batched, *_ = loads = [load.facts for load in loads_of("run") if load.model == "long"]
    assert (timed.device, batched.device) == ("gpu", "gpu+cpu")
    assert {(wave.slots, wave.cells) for wave in timed.waves} == {(1, 8192)}
    assert [model["loads"] for model in plan["models"] if model["name"] == "long"] == [len(loads)]
    assert [model["device"] for model in result["models"] if model["name"] == "long"] == ["gpu"]
    assert not any("placement of" in warning for warning in result["warnings"])


def test_running_out_of_memory_in_mid_step_names_the_reason_steps_down_and_goes_on(mixtures, simulate):
    simulate(1120, pool_mib=1050)
    finished = appliance("speed", write_battle(mixtures[:1]), "--out", "run")
    result, steps = appliance_json("report", "run"), [load.facts.n_cpu_moe for load in loads_of("run")]
    assert len(steps) > 1 and steps == sorted(steps) and steps[0] < steps[-1]
    said = "small ran out of memory (CUDA error: out of memory), and went on with: GPU 0, n_cpu_moe"
    assert said in finished.stderr and said in " ".join(result["warnings"])
    assert result["speed"][0]["n"] == 2 and not any(reply.failure for reply in replies_of("run").values())


def test_the_recommended_command_is_the_placement_that_worked_and_a_resume_on_a_full_card_leaves_it(
    mixtures, simulate, server
):
    simulate(1120, pool_mib=1050, taken="taken")
    file = write_battle(
        [*mixtures, server.model("j", role="judgeonly")], questions=["Why?"], speed={"runs": 1, "max_tokens": 8}
    )
    server.trick = lambda exchange, body: "Why?" in str(body) and (exchange.send(401, {}) or True)
    appliance("battle", file, "--out", "run", code=1)
    Path("taken").write_text("1100")
    server.trick = lambda exchange, body: False
    result = appliance_json("resume", "run")
    [chosen] = [model for model in result["models"] if model["name"] == result["recommendation"]["model"]]
    planned = next(load.facts for load in loads_of("run") if load.model == chosen["name"])
    assert chosen["n_cpu_moe"] > planned.n_cpu_moe
    assert f"--n-cpu-moe {chosen['n_cpu_moe']}" in result["recommendation"]["command"]


def test_timed_calls_keep_their_placement_when_a_little_of_the_card_comes_and_goes(real_shapes, simulate):
    simulate(11500, taken="taken")
    shape = shape_of([read_header(real_shapes["Qwen3.8-27B-Q4_K_M"])])
    planner = Planner(local("it"), shape, Settings(models=()))
    live, layers = LivePlan(planner, Workload(1, 0, [Wave(True, 1, 100, 1, 500, 600)])), []
    for taken_mib in (400, 0, 800, 1800):
        Path("taken").write_text(str(taken_mib))
        live.refresh(timed=True)
        layers.append(live.plan.timed.offload.gpu_layers)
    assert layers[0] == layers[1] == layers[2] > layers[3]


def test_a_gpu_build_that_finds_no_device_is_no_silent_cpu_run(monkeypatch):
    monkeypatch.setattr(machine, "gpu_backend", lambda: "vulkan")
    monkeypatch.setattr(machine.Probe, "ask", lambda _, question: Build("", True, []) if question == AskBuild() else [])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(OperatorError, match="built for vulkan, and finds no device"):
        assert machine.Survey().machine
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert machine.Survey().machine.cards == ()


def test_a_death_is_not_blamed_on_an_error_that_the_worker_got_over_and_ram_is_told_from_vram():
    log = io.BytesIO(f"failed to allocate CUDA0 buffer\n{ERRORS_HANDLED}\nGGML_ASSERT(n > 0) failed\n".encode())
    assert cause_of_death(-6, log) == "Aborted: GGML_ASSERT(n > 0) failed"
    assert str(DeviceFault("a: cudaMalloc failed: out of memory; b: failed to allocate CUDA0 buffer")) == (
        "ran out of memory (a: cudaMalloc failed: out of memory)"
    )
    assert all(DeviceFault(each).out_of_ram for each in ("std::bad_alloc", "failed to allocate CPU buffer of size 9"))


def filled_in_mid_run(file, phase):
    """Another program takes nearly all of the card, once a call of this phase is recorded."""
    process = start("battle", file, "--out", "run")
    wait_until(lambda: any(key.startswith(phase) for key in recorded("run")))
    Path("taken").write_text("7900")
    before = recorded("run")
    return process.communicate()[1], process.returncode, before


def test_a_card_that_fills_up_in_mid_run_loses_no_call_and_the_run_goes_on(tiny_field, simulate):
    simulate(8000, pool_mib=200, taken="taken")
    file = write_battle(tiny_field, questions=QUESTIONS, generation={"max_tokens": 300}, speed={"runs": 0})
    said, code, before = filled_in_mid_run(file, "answer")
    assert code == 0 and "went on with: CPU" in said and before.items() < recorded("run").items()
    assert "times slower than GPU 0, because other programs hold 8.28 GB of VRAM. Stop them" in said
    assert not any("crashed" in (reply.failure or "") for reply in replies_of("run").values())
    assert [loads_of("run")[end].facts.device for end in (0, -1)] == ["gpu", "cpu"]


def test_timed_calls_wait_for_a_card_that_another_program_has_filled(tiny_field, simulate):
    simulate(8000, pool_mib=200, taken="taken")
    Path("taken").write_text("7900")
    file = write_battle(tiny_field, questions=QUESTIONS, speed={"runs": 30, "max_tokens": 100})
    assert "other programs hold 8.28 GB" in appliance("battle", file, code=1).stderr and not Path("runs").exists()
    assert "other programs hold 8.28 GB" in appliance_json("battle", file, "--dry-run")["warnings"][0]
    pinned = write_battle([{**model, "gpu_layers": -1} for model in tiny_field], "pinned.toml")
    assert "does not fit while other programs hold" in appliance("speed", pinned, code=2).stderr
    Path("taken").write_text("8000")
    assert "too full" in appliance("battle", file, code=1).stderr

    Path("taken").write_text("0")
    process = start("battle", file, "--out", "run")
    wait_until(lambda: any(key.startswith("speed") for key in recorded("run")))
    Path("taken").write_text("7900")
    said, before = process.communicate()[1], recorded("run")
    assert process.returncode == 1 and "Stop them" in said and "appliance resume run" in said

    Path("taken").write_text("0")
    result = appliance_json("resume", "run")
    assert before.items() < recorded("run").items() and [row["n"] for row in result["speed"]] == [30] * 3
    assert {model["device"] for model in result["models"]} == {"gpu"}


def test_what_fits_nowhere_or_cannot_be_met_is_refused_with_the_numbers_and_what_would_fit(real_shapes, simulate):
    def refused(name, *options, **keys):
        model = {"model": str(real_shapes[name]), "family": "a", **keys}
        judge = {"provider": "ollama", "model": "j", "family": "b", "role": "judgeonly"}
        file = write_battle([model, {**model, "name": "twin"}, judge])
        return appliance("battle", file, "--dry-run", *options, code=2).stderr

    simulate(11500)
    message = refused("Qwen3.8-27B-Q8_0", "--ram", 8)
    assert "needs 29." in message and "12.06 GB of VRAM and 8.59 GB of RAM" in message and "fit: Q4_K_M" in message
    assert "gpu_layers = 99, but what fits is: 4" in refused("Qwen3.8-27B-Q4_K_M", gpu_layers=99)
    assert "has no experts" in refused("Qwen3.8-27B-Q4_K_M", n_cpu_moe=3)
    assert "asks for GPU 5" in refused("Qwen3.8-27B-Q4_K_M", gpus=5)
    assert "finds no GPU" in refused("Qwen3.8-27B-Q3_K_M", "--vram", 0, "--ram", 64, gpu_layers=20)


def test_the_parent_never_loads_llama_cpp(tiny_field, simulate):
    simulate(4000)
    process = start("speed", "llama.gguf", "--runs", 1000, "--out", "run")
    wait_until(lambda: recorded("run"))
    mapped, children = psutil.Process(process.pid).memory_maps(), psutil.Process(process.pid).children()
    process.kill()
    process.communicate()
    assert not any("ggml" in each.path for each in mapped) and len(children) == 1


def test_only_the_named_plug_in_is_loaded_and_one_that_does_not_start_is_no_silent_cpu_run(
    tiny_field, simulated_gpu, simulate, monkeypatch
):
    simulate(4000)
    monkeypatch.delenv("GGML_BACKEND_PATH")
    Path("libggml-cuda.so").write_bytes(simulated_gpu.read_bytes())
    assert appliance_json("fit", "llama.gguf")["machine"]["cards"] == []
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setenv("GGML_BACKEND_PATH", "/nowhere/gpu.so")
    assert "GGML_BACKEND_PATH" in appliance("speed", "llama.gguf", code=1).stderr


def test_a_cuda_build_without_a_driver_gets_the_cause_and_the_remedy(tiny_field, monkeypatch, tmp_path):
    """A real libllama.so that needs a libcuda.so.1 which is not there."""
    folder = tmp_path / "lib"
    folder.mkdir()
    compile_empty = ["cc", "-shared", "-x", "c", os.devnull, "-x", "none", "-Wl,--no-as-needed"]
    subprocess.run([*compile_empty, "-Wl,-soname,libcuda.so.1.absent", "-o", "driver.so"], check=True)
    subprocess.run([*compile_empty, "driver.so", "-o", folder / "libllama.so"], check=True)
    appliance("add", "llama.gguf", "--name", "it")
    monkeypatch.setenv("LLAMA_CPP_LIB_PATH", str(folder))
    for command in (
        ["speed", "llama.gguf"],
        ["fit", "llama.gguf"],
        ["doctor"],
        ["quantize", "it", "--quant", "q8_0"],
    ):
        finished = appliance(*command, code=1)
        assert all(part in finished.stdout + finished.stderr for part in ("no NVIDIA driver", "--gpus all", "pip"))
    assert appliance_json("fit", "llama.gguf", "--vram", 12)["quants"][0]["fits"]
