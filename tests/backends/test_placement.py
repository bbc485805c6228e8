"""Placement of ten real shapes on simulated cards, held against llama.cpp's own count and its own fitter."""

import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.backends.llama.estimate import usage_by_formula
from appliance.backends.llama.hardware import CARD_RESERVE_BYTES, Card, Machine, Offload
from appliance.backends.llama.placement import Placer
from appliance.backends.machine import Assumed, Survey
from appliance.core.runtime import Runtime
from appliance.core.workload import Wave, Workload
from appliance.gguf.header import read_header, tensor_bytes
from appliance.gguf.shape import ContextParams, shape_of
from tests.support.gpus import RIGS, tool
from tests.support.tiny_models import ARCHITECTURES, write_tiny_model

GIB, MIB = 2**30, 2**20
QWEN, MOE, OSS = "Qwen3.8-27B-Q4_K_M", "Qwen3-30B-A3B-Q4_K_M", "gpt-oss-120b-MXFP4"
ANSWERS = Workload(1, 1, [Wave(False, 16, 16 * 100, 16, 16 * 1024, 16 * 1124)])
READINGS = Workload(1, 0, [Wave(False, 200, 200 * 2000, 0, 0, 0)])


@pytest.fixture(scope="module")
def shapes(real_shapes):
    return {name: shape_of([read_header(path)]) for name, path in real_shapes.items()}


def machine(*mib, ram=128, cores=8):
    cards = (Card(f"CUDA{n}", n, "card", size * MIB, size * MIB) for n, size in enumerate(mib))
    return Machine(tuple(cards), ram * GIB, cores)


def ram_bytes_per_token(path, gpu_layers, overrides):
    """From the tensors' names, as llama.cpp would place them. `overrides` pairs a pattern with a buffer type."""
    header = read_header(path)

    def number(key):
        return header.number(f"{header.architecture}.{key}") or 0

    total = 0
    for tensor in (tensor for tensor in header.tensors if tensor.name.startswith("blk.")):
        layer = int(tensor.name.split(".")[1])
        default = "CPU" if 0 <= gpu_layers <= number("block_count") - layer else "GPU"
        place = next((place for pattern, place in overrides if re.search(pattern, tensor.name)), default)
        if place == "CPU" and layer < number("block_count") - number("nextn_predict_layers"):
            share = number("expert_used_count") / number("expert_count") if "_exps" in tensor.name else 1
            total += tensor_bytes(tensor) * share
    return total


def as_llama_server_would(shape, cards, context):
    skeleton = Path("skeleton.gguf")
    skeleton.write_bytes(shape.skeleton.header)
    os.truncate(skeleton, shape.skeleton.file_bytes)
    devices = ",".join(card.device for card in cards)
    command = [tool("llama-fit-params"), "-m", skeleton, "-c", str(context), "--device", devices]
    flags = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return int(re.search(r"-ngl (\S+)", flags)[1]), re.findall(r"(blk[^=]+)=(\w+)", flags)


@pytest.mark.parametrize("rig", RIGS)
def test_plans_fit_by_llama_cpps_count_and_read_no_more_from_ram_than_its_own(rig, simulate, real_shapes, shapes):
    simulate(*RIGS[rig])
    with Survey(Assumed(ram_bytes=128 * GIB)) as survey:
        cards = survey.machine.cards
        for (name, shape), context in ((each, context) for each in shapes.items() for context in (4096, 32768)):
            asking, by_formula = (
                Placer(shape, Runtime(), survey.machine, survey.measure),
                Placer(shape, Runtime(), survey.machine),
            )
            timed, guessed = asking.single(context), by_formula.single(context)
            for placement in (timed, guessed, asking.batched(context, ANSWERS, timed.offload)):
                counted = survey.measure(shape, placement.offload, placement.params).card_bytes
                assert placement.usage.card_bytes == pytest.approx(counted, rel=0.03), (name, context)
                reserve = CARD_RESERVE_BYTES * (0.75 if placement is guessed else 1)
                assert all(size + reserve <= card.free_bytes for card, size in counted.items()), (name, context)
            theirs = ram_bytes_per_token(real_shapes[name], *as_llama_server_would(shape, cards, context))
            overrides = [(pattern, "CPU") for pattern in timed.offload.cpu_patterns]
            ours = ram_bytes_per_token(real_shapes[name], timed.offload.gpu_layers, overrides)
            assert ours <= 1.05 * theirs, (name, context)
            assert asking.pace(timed.offload).ram_bytes_per_token == pytest.approx(ours)


@pytest.mark.parametrize(
    ("name", "rig", "device", "cards"),
    [
        (QWEN, "12", "gpu+cpu", 1),
        (QWEN, "24", "gpu", 1),
        (QWEN, "2x12", "gpu", 2),
        (QWEN, "2x24", "gpu", 1),
        ("Qwen3.8-27B-Q8_0", "24", "gpu+cpu", 1),
        ("Qwen3.8-27B-Q8_0", "2x24", "gpu", 2),
    ],
)
def test_as_few_cards_are_used_as_will_do_and_the_next_token_layer_counts(shapes, name, rig, device, cards):
    offload = Placer(shapes[name], Runtime(), machine(*RIGS[rig])).single(8192).offload
    assert (offload.device, len(offload.cards), offload.layers) == (device, cards, 66)


def test_a_mixture_of_experts_keeps_its_attention_on_the_gpu_and_moves_as_few_experts_as_it_must(shapes):
    rig = machine(11500)
    offload = (placement := Placer(shapes[MOE], Runtime(), rig).single(8192)).offload
    assert offload.gpu_layers == 49 and 20 < offload.n_cpu_moe < 26 and placement.fits
    assert offload.flags(rig)[:4] == ["-ngl", "999", "--n-cpu-moe", str(offload.n_cpu_moe)]
    assert Placer(shapes[MOE], Runtime(n_cpu_moe=offload.n_cpu_moe - 1), rig).single(8192).offload.gpu_layers < 49
    assert Placer(shapes[MOE], Runtime(n_cpu_moe=40), rig).single(8192).offload.n_cpu_moe == 40
    assert Placer(shapes[MOE], Runtime(gpu_layers=99, n_cpu_moe=3), rig).single(8192) is None


def test_batched_work_trades_layers_for_slots_only_where_that_is_quicker(shapes):
    placer = Placer(shapes[QWEN], Runtime(), machine(11500))
    timed = placer.single(4096)
    answers, readings = (placer.batched(4096, workload, None) for workload in (ANSWERS, READINGS))
    assert answers.params.slots >= 8 > readings.params.slots >= 3
    assert answers.offload.gpu_layers < readings.offload.gpu_layers <= timed.offload.gpu_layers
    [wave] = ANSWERS.waves
    quick, slow = (placer.pace(each.offload).wave_seconds(wave, each.params) for each in (answers, timed))
    assert quick < slow / 2
    one_call = Workload(1, 1, [Wave(False, 1, 100, 1, 100, 200)])
    assert placer.batched(4096, one_call, timed.offload).offload == timed.offload


def test_the_cache_is_counted_for_sliding_latent_and_recurrent_layers(shapes):
    def cache(name, params):
        return sum(layer.cache_bytes(params) for layer in shapes[name].layers)

    assert (
        cache("gemma-4-31B-Q4_0", ContextParams(1, 32768, Runtime()))
        == (10 * 32768 * 4 * 512 + 50 * 1536 * 16 * 256) * 2 * 2
    )
    assert cache("GLM-4.7-Flash-Q4_K_M", ContextParams(1, 8192, Runtime())) == 47 * 8192 * 576 * 2
    state = (3 * (6144 + 2 * 16 * 128) + 128 * 6144) * 4
    assert cache(QWEN, ContextParams(4, 8192, Runtime())) == 16 * 8192 * 2 * 4 * 256 * 2 + 48 * 4 * state


@given(
    name=st.sampled_from([QWEN, MOE, OSS, "gemma-4-31B-Q4_0", "GLM-4.7-Flash-Q4_K_M"]),
    cards=st.lists(st.integers(500, 33000), max_size=3),
    context=st.integers(512, 65536),
)
def test_on_any_cards_a_plan_exists_fits_and_keeps_flash_attention(shapes, name, cards, context):
    rig = machine(*cards, ram=256)
    placer = Placer(shapes[name], Runtime(), rig)
    for placement in (placer.single(context), placer.batched(context, ANSWERS, None)):
        offload, params = placement.offload, placement.params
        assert usage_by_formula(shapes[name], offload, params).fits_into(rig, CARD_RESERVE_BYTES)
        assert params.n_ctx >= context and all(offload.split) and (offload.device != "gpu+cpu" or params.slots < 32)


def test_llama_cpps_answer_corrects_formulas_that_are_far_off(shapes):
    def with_a_larger_cache(shape, offload, params):
        return usage_by_formula(shape, offload, replace(params, n_ctx=6 * params.n_ctx))

    rig = machine(11500, 8000)
    placement = Placer(shapes[QWEN], Runtime(), rig, with_a_larger_cache).single(16384)
    best = Placer(shapes[QWEN], Runtime(), rig).single(6 * 16384).offload.gpu_layers
    assert placement.usage.fits_into(rig, CARD_RESERVE_BYTES) and best - 4 <= placement.offload.gpu_layers <= best


@pytest.mark.parametrize("name", [*ARCHITECTURES, "smollm2-135m:q2_k", "smollm2-360m:q4_0"])
def test_a_skeleton_takes_the_memory_of_its_model(name, request):
    from appliance.backends.llama.native import Context, NativeModel, measure, usage_of

    real = name not in ARCHITECTURES
    path = request.getfixturevalue("real_models")[name] if real else write_tiny_model(Path("t.gguf"), name)
    shape, model = shape_of([read_header(path)]), NativeModel(path)
    for params in (
        ContextParams(1, 1024, Runtime()),
        ContextParams(1, 8192, Runtime()),
        ContextParams(8, 8192, Runtime()),
        ContextParams(36, 32768, Runtime()),
    ):
        allocated = usage_of(model, context := Context(model, params)).ram_bytes
        context.close()
        assert measure(shape.skeleton, Offload(), params).ram_bytes == pytest.approx(allocated, rel=0.03), params
        assert shape.bytes_in_one_memory(params) == pytest.approx(allocated, rel=0.05), params
    model.close()


def test_this_machines_card_is_filled_before_a_remote_one_and_a_carve_out_is_no_part_of_ram(shapes):
    [local], remote = machine(11500).cards, Card("RPC0[a:1]", 0, "rpc-server", 24 * GIB, 24 * GIB, server="a:1")
    placement = Placer(shapes[QWEN], Runtime(), Machine((local, remote), 64 * GIB, 8)).single(8192)
    assert placement.offload.device == "gpu" and placement.usage.card_bytes[local] > 10000 * MIB

    integrated = Card("Vulkan0", 0, "iGPU", 112 * GIB, 112 * GIB, shares_ram=True, carve_out_bytes=80 * GIB)
    assert Placer(shapes[OSS], Runtime(), Machine((integrated,), 28 * GIB, 16)).single(8192).offload.device == "gpu"
    assert (
        Placer(shapes[OSS], Runtime(), Machine((replace(integrated, carve_out_bytes=0),), 28 * GIB, 16)).single(8192)
        is None
    )


def test_the_printed_flags_number_remote_devices_as_llama_server_does():
    def remote(server, number):
        return Card(f"RPC{number}[{server}]", number, "rpc-server", GIB, GIB, server=server)

    [local], cards = machine(8000).cards, (remote("a:1", 0), remote("b:2", 0), remote("b:2", 1), remote("c:3", 0))
    offload = Offload(9, (cards[2], cards[3], local), (2, 3, 4))
    assert " ".join(offload.flags(Machine((local, *cards), GIB, 1))) == (
        "--rpc b:2,c:3 --device RPC1,RPC2,CUDA0 -ngl 999 -ts 2,3,4"
    )
