"""Battles of eight models behind a loopback stand-in, which runs in a process of its own."""

import json
import multiprocessing
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

import tomli_w

from benchmarks.commands import APPLIANCE, peak_megabytes, run
from benchmarks.timing import Bench, Row, seconds, within
from tests.support.chat import ChatServer

_DELAY_S, _CONCURRENCY = 0.2, 16


def suite(bench: Bench) -> Iterator[Row]:
    with _stand_in(_DELAY_S) as url:
        elapsed_s, folder = _battle(bench, url, 16)
    yield within("api-battle-vs-forced", elapsed_s, 1.3 * _forced_seconds(folder), "s")
    with _stand_in(0) as url:
        runs = {size: [_battle(bench, url, size) for _ in range(bench.repeats)] for size in (16, 160)}
        small, large = (median(elapsed_s for elapsed_s, _ in runs[size]) for size in (16, 160))
        calls = [json.loads((runs[size][0][1] / "result.json").read_text())["calls"] for size in (16, 160)]
        # All that a further call adds, the stand-in's own share included.
        yield within("api-overhead-per-call", 1000 * (large - small) / (calls[1] - calls[0]), 2, "ms")
        yield within("api-160-questions-vs-16", large / small, 12, "times")
        yield within("api-160-questions-memory", peak_megabytes(*_command(bench, url, 160)), 500, "MB")


def _serve(delay_s: float, urls: "multiprocessing.SimpleQueue[str]") -> None:
    urls.put(ChatServer(delay_s=delay_s).url)
    time.sleep(3600)


@contextmanager
def _stand_in(delay_s: float) -> Iterator[str]:
    urls: multiprocessing.SimpleQueue[str] = multiprocessing.SimpleQueue()
    process = multiprocessing.Process(target=_serve, args=(delay_s, urls), daemon=True)
    process.start()
    try:
        yield urls.get()
    finally:
        process.kill()


def _command(bench: Bench, url: str, questions: int) -> tuple[str | Path, ...]:
    endpoint = {"provider": "openai-compatible", "base_url": f"{url}/v1", "concurrency": _CONCURRENCY}
    models = [{**endpoint, "model": name, "family": name} for name in "abcdefgh"]
    file = bench.scratch / "battle.toml"
    file.write_text(tomli_w.dumps({"topic": "Tides", "questions": questions, "models": models}))
    return APPLIANCE, "battle", file, "--out", bench.scratch / str(time.time_ns())


def _battle(bench: Bench, url: str, questions: int) -> tuple[float, Path]:
    command = _command(bench, url, questions)
    return seconds(lambda: run(*command)), Path(command[-1])


def _forced_seconds(folder: Path) -> float:
    """A lower bound: timed calls and their warm-ups run alone, and all others fill every seat."""
    with closing(sqlite3.connect(folder / "record.sqlite")) as record:
        phases = Counter(key.partition("/")[0] for (key,) in record.execute("SELECT key FROM calls"))
    alone = phases["speed"] + phases["warm-up"]
    return _DELAY_S * (alone + (phases.total() - alone) / _CONCURRENCY)
