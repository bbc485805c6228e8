"""`cache_type` reaches the estimate, every context, the model's identity and the printed command."""

import shlex
from ctypes import c_char_p, c_int, c_size_t
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from gguf import GGMLQuantizationType

from appliance.backends.llama.hardware import Offload
from appliance.backends.llama.library import function
from appliance.backends.llama.placement import Placer
from appliance.backends.machine import Assumed, Survey
from appliance.backends.planning import Planner
from appliance.core.calls import Choice, Message, Prompt, exchange
from appliance.core.errors import InputError
from appliance.core.models import Generation, Model, Weights
from appliance.core.runtime import CacheType, Runtime
from appliance.core.settings import Settings
from appliance.gguf.header import read_header
from appliance.gguf.shape import ContextParams, shape_of
from tests.backends.llama.test_local_engine import load, run
from tests.backends.test_simulated_gpus import loads_of
from tests.support.cli import appliance, appliance_json, write_battle
from tests.support.gpus import RIGS
from tests.support.shapes import attention, ends, feed_forward, norms, write
from tests.support.tiny_models import ARCHITECTURES, write_tiny_model

GIB = 2**30
QWEN, SLIDING, LATENT = "Qwen3.8-27B-Q4_K_M", "gemma-4-31B-Q4_0", "GLM-4.7-Flash-Q4_K_M"
LETTERS = Choice("", tuple("ABCDEFGH"))
F16, F32 = GGMLQuantizationType.F16, GGMLQuantizationType.F32


def check(path, cards=(), **settings):
    model = Model("it", (), "it", Weights("it", (), pinned=True, runtime=Runtime(**settings)))
    with Survey(Assumed(cards, 64 * GIB)) as survey:
        Planner(model, shape_of([read_header(path)]), Settings(models=())).check(survey)


def runner_with(path, cache_type):
    return load(path, largest=ContextParams(8, 8192, Runtime(cache_type=cache_type)))


@pytest.mark.parametrize("cache_type", get_args(CacheType))
def test_each_type_has_llama_cpps_number_and_size_and_runs(cache_type):
    runtime = Runtime(cache_type=cache_type)
    number = runtime.context_params["type_k"]
    assert function("ggml_type_name", c_char_p, c_int)(number).decode() == cache_type
    assert function("ggml_row_size", c_size_t, c_int, c_size_t)(number, 32) == 32 * runtime.cache_bits / 8
    path, prompts = write_tiny_model(Path("tiny.gguf")), [Prompt(exchange("a", "b" * 40), Generation(1), LETTERS)]
    [reply], [exact] = (run(runner_with(path, each), prompts) for each in (cache_type, "f16"))
    assert reply.probabilities == pytest.approx(exact.probabilities, abs=0.1)


def test_the_estimate_agrees_with_llama_cpps_count_and_a_smaller_cache_leaves_more_on_12_gb(real_shapes, simulate):
    simulate(*RIGS["12"])
    with Survey(Assumed(ram_bytes=128 * GIB)) as survey:
        for name in (QWEN, SLIDING, LATENT, "gpt-oss-20b-MXFP4"):
            shape, totals, from_ram = shape_of([read_header(real_shapes[name])]), [], []
            for runtime in (Runtime(cache_type=each) for each in ("f16", "q8_0", "q4_0")):
                placer = Placer(shape, runtime, survey.machine)
                placement = placer.single(65536)
                counted = survey.measure(shape, placement.offload, placement.params)
                assert placement.usage.card_bytes == pytest.approx(counted.card_bytes, rel=0.03), (name, runtime)
                whole = survey.measure(shape, Offload(), placement.params).ram_bytes
                totals.append((whole, shape.bytes_in_one_memory(placement.params)))
                from_ram.append(placer.pace(placement.offload).ram_bytes_per_token)
            by_llama_cpp, by_formula = np.diff(totals, axis=0).T
            assert by_formula == pytest.approx(by_llama_cpp, rel=0.03), name
            assert from_ram[0] > from_ram[1] >= from_ram[2], name


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_batched_and_timed_calls_use_it_and_saved_prefixes_keep_it(kind):
    path = write_tiny_model(Path("tiny.gguf"), kind)
    runner, talk = runner_with(path, "q4_0"), exchange("Tides " * 12, "Go on. " * 6)
    [first] = run(runner, [Prompt(talk, Generation(8), continued=True)])
    later = (*talk, Message("assistant", first.text), Message("user", "And then?")), Generation(8), LETTERS
    [restored] = run(runner, [Prompt(*later, continued=True)])
    [forked, _], [timed] = run(runner, [Prompt(*later)] * 2), run(runner, [Prompt(*later, timed=True)])
    [exact] = run(runner_with(path, "f16"), [Prompt(*later)])
    assert restored.cached_tokens >= first.prompt_tokens - 2
    assert all(wave.flash_attention for wave in runner.facts.waves)
    to_f16 = np.abs(np.subtract(timed.probabilities, exact.probabilities)).max()
    assert to_f16 > 0.001
    for reply in (restored, forked):
        assert reply.probabilities == pytest.approx(timed.probabilities, abs=to_f16 / 2)


def test_one_file_competes_with_itself_and_its_command_names_the_cache(real_store, simulate, server):
    simulate(4000)
    file = {"model": "smollm2-135m:q8_0", "role": "answeronly", "context": 1024}
    types = {"plain": {}, "stated": {"cache_type": "F16"}, "small": {"cache_type": "Q4_0"}}
    models = [{**file, "name": name, **keys} for name, keys in types.items()] + [server.model("j", role="judgeonly")]
    battle = write_battle(models, questions=["Why is the sky blue?"], fidelity={"reference": "plain"})
    result = appliance_json("battle", battle, "--out", "run")
    ids = {model["name"]: model["id"] for model in result["models"]}
    assert ids["plain"] == ids["stated"] != ids["small"]
    divergences = {row["model"]: row["kld"] for row in result["fidelity"]}
    assert divergences["stated"] < 1e-4 and divergences["small"] > 0.01
    flags = {load.model: shlex.join(load.facts.for_its_user.flags) for load in loads_of("run")}
    assert flags == {"plain": "-ngl 999", "stated": "-ngl 999", "small": "-ngl 999 -ctk q4_0 -ctv q4_0"}


def test_the_recommended_command_runs_the_file_with_its_cache_type(tiny_field, server):
    models = [{**tiny_field[0], "name": each, "cache_type": each} for each in ("q8_0", "q4_0")]
    result = appliance_json("battle", write_battle([*models, server.model("j", role="judgeonly")], questions=["Why?"]))
    chosen = result["recommendation"]
    assert f"-ctk {chosen['model']} -ctv {chosen['model']}" in chosen["command"]


def test_heads_that_do_not_divide_into_blocks_are_refused_before_any_load():
    block = norms(160, "attn_norm", "ffn_norm") | feed_forward(160, 256, F16, F16)
    block |= dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (F16, 160, 160))
    settings = attention(2, 160, 2, 2, 80) | {"feed_forward_length": 256}
    path = write(Path("odd-F16.gguf"), "llama", settings, ends(160, 320, F16, F16), [block] * 2)
    check(path, cache_type="bf16")
    refusal = appliance("speed", write_battle([{"model": str(path), "cache_type": "q8_0"}]), code=2).stderr
    assert "with cache_type q8_0: K cache type q8_0 with block size 32 does not divide n_embd_head_k=80" in refusal
    assert not Path("runs").exists()


def test_latent_attention_takes_a_quantized_cache_but_no_fp8(real_shapes):
    check(real_shapes[LATENT], cache_type="q8_0")
    with pytest.raises(InputError, match="FP8 cache is not supported for architecture 'deepseek2'"):
        check(real_shapes[LATENT], cache_type="f8_e4m3")


def test_a_type_without_a_cuda_kernel_is_refused_only_where_it_would_run_on_such_a_card(real_shapes):
    with pytest.raises(InputError, match=r'attention would run on the CPU\. Take cache_type = "q4_0"'):
        check(real_shapes[QWEN], (12 * GIB,), cache_type="iq4_nl")
    check(real_shapes[QWEN], (12 * GIB,), cache_type="iq4_nl", gpu_layers=0)


def test_a_model_without_attention_has_no_cache_to_quantize():
    settings = {"block_count": 1, "embedding_length": 64, "ssm.inner_size": 128, "ssm.state_size": 16}
    path = write(Path("mamba-F16.gguf"), "mamba", settings, ends(64, 320, F16, F16), [{"ssm_a": (F32, 16, 128)}])
    with pytest.raises(InputError, match="only recurrent state"):
        check(path, cache_type="q8_0")


def test_an_endpoint_and_an_unknown_type_are_refused_with_the_remedy(tiny_field, server):
    def refusal(model):
        return appliance("speed", write_battle([model]), code=2).stderr

    assert "`cache_type` is for local files; a server sets it itself" in refusal(server.model("a", cache_type="q8_0"))
    assert "'q8_0', 'q5_1'" in refusal({**tiny_field[0], "cache_type": "q4_k"})
