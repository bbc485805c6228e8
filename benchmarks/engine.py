"""The local engine, on the demo's files."""

import asyncio
import json
import time
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from statistics import median

from llama_cpp import Llama

from appliance.backends.llama.messages import Load
from appliance.backends.llama.process import start_worker
from appliance.backends.telemetry.host import physical_cores
from appliance.core.calls import Call, Prompt, exchange
from appliance.core.models import Generation, Model, Weights
from appliance.core.progress import silent
from appliance.store.pull import DownloadSpec, Puller
from benchmarks.commands import APPLIANCE, ENGINE_TOOLS, run, timed_by_appliance
from benchmarks.timing import Bench, Row, seconds, within
from tests.support.gpus import on_first_card

_SUBJECTS = "volcanoes rain bees eclipses bread trains glass sleep tides music iron rivers maps salt wind clocks"
QUESTIONS = [f"Explain in detail what is known about {subject}." for subject in _SUBJECTS.split()]
_LLAMA_BENCH = ENGINE_TOOLS / "llama-bench"
_RULES, _TOKENS = "Answer the question correctly and clearly.", 96


def suite(bench: Bench) -> Iterator[Row]:
    for name in ("smollm2-135m:q8_0", "smollm2-360m:q4_0"):
        path = Puller([DownloadSpec(name)], silent).pull().models[0].paths[0]
        yield answers_against_loop(bench, name, path, target=2)
        if _LLAMA_BENCH.exists():
            yield single_stream_against_llama_bench(bench, name, path)
    yield within("help", median(seconds(lambda: run(APPLIANCE, "--help")) for _ in range(9)), 0.2, "s")


def answers_against_loop(bench: Bench, name: str, path: Path, target: float) -> Row:
    """Seconds per 1,000 tokens written, prompts included and loading left out on both sides."""
    threads = physical_cores()
    model = Model(name, (), name, Weights(name, (), pinned=True))
    calls = [Call(text, model, Prompt(exchange(_RULES, text), Generation(_TOKENS)), 1) for text in QUESTIONS]

    async def ours() -> float:
        async with start_worker(Load(name, path, date.today(), on_first_card(path))) as worker:
            started_at = time.perf_counter()
            tokens = [reply.output_tokens or 0 async for replies in worker.run(calls) for reply in replies.values()]
            return 1000 * (time.perf_counter() - started_at) / sum(tokens)

    def loop() -> float:
        llama = Llama(
            str(path), n_gpu_layers=-1, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False
        )
        started_at, tokens = time.perf_counter(), 0
        for text in QUESTIONS:
            reply = llama.create_chat_completion(
                [{"role": "system", "content": _RULES}, {"role": "user", "content": text}],
                max_tokens=_TOKENS,
                temperature=0,
            )
            assert isinstance(reply, dict)
            tokens += reply["usage"]["completion_tokens"]
        return 1000 * (time.perf_counter() - started_at) / tokens

    return bench.compare(f"answers-vs-loop {name}", lambda: asyncio.run(ours()), loop, target)


def single_stream_against_llama_bench(bench: Bench, name: str, path: Path) -> Row:
    """Seconds per 1,000 tokens, with the same number of tokens before and after."""
    row = {}

    def ours() -> float:
        row.update(timed_by_appliance(bench.scratch, [{"model": str(path)}], runs=3, max_tokens=128)["speed"][0])
        return 1000 / row["tokens_per_s"]

    def peer() -> float:
        lengths = ("-p", "0", "-n", f"{row['output_tokens']:.0f}", "-d", f"{row['prompt_tokens']:.0f}")
        measured = run(_LLAMA_BENCH, "-m", path, *lengths, "-t", str(physical_cores()), "-r", "3", "-o", "json")
        return 1000 / median(json.loads(measured)[0]["samples_ts"])

    return bench.compare(f"single-stream-vs-llama-bench {name}", ours, peer, 0.95)
