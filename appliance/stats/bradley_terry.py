"""Bradley-Terry strengths from a table of wins, where `wins[i, j]` counts how often i beat j."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

_TOLERANCE = 1e-10
_MOST_ITERATIONS = 200
_LONGEST_STEP = 2.0  # far from the optimum a full Newton step overshoots
_PRIOR_GAMES = 0.5


@dataclass(frozen=True)
class Fit:
    strengths: Matrix  # natural-log units, summing to zero
    covariance: Matrix  # from the Fisher information

    @property
    def differences(self) -> Matrix:
        return self.strengths[:, None] - self.strengths[None, :]


def standard_errors(covariance: Matrix) -> Matrix:
    return np.asarray(np.sqrt(np.diag(covariance).clip(0)))


def difference_errors(covariance: Matrix) -> Matrix:
    variances = np.diag(covariance)
    return np.asarray(np.sqrt((variances[:, None] + variances[None, :] - 2 * covariance).clip(0)))


def win_probabilities(strengths: Matrix) -> Matrix:
    return 0.5 + 0.5 * np.tanh((strengths[:, None] - strengths[None, :]) / 2)


def bradley_terry(wins: Matrix) -> Fit:
    """Returns the maximum-likelihood fit, which exists only where `groups(wins)` is a single group."""
    games, size = wins + wins.T, len(wins)
    strengths = np.zeros(size)
    for _ in range(_MOST_ITERATIONS):
        expected = win_probabilities(strengths)
        weights = games * expected * expected.T
        # Adding a constant pins the sum of the strengths, which the duels leave open.
        covariance = np.linalg.inv(np.diag(weights.sum(axis=1)) - weights + 1 / size) - 1 / size
        step = covariance @ (wins - games * expected).sum(axis=1)
        if (length := np.abs(step).max()) < _TOLERANCE:
            break
        strengths += step * min(1, _LONGEST_STEP / length)
    assert length < 1e-6, "the fit did not converge"
    return Fit(strengths - strengths.mean(), covariance)


def reach(wins: Matrix) -> NDArray[np.bool_]:
    """Tells whether the row beat the column through some chain of wins."""
    reaches = (wins > 0) | np.eye(len(wins), dtype=bool)
    while not np.array_equal(further := reaches.astype(np.float32) @ reaches.astype(np.float32) > 0, reaches):
        reaches = further
    return reaches


def groups(wins: Matrix) -> list[NDArray[np.intp]]:
    """Returns the strongly connected components. Between two of them, all duels went one way."""
    reaches = reach(wins)
    leaders = (reaches & reaches.T).argmax(axis=1)
    return [np.flatnonzero(leaders == leader) for leader in np.unique(leaders)]


def finite_fit(wins: Matrix) -> Fit:
    """Fits any table. Where no finite estimate exists, each model gets half a tie, spread over the others."""
    if len(groups(wins)) == 1:
        return bradley_terry(wins)
    return bradley_terry(wins + (1 - np.eye(len(wins))) * _PRIOR_GAMES / (2 * (len(wins) - 1)))


def best_log_likelihood(wins: Matrix) -> float:
    """Returns the supremum. Duels between groups are explained perfectly in the limit, and add nothing."""
    total = 0.0
    for members in groups(wins):
        within = wins[np.ix_(members, members)]
        expected = win_probabilities(bradley_terry(within).strengths)
        total += float((within * np.log(np.where(within > 0, expected, 1))).sum())
    return total
