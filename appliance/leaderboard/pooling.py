"""Pools grades, timings and pings over comparable runs. Digests come oldest first, and `names` is by identity."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from operator import attrgetter
from typing import Annotated, TypeVar

import numpy as np
from pydantic import PlainSerializer

from appliance.evals.common.digest import GRADED_ANSWER, Digest, Grades, PingOutcome, Timings
from appliance.stats.summaries import mean, order_keys, percentile

E = TypeVar("E", Grades, Timings, PingOutcome)

RECENT_PINGS = 28  # a week of monitoring
HIGH_ERROR_RATE, FEWEST_ERRORS = 0.2, 3


@cache
def time_text(at: float) -> str:
    return datetime.fromtimestamp(int(at), UTC).isoformat().replace("+00:00", "Z")


Time = Annotated[float, PlainSerializer(time_text)]


@dataclass(frozen=True)
class Row:
    name: str
    model: str  # its identity


@dataclass(frozen=True)
class GradingRow(Row):
    settings: str
    pool: str
    overall: float | None
    n: int  # different answers
    prompts: int
    correct: int
    partial: int
    wrong: int
    categories: dict[str, float]
    runs: int  # those that brought a new answer
    last_at: Time


@dataclass(frozen=True)
class SpeedRow(Row):
    pool: str
    n: int
    p50_s: float | None
    p95_s: float | None
    ttft_p50_s: float | None
    tokens_per_s: float | None
    marked_runs: int
    runs: int
    last_at: Time


@dataclass(frozen=True)
class AvailabilityRow(Row):
    error_count: int
    error_rate: float
    recent_error_rate: float
    high_error_rate: bool
    response_p50_s: float | None
    last_error: str | None
    runs: int
    last_at: Time


def _grouped(
    digests: Iterable[Digest], entries: Callable[[Digest], list[E]], *alike_in: str
) -> Iterator[tuple[list[E], float]]:
    """Each group of entries that agree in the named fields, and when its latest run began."""
    groups, last_at, key_of = defaultdict(list), {}, attrgetter(*alike_in)
    for digest in digests:
        for entry in entries(digest):
            groups[key := key_of(entry)].append(entry)
            last_at[key] = digest.started_at
    return ((group, last_at[key]) for key, group in groups.items())


def grading_rows(digests: Iterable[Digest], names: Mapping[str, str]) -> list[GradingRow]:
    groups = _grouped(digests, lambda digest: digest.gradings, "model", "settings", "pool")
    graded = [_grading(names[entries[0].model], entries, last_at) for entries, last_at in groups]
    pools: dict[str, dict[int, dict[int, float]]] = defaultdict(dict)
    for number, (row, by_prompt) in enumerate(graded):
        pools[row.pool][number] = by_prompt
    keys = {number: key for values in pools.values() for number, key in order_keys(values).items()}
    return [graded[number][0] for number in sorted(keys, key=keys.__getitem__)]


def _grading(name: str, entries: list[Grades], last_at: float) -> tuple[GradingRow, dict[int, float]]:
    """The row, and each prompt's mean grade. A repeated answer counts once, and each prompt weighs the same."""
    packed = list(dict.fromkeys(entry.answers for entry in entries))
    answers = np.frombuffer(b"".join(packed), GRADED_ANSWER)
    _, firsts = np.unique(answers["prompt"].astype(np.int64) << 32 | answers["text"], return_index=True)
    run_ends = np.cumsum([len(each) // GRADED_ANSWER.itemsize for each in packed])
    runs = int(np.count_nonzero(np.bincount(np.searchsorted(run_ends, firsts, side="right"))))
    answers = answers.take(firsts)
    counts, sums = np.bincount(answers["prompt"]), np.bincount(answers["prompt"], answers["millionths"])
    by_prompt = {int(prompt): float(sums[prompt] / counts[prompt] / 1e6) for prompt in np.flatnonzero(counts)}
    categories, start = {}, 0
    for category, size in entries[0].categories.items():
        if (grade := mean(value for prompt, value in by_prompt.items() if start <= prompt < start + size)) is not None:
            categories[category] = grade
        start += size
    correct, partial, wrong = np.bincount(answers["verdict"], minlength=3)[:3].tolist()
    model, settings, pool, *_ = entries[0]
    overall, n, prompts = mean(by_prompt.values()), len(answers), len(by_prompt)
    row = GradingRow(
        name, model, settings, pool, overall, n, prompts, correct, partial, wrong, categories, runs, last_at
    )
    return row, by_prompt


def speed_rows(digests: Iterable[Digest], names: Mapping[str, str]) -> list[SpeedRow]:
    rows = []
    for entries, last_at in _grouped(digests, lambda digest: digest.timings, "model", "pool"):
        model, latencies = entries[0].model, [latency for entry in entries for latency in entry.latencies_s]
        row = SpeedRow(
            names[model],
            model,
            entries[0].pool,
            n=len(latencies),
            p50_s=percentile(latencies, 50),
            p95_s=percentile(latencies, 95),
            ttft_p50_s=percentile((entry.ttft_s for entry in entries), 50),
            tokens_per_s=percentile((entry.tokens_per_s for entry in entries), 50),
            marked_runs=sum(bool(entry.marks) for entry in entries),
            runs=len(entries),
            last_at=last_at,
        )
        rows.append(row)
    return sorted(rows, key=lambda row: (-(row.tokens_per_s or 0), row.p50_s or math.inf))


def availability_rows(digests: Iterable[Digest], names: Mapping[str, str]) -> list[AvailabilityRow]:
    rows = []
    for pings, last_at in _grouped(digests, lambda digest: digest.pings, "model"):
        errors = [ping.error for ping in pings if ping.error]
        recent = [bool(ping.error) for ping in pings[-RECENT_PINGS:]]
        row = AvailabilityRow(
            names[pings[0].model],
            pings[0].model,
            error_count=len(errors),
            error_rate=len(errors) / len(pings),
            recent_error_rate=sum(recent) / len(recent),
            high_error_rate=sum(recent) >= FEWEST_ERRORS and sum(recent) / len(recent) >= HIGH_ERROR_RATE,
            response_p50_s=percentile((ping.response_s for ping in pings if not ping.error), 50),
            last_error=errors[-1] if errors else None,
            runs=len(pings),
            last_at=last_at,
        )
        rows.append(row)
    return sorted(rows, key=lambda row: -row.recent_error_rate)
