"""Pools grades, timings and pings over comparable runs."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from appliance.evals.common.digest import GRADED_ANSWER, Digest, Grades, PingOutcome, Timings
from appliance.stats.summaries import mean, order_keys, percentile

Row = dict[str, Any]
E = TypeVar("E")

RECENT_PINGS = 28  # a week of cycles
HIGH_ERROR_RATE, FEWEST_ERRORS = 0.2, 3


def _pooled(
    digests: Iterable[Digest],
    entries: Callable[[Digest], list[E]],
    key: Callable[[E], Hashable],
    row: Callable[[list[E]], Row],
) -> list[Row]:
    groups, last_at = defaultdict(list), {}
    for digest in digests:
        for entry in entries(digest):
            groups[own := key(entry)].append(entry)
            last_at[own] = digest.started_at
    return [row(group) | {"last_at": last_at[own]} for own, group in groups.items()]


def grading_rows(digests: Iterable[Digest]) -> list[Row]:
    rows = _pooled(digests, lambda digest: digest.gradings, lambda each: each[:3], _grading)
    pools: dict[str, dict[int, dict[int, float]]] = defaultdict(dict)
    for number, row in enumerate(rows):
        pools[row["pool"]][number] = row.pop("by_prompt")
    keys = {number: key for values in pools.values() for number, key in order_keys(values).items()}
    return [rows[number] for number in sorted(keys, key=keys.__getitem__)]


def speed_rows(digests: Iterable[Digest]) -> list[Row]:
    rows = _pooled(digests, lambda digest: digest.timings, lambda each: each[:2], _speed)
    return sorted(rows, key=lambda row: (-(row["tokens_per_s"] or 0), row["p50_s"] or float("inf")))


def availability_rows(digests: Iterable[Digest]) -> list[Row]:
    rows = _pooled(digests, lambda digest: digest.pings, lambda each: each.model, _availability)
    return sorted(rows, key=lambda row: -row["recent_error_rate"])


def _grading(entries: list[Grades]) -> Row:
    """The same answer to a prompt counts once, with its first grade. Each prompt weighs the same."""
    packed = list(dict.fromkeys(entry.answers for entry in entries))
    answers = np.frombuffer(b"".join(packed), GRADED_ANSWER)
    _, firsts = np.unique(answers["prompt"].astype(np.int64) << 32 | answers["text"], return_index=True)
    run_ends = np.cumsum([len(each) // GRADED_ANSWER.itemsize for each in packed])
    answers = answers[firsts]
    counts, sums = np.bincount(answers["prompt"]), np.bincount(answers["prompt"], answers["millionths"])
    by_prompt = {int(prompt): float(sums[prompt] / counts[prompt] / 1e6) for prompt in np.flatnonzero(counts)}
    categories, start = {}, 0
    for category, size in entries[0].categories.items():
        categories[category] = mean(value for prompt, value in by_prompt.items() if start <= prompt < start + size)
        start += size
    correct, partial, wrong = np.bincount(answers["verdict"], minlength=3)[:3].tolist()
    return {
        **{"model": entries[0].model, "settings": entries[0].settings, "pool": entries[0].pool},
        **{"overall": mean(by_prompt.values()), "n": len(answers), "prompts": len(by_prompt)},
        **{"correct": correct, "partial": partial, "wrong": wrong},
        "categories": {category: value for category, value in categories.items() if value is not None},
        "runs": len(np.unique(np.searchsorted(run_ends, firsts, side="right"))),  # that brought a new answer
        "by_prompt": by_prompt,
    }


def _speed(entries: list[Timings]) -> Row:
    latencies = [latency for entry in entries for latency in entry.latencies_s]
    return {
        **{"model": entries[0].model, "pool": entries[0].pool, "n": len(latencies)},
        **{"p50_s": percentile(latencies, 50), "p95_s": percentile(latencies, 95)},
        "ttft_p50_s": percentile((entry.ttft_s for entry in entries), 50),
        "tokens_per_s": percentile((entry.tokens_per_s for entry in entries), 50),
        "marked_runs": sum(bool(entry.marks) for entry in entries),
        "runs": len(entries),
    }


def _availability(entries: list[PingOutcome]) -> Row:
    errors = [entry.error for entry in entries if entry.error]
    recent = [bool(entry.error) for entry in entries[-RECENT_PINGS:]]
    return {
        **{"model": entries[0].model, "error_count": len(errors), "error_rate": len(errors) / len(entries)},
        "recent_error_rate": sum(recent) / len(recent),
        "high_error_rate": sum(recent) >= FEWEST_ERRORS and sum(recent) / len(recent) >= HIGH_ERROR_RATE,
        "response_p50_s": percentile((entry.response_s for entry in entries if not entry.error), 50),
        "last_error": errors[-1] if errors else None,
        "runs": len(entries),
    }


def latest(rows: Sequence[Row]) -> Iterator[tuple[str, Row]]:
    """Each model's most recent row; of two from one run, that with more data."""
    return ((row["model"], row) for row in sorted(rows, key=lambda row: (row["last_at"], row.get("n", 0))))
