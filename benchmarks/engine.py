"""The local engine, on the demo's files."""

import asyncio
import time
from collections.abc import Iterator
from datetime import date
from statistics import median

from llama_cpp import Llama

from appliance.backends.llama.engine import default_threads
from appliance.backends.llama.messages import Load
from appliance.backends.llama.process import start_worker
from appliance.core.calls import Call, Prompt, exchange
from appliance.core.models import Generation, Model, Weights
from appliance.store.layout import ggufs_of
from appliance.store.progress import silent
from appliance.store.pull import pull
from benchmarks.commands import APPLIANCE, run
from benchmarks.timing import Bench, Row, seconds, within

_SUBJECTS = "volcanoes rain bees eclipses bread trains glass sleep tides music iron rivers maps salt wind clocks"
_QUESTIONS = [f"Explain in detail what is known about {subject}." for subject in _SUBJECTS.split()]
_RULES, _TOKENS = "Answer the question correctly and clearly.", 96


def suite(bench: Bench) -> Iterator[Row]:
    for name in ("smollm2-135m:q8_0", "smollm2-360m:q8_0"):
        yield _answers(bench, name)
    yield within("help", median(seconds(lambda: run(APPLIANCE, "--help")) for _ in range(9)), 0.2, "s")


def _answers(bench: Bench, name: str) -> Row:
    """Seconds per 1,000 tokens written, prompts included and loading left out on both sides."""
    path, threads = ggufs_of(pull([name], silent)[0].entry)[0].path, default_threads()
    model = Model(name, (), name, Weights(name, (), pinned=True))
    calls = [Call(text, model, Prompt(exchange(_RULES, text), Generation(_TOKENS)), 1) for text in _QUESTIONS]

    async def ours() -> float:
        async with start_worker(Load(name, path, date.today())) as worker:
            started_at = time.perf_counter()
            tokens = [reply.output_tokens or 0 async for replies in worker.run(calls) for reply in replies.values()]
            return 1000 * (time.perf_counter() - started_at) / sum(tokens)

    def loop() -> float:
        llama = Llama(
            str(path), n_gpu_layers=-1, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False
        )
        started_at, tokens = time.perf_counter(), 0
        for text in _QUESTIONS:
            reply = llama.create_chat_completion(
                [{"role": "system", "content": _RULES}, {"role": "user", "content": text}],
                max_tokens=_TOKENS,
                temperature=0,
            )
            assert isinstance(reply, dict)
            tokens += reply["usage"]["completion_tokens"]
        return 1000 * (time.perf_counter() - started_at) / tokens

    return bench.compare(f"answers-vs-loop {name}", lambda: asyncio.run(ours()), loop, target=2)
