"""An interval for a weighted sum of means, by drawing questions again."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from appliance.stats.bradley_terry import Matrix
from appliance.stats.student import critical_t

_DRAWS = 1000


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
