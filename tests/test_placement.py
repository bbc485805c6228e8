from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.backends.llama import engine, native
from appliance.backends.llama.native import Context, EngineError, NativeModel
from appliance.backends.llama.placement import CARD_RESERVE_BYTES, Card, Machine, place, refusal
from appliance.core.errors import OperatorError
from appliance.store.header import read_header
from appliance.store.shape import Room, shape_of
from tests.support.shapes import gemma_27b, llama_8b, llama_70b, qwen_27b
from tests.support.tiny_models import ARCHITECTURES, write_tiny_model
from tests.test_local_engine import load

GIB = 2**30
ROOMS = [Room(1, 1024), Room(1, 8192), Room(8, 8192), Room(36, 32768)]


def machine(*cards, ram=64):
    return Machine(
        tuple(Card(n, f"GPU-{n}", "card", int(gb * GIB), int(gb * GIB)) for n, gb in enumerate(cards)), ram * GIB
    )


@pytest.mark.parametrize(
    ("shape", "cards", "device", "used"),
    [
        (llama_8b("Q4_K"), [8], "gpu", 1),
        (llama_8b("Q8_0"), [8], "gpu+cpu", 1),
        (llama_8b("Q8_0"), [12], "gpu", 1),
        (qwen_27b("Q4_K"), [12], "gpu+cpu", 1),
        (qwen_27b("Q4_K"), [24], "gpu", 1),
        (qwen_27b("Q4_K"), [24, 24], "gpu", 1),
        (qwen_27b("Q8_0"), [24], "gpu+cpu", 1),
        (qwen_27b("Q8_0"), [24, 24], "gpu", 2),
        (gemma_27b("Q5_K"), [24], "gpu", 1),
        (llama_70b("Q4_K"), [24, 24], "gpu", 2),
        (llama_70b("Q8_0"), [24, 24], "gpu+cpu", 2),
        (llama_8b("Q4_K"), [], "cpu", 0),
    ],
)
def test_real_shapes_land_where_they_should(shape, cards, device, used):
    placement = place(shape, machine(*cards), 8192)
    assert (placement.device, len(placement.cards)) == (device, used)


def test_the_cache_is_counted_for_grouped_sliding_and_recurrent_layers():
    def cache(shape, room):
        return sum(layer.cache_bytes(room) for layer in shape.layers)

    assert cache(llama_8b("Q4_K"), Room(1, 8192)) == 32 * 8192 * 2 * 8 * 128 * 2 == GIB
    assert cache(gemma_27b("Q4_K"), Room(1, 32768)) == (10 * 32768 + 52 * 1536) * 2 * 16 * 128 * 2
    state = (3 * (6144 + 2 * 16 * 128) + 128 * 6144) * 4
    assert cache(qwen_27b("Q4_K"), Room(4, 8192)) == 16 * 8192 * 2 * 4 * 256 * 2 + 48 * 4 * state


def test_slots_are_given_up_before_gpu_layers():
    placements = [place(qwen_27b("Q4_K"), machine(gb / 4), 8192) for gb in range(160, 40, -1)]
    whole = [placement.room.slots for placement in placements if placement.device == "gpu"]
    assert whole == sorted(whole, reverse=True) and whole[0] == 36 and whole[-1] <= 2
    assert [p.gpu_layers for p in placements] == sorted((p.gpu_layers for p in placements), reverse=True)


@given(
    st.sampled_from([llama_8b, gemma_27b, qwen_27b]), st.lists(st.floats(1, 32), max_size=3), st.integers(512, 65536)
)
def test_no_card_is_given_more_than_it_has(model, cards, context):
    shape = model("Q5_K")
    placement = place(shape, machine(*cards), context)
    layers = list(shape.layers[len(shape.layers) - placement.gpu_layers :])
    for card, count in zip(placement.cards, placement.split, strict=True):
        held, layers = layers[:count], layers[count:]
        used = sum(layer.weight_bytes + layer.cache_bytes(placement.room) for layer in held)
        assert used + shape.step_bytes(placement.room) + CARD_RESERVE_BYTES <= card.free_bytes
    assert placement.room.cells >= context and not layers


def test_a_model_beyond_vram_and_ram_is_refused_with_the_numbers_and_what_would_fit():
    def refused(shape, rig, context, gpu_layers=None):
        assert place(shape, rig, context, gpu_layers) is None
        return str(refusal("it", shape, rig, context, gpu_layers))

    message = refused(llama_70b("Q8_0"), machine(24, ram=32), 8192)
    assert "needs 77.9" in message and "25.77 GB of VRAM and 34.36 GB of RAM" in message and "fit: Q5_K_M" in message
    assert "a `context` of 32,768" in refused(llama_8b("Q8_0"), machine(ram=16), 131072)
    assert "gpu_layers = 99, but only" in refused(qwen_27b("Q8_0"), machine(24), 8192, gpu_layers=99)


@pytest.mark.parametrize("name", [*ARCHITECTURES, "smollm2-135m:q2_k", "smollm2-135m:q4_k_m", "smollm2-360m:q4_0"])
def test_the_estimate_is_within_5_percent_of_what_llama_cpp_allocates(name, request):
    path = (
        write_tiny_model(Path("t.gguf"), name)
        if name in ARCHITECTURES
        else request.getfixturevalue("real_models")[name]
    )
    shape, model = shape_of([read_header(path)]), NativeModel(path, 0)
    for room in ROOMS:
        context = Context(model, room, 1)
        allocated = model.allocated_bytes + context.allocated_bytes
        context.close()
        assert shape.bytes_in_one_memory(room) == pytest.approx(allocated, rel=0.05), room
    model.close()


def test_a_load_that_runs_out_of_memory_steps_down_and_records_it(monkeypatch):
    def short_of_memory(path, gpu_layers, split):
        if gpu_layers > 2:
            native._log[:] = [(4, "cudaMalloc failed: out of memory")]
            raise EngineError
        return NativeModel(path, 0)

    monkeypatch.setattr(native, "gpus", lambda: ["a card"])
    monkeypatch.setattr(engine, "NativeModel", short_of_memory)
    path = write_tiny_model(Path("t.gguf"))
    assert load(path, gpu_layers=5).facts["step_downs"] == ["to 4 GPU layers", "to 3 GPU layers", "to 2 GPU layers"]
    with pytest.raises(OperatorError, match="out of memory"):
        load(path, gpu_layers=5, insists=True)


def test_an_unknown_architecture_names_the_engines_version():
    path = write_tiny_model(Path("t.gguf"))
    path.write_bytes(path.read_bytes().replace(b"llama", b"xlama", 1))
    with pytest.raises(OperatorError, match=r"llama-cpp-python 0\.\d+.*unknown model architecture.*Upgrade"):
        load(path)
