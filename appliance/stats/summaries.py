"""Summaries in which a value that was not measured is left out, and never counts as zero."""

from collections.abc import Iterable
from statistics import fmean

import numpy as np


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
