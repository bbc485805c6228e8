"""Shares with 95% intervals that hold for small counts, and at 0 and 1."""

import math

from appliance.stats.bounded import bounded_interval

_Z = 1.959964
_POISSON_LOWER_ENDS = {1: 0.051293, 2: 0.355362, 3: 0.817691}  # of the expected count, by the count that was seen


def share(hits: int, count: int) -> float | None:
    return hits / count if count else None


def wilson_interval(hits: int, count: int) -> tuple[float, float] | None:
    return (_wilson_lower_end(hits, count), 1 - _wilson_lower_end(count - hits, count)) if count else None


def _wilson_lower_end(hits: int, count: int) -> float:
    """Wilson's bound is too high after one to three hits, where Brown, Cai and DasGupta take Poisson's."""
    wilson = (hits + _Z**2 / 2 - _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4)) / (count + _Z**2)
    return min(wilson, _POISSON_LOWER_ENDS.get(hits, math.inf) / count) if hits else 0.0


def paired_interval(only_first: int, only_second: int, count: int) -> tuple[float, float] | None:
    """Returns the interval for the difference of two shares on the same cases."""
    return bounded_interval([1] * only_first + [-1] * only_second + [0] * (count - only_first - only_second), -1, 1)
