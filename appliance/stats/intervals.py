"""95% intervals that hold for small samples. SciPy is imported late, since it takes a fifth of a second to load."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from appliance.stats.bradley_terry import Matrix

LEVEL = 0.05
_Z = 1.959964
_POISSON_LOWER_ENDS = {1: 0.051293, 2: 0.355362, 3: 0.817691}  # of the expected count, by the count that was seen
_DRAWS = 1000


def critical_t(counts: Matrix, level: Matrix | float = LEVEL) -> Matrix:
    """Returns Student's t for each sample size at a two-sided level, or NaN for a size of one."""
    from scipy.special import stdtrit

    if np.ndim(level):
        return np.asarray(stdtrit(np.where(counts > 1, counts - 1, np.nan), 1 - level / 2))
    distinct, places = np.unique(counts, return_inverse=True)  # a thousand models have a million pairs
    return np.asarray(stdtrit(np.where(distinct > 1, distinct - 1, np.nan), 1 - level / 2)[places])


def bounded_interval(values: Sequence[float], lowest: float, highest: float) -> tuple[float, float] | None:
    """Returns an interval for the mean that holds even without spread, as for a few grades that are all 100.

    Each end allows for one more value, at that end's limit (Gaffke's bound, with a beta distribution of the same
    mean and variance in place of its simulation). For values at the limits alone, this is Clopper and Pearson's.
    """
    if not values:
        return None
    shares, span = (np.asarray(values, float) - lowest) / (highest - lowest), highest - lowest
    return lowest + span * _lower_end(shares.tolist()), highest - span * _lower_end((1 - shares).tolist())


def unseen_share(count: int) -> float:
    """Returns the upper bound on the share of an outcome that never occurred in `count` cases."""
    return float(1 - (LEVEL / 2) ** (1 / count))


def _lower_end(shares: list[float]) -> float:
    from scipy.special import betaincinv

    padded = np.array([*shares, 0.0])
    mean, variance = padded.mean(), padded.var() / (len(padded) + 1)
    if mean < 1e-9:
        return 0.0
    weight = mean * (1 - mean) / variance - 1
    return float(betaincinv(mean * weight, (1 - mean) * weight, LEVEL / 2))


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


@dataclass(frozen=True)
class Part:
    weight: float
    sums: Matrix  # for each question
    counts: Matrix


def half_width(parts: Sequence[Part], seed: int) -> float | None:
    """Bootstraps questions for half the interval of a weighted sum of means. Returns None without two questions.

    Plain percentiles are too narrow with few questions, so the draws give only each part's spread. That is
    widened for the questions that the part rests on, and taken times Student's t with Welch's degrees.
    """
    parts = [part for part in parts if part.counts.any()]
    if not parts or max(np.count_nonzero(part.counts) for part in parts) < 2:
        return None
    size, total = len(parts[0].sums), sum(part.weight for part in parts)
    draws = np.random.default_rng(seed).multinomial(size, np.full(size, 1 / size), _DRAWS).astype(float)
    deviations, freedoms = [], []
    for part in parts:
        mean, counts, used = part.sums.sum() / part.counts.sum(), draws @ part.counts, np.count_nonzero(part.counts)
        deviation = np.where(counts > 0, draws @ part.sums / counts.clip(1e-9) - mean, 0)
        freedoms.append(max(int(used) - 1, 1))
        deviations.append(deviation * part.weight / total * np.sqrt(used / freedoms[-1]))
    variances = np.var(deviations, axis=1)
    if variances.sum() < 1e-18:
        return 0.0
    freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
    return float(critical_t(np.array([min(freedom + 1, size)]))[0] * np.sum(deviations, axis=0).std())
