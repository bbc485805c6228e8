"""95% intervals by Student's t."""

from collections.abc import Sequence
from statistics import fmean, stdev

import numpy as np

from appliance.stats.bradley_terry import Matrix

LEVEL = 0.05


def critical_t(counts: Matrix) -> Matrix:
    """NaN for a count of one, from which no spread can be told."""
    from scipy.special import stdtrit  # it takes a fifth of a second to load, and many commands never get here

    distinct, places = np.unique(counts, return_inverse=True)
    return np.asarray(stdtrit(np.where(distinct > 1, distinct - 1, np.nan), 1 - LEVEL / 2)[places])


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    if len(values) < 2:
        return None
    margin = float(critical_t(np.array([len(values)]))[0]) * stdev(values) / len(values) ** 0.5
    return fmean(values) - margin, fmean(values) + margin
