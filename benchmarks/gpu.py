"""A random-weight model of 8B shape on the GPU. Without a card, a small one rehearses what it can."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np

from appliance.backends.machine import Survey
from appliance.backends.telemetry.nvml import Nvml
from benchmarks import measuring
from benchmarks.commands import run, timed_by_appliance
from benchmarks.engine import answers_against_loop, single_stream_against_llama_bench
from benchmarks.timing import Bench, Row, within
from tests.support.tiny_models import CHATML, add_vocabulary, save

_USED_MIB = ("nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits")
_BLOCK = np.dtype([("scale", np.float16), ("weights", np.uint8, 16)])  # 32 weights of Q4_0


def suite(bench: Bench) -> Iterator[Row]:
    with Survey() as survey:
        cards = survey.machine.cards
    name, sizes = ("8B", (32, 4096, 14336, 128256)) if cards else ("rehearsal", (4, 512, 1024, 8192))
    path = _write_model(bench.scratch / "random-Q4_0.gguf", *sizes)
    if cards:
        yield from _memory(bench, path, len(Nvml().read()))
    yield answers_against_loop(bench, name, path, target=8)
    yield single_stream_against_llama_bench(bench, name, path)
    yield from measuring.suite(bench)


def _memory(bench: Bench, path: Path, card_count: int) -> Iterator[Row]:
    baseline = sum(map(int, run(*_USED_MIB).split()))
    with subprocess.Popen([*_USED_MIB, "--loop-ms=50"], stdout=subprocess.PIPE, text=True) as progress:
        result = timed_by_appliance(bench.scratch, [{"model": str(path), "name": name} for name in "ab"], runs=2)
        progress.terminate()
        readings = list(map(int, progress.communicate()[0].split()))
    whole = len(readings) // card_count * card_count
    seen = np.reshape(readings[:whole], (-1, card_count)).sum(axis=1).max() - baseline
    peaks = [model["peak_vram_bytes"] / 2**20 for model in result["telemetry"]["models"]]
    ours = max(peaks) if card_count == 1 else sum(peaks)  # on two cards they run side by side
    yield within("peak-vram-vs-nvidia-smi", max(float(100 * abs(ours / seen - 1)), 0.01), 5, "% off")
    before = [model["vram_before_bytes"] / 2**20 for model in result["models"]]
    left = max(sum(map(int, run(*_USED_MIB).split())) - baseline, before[1] - before[0] if card_count == 1 else 0)
    yield within("vram-left-between-models", max(left, 0.01), 64, "MiB")


def _write_model(path: Path, layers: int, width: int, feed_forward: int, vocabulary: int) -> Path:
    chance, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(feed_forward)
    writer.add_head_count(width // 128)
    writer.add_head_count_kv(width // 512)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_chat_template(CHATML)
    add_vocabulary(writer, add_bos=True, size=vocabulary)

    def add_matrix(name: str, rows: int, columns: int) -> None:
        blocks = np.empty((rows, columns // 32), _BLOCK)
        # Of mean zero, or one token would always win.
        blocks["scale"] = chance.choice([-0.2, 0.2], blocks.shape) / np.sqrt(columns)
        blocks["weights"] = chance.integers(256, size=blocks["weights"].shape, dtype=np.uint8)
        writer.add_tensor(f"{name}.weight", blocks.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q4_0)

    for name in ("token_embd", "output"):
        add_matrix(name, vocabulary, width)
    rows = {"attn_q": width, "attn_k": width // 4, "attn_v": width // 4, "attn_output": width}
    for layer in range(layers):
        for name, count in {**rows, "ffn_gate": feed_forward, "ffn_up": feed_forward}.items():
            add_matrix(f"blk.{layer}.{name}", count, width)
        add_matrix(f"blk.{layer}.ffn_down", width, feed_forward)
    for name in ("output_norm", *(f"blk.{layer}.{part}_norm" for layer in range(layers) for part in ("attn", "ffn"))):
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
    save(writer)
    return path
