"""Shares with 95% intervals that hold for small counts, and at 0 and 1."""

import math

_Z = 1.959964


def share(hits: int, count: int) -> float | None:
    return hits / count if count else None


def wilson_interval(hits: int, count: int) -> tuple[float, float] | None:
    if not count:
        return None
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4) / (count + _Z**2)
    return max(centre - margin, 0.0), min(centre + margin, 1.0)


def paired_interval(only_first: int, only_second: int, count: int) -> tuple[float, float]:
    """Of the difference of two shares on the same cases, with half a case added to each cell (Agresti and Min)."""
    first, second, total = only_first + 0.5, only_second + 0.5, count + 2
    centre = (first - second) / total
    margin = _Z * math.sqrt(first + second - (first - second) ** 2 / total) / total
    return max(centre - margin, -1.0), min(centre + margin, 1.0)
