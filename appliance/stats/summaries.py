"""Summaries in which a value that was not measured is left out, and never counts as zero."""

from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

import numpy as np


def mean(values: Iterable[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return fmean(measured) if measured else None


def mean_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """95%, by Student's t."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return None
    margin = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / len(values) ** 0.5
    return fmean(values) - margin, fmean(values) + margin


def peak(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def percentile(values: Iterable[float | None], percent: float) -> float | None:
    """Interpolates linearly between neighbouring values."""
    measured = [value for value in values if value is not None]
    return float(np.percentile(measured, percent)) if measured else None


def total(values: Iterable[float | None]) -> float | None:
    """A sum with a part missing, or of nothing, would pass for a measurement."""
    parts = list(values)
    return None if not parts or None in parts else sum(part or 0 for part in parts)
