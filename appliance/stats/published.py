"""Method 1.0's statistics, as published: ties are left out, and every duel counts as independent."""

import math

import numpy as np

from appliance.stats.bradley_terry import (
    Matrix,
    best_log_likelihood,
    bradley_terry,
    difference_errors,
    finite_fit,
    groups,
    reach,
    standard_errors,
)
from appliance.stats.duels import Duels, Standing

_Z_95 = 1.96
_CHI_SQUARED_95 = 3.84


def standing_as_published(duels: Duels) -> Standing:
    wins, met = duels.wins(ties=False), duels.wins(ties=True)
    overall, reaches = finite_fit(wins), reach(wins)
    differences, errors = overall.differences, difference_errors(overall.covariance)
    for members in groups(wins):
        within = np.ix_(members, members)
        fit = bradley_terry(wins[within])
        differences[within], errors[within] = fit.differences, difference_errors(fit.covariance)
    separated = reaches & reaches.T & (np.abs(differences) >= _Z_95 * errors) & (errors > 0)
    best = best_log_likelihood(wins)
    for i, j in zip(*np.nonzero(reaches & ~reaches.T), strict=True):
        # Their own duels alone often settle it, which saves a fit.
        surely = 2 * math.log(2) * wins[i, j] >= _CHI_SQUARED_95
        separated[i, j] = separated[j, i] = surely or 2 * (best - _best_if_equal(wins, i, j)) >= _CHI_SQUARED_95
    return Standing(
        strengths=overall.strengths,
        standard_errors=standard_errors(overall.covariance),
        critical=np.full(duels.size, _Z_95),
        differences=differences,
        difference_errors=errors,
        separated=separated,
        linked=reach(met + met.T),
        needed=np.full(wins.shape, np.nan),
    )


def _best_if_equal(wins: Matrix, i: int, j: int) -> float:
    """Returns the best log-likelihood if i and j are equally strong, which makes their own duels coin flips."""
    merged = wins.copy()
    merged[i] += merged[j]
    merged[:, i] += merged[:, j]
    return best_log_likelihood(np.delete(np.delete(merged, j, axis=0), j, axis=1))
