"""Pools grades, timings and pings over comparable runs."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from appliance.report.board.digest import Digest, Marked, Pinged, Timed
from appliance.stats.summaries import percentile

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
    return [row(group) | {"runs": len(group), "last_at": last_at[own]} for own, group in groups.items()]


def grading_rows(digests: Iterable[Digest]) -> list[Row]:
    rows = _pooled(digests, lambda digest: digest.gradings, lambda each: each[:3], _grading)
    return sorted(rows, key=lambda row: -row["overall"])


def speed_rows(digests: Iterable[Digest]) -> list[Row]:
    rows = _pooled(digests, lambda digest: digest.timings, lambda each: each[:2], _speed)
    return sorted(rows, key=lambda row: row["p50_s"] or 0)


def availability_rows(digests: Iterable[Digest]) -> list[Row]:
    rows = _pooled(digests, lambda digest: digest.pings, lambda each: each.model, _availability)
    return sorted(rows, key=lambda row: -row["recent_error_rate"])


def _grading(entries: list[Marked]) -> Row:
    sums: dict[str, float] = defaultdict(float)
    counts: dict[str, int] = defaultdict(int)
    for entry in entries:
        for category, (total, count) in entry.categories.items():
            sums[category] += total
            counts[category] += count
    correct, partial, wrong = map(sum, zip(*(entry.classes for entry in entries), strict=True))
    return {
        **{"model": entries[0].model, "settings": entries[0].settings, "pool": entries[0].pool},
        **{"overall": sum(sums.values()) / (sum(counts.values()) or 1), "n": sum(counts.values())},
        **{"correct": correct, "partial": partial, "wrong": wrong},
        "categories": {category: sums[category] / count for category, count in counts.items() if count},
    }


def _speed(entries: list[Timed]) -> Row:
    latencies = [latency for entry in entries for latency in entry.latencies_s]
    return {
        **{"model": entries[0].model, "pool": entries[0].pool, "n": len(latencies)},
        **{"p50_s": percentile(latencies, 50), "p95_s": percentile(latencies, 95)},
        "ttft_p50_s": percentile((entry.ttft_s for entry in entries), 50),
        "tokens_per_s": percentile((entry.tokens_per_s for entry in entries), 50),
        "marked_runs": sum(bool(entry.marks) for entry in entries),
    }


def _availability(entries: list[Pinged]) -> Row:
    errors = [entry.error for entry in entries if entry.error]
    recent = [bool(entry.error) for entry in entries[-RECENT_PINGS:]]
    return {
        **{"model": entries[0].model, "error_count": len(errors), "error_rate": len(errors) / len(entries)},
        "recent_error_rate": sum(recent) / len(recent),
        "high_error_rate": sum(recent) >= FEWEST_ERRORS and sum(recent) / len(recent) >= HIGH_ERROR_RATE,
        "response_p50_s": percentile((entry.response_s for entry in entries if not entry.error), 50),
        "last_error": errors[-1] if errors else None,
    }


def latest(rows: Sequence[Row]) -> Iterator[tuple[str, Row]]:
    """Each model's most recent row; of two from one run, that with more data."""
    return ((row["model"], row) for row in sorted(rows, key=lambda row: (row["last_at"], row.get("n", 0))))
