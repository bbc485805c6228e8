"""Orders contestants of whom some lack evidence, so that a failure never lifts one above another."""

from collections.abc import Hashable, Mapping
from statistics import fmean
from typing import TypeVar

K = TypeVar("K", bound=Hashable)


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
