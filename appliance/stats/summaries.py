"""Summaries and orderings in which a missing value never counts as zero, and never lifts a contestant."""

from collections.abc import Hashable, Iterable, Mapping
from statistics import fmean
from typing import TypeVar

import numpy as np

K = TypeVar("K", bound=Hashable)


def mean(values: Iterable[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None


def peak(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def percentile(values: Iterable[float | None], percent: float) -> float | None:
    measured = [value for value in values if value is not None]
    return float(np.percentile(measured, percent)) if measured else None


def total(values: Iterable[float | None]) -> float | None:
    """Returns None if a part is missing or there is none, since such a sum would pass for a measurement."""
    parts = list(values)
    return None if not parts or None in parts else sum(part or 0 for part in parts)


def thinly_measured(cases: Mapping[K, int]) -> set[K]:
    """Returns those with no case, or under half as many as another, whom a few lucky cases could put first."""
    most = max(cases.values(), default=0)
    return {name for name, count in cases.items() if not count or 2 * count < most}


def order_keys(values: Mapping[K, Mapping[int, float]]) -> dict[K, tuple[bool, bool, float]]:
    """Returns sort keys, best first, from each contestant's value for each numbered case.

    The cases that fail are often the hard ones, so means are compared over the cases that all have.
    """
    thin = thinly_measured({name: len(own) for name, own in values.items()})
    full = [set(own) for name, own in values.items() if name not in thin]
    shared = set.intersection(*full) if full else set()
    if 2 * len(shared) < max(map(len, full), default=0):
        shared = set()  # too few to go by
    keys = {}
    for name, own in values.items():
        cases = shared if shared and name not in thin else own
        keys[name] = (not own, name in thin, -fmean(own[case] for case in cases) if own else 0.0)
    return keys
