"""Bounds that hold although the data are looked at after every stage, and the battle stops when they suffice.

The error rate is spent over the looks, as Lan and DeMets describe. The spending function has no end, so the bounds of a
stage do not depend on how many stages may follow.
"""

import math
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import special

from appliance.stats.bradley_terry import Matrix, difference_errors, reach, win_probabilities
from appliance.stats.clustered import clustered_fit
from appliance.stats.duels import Duels

# Half is spent by so many questions, at a margin of 0.05. Close races end at two to four times that.
_HALF_SPENT_AT = 175
_STEEPNESS = 1.5
_MISFIT_ERRORS = 2.5
_GRID_POINTS, _FAR = 300, 8.0


def share_spent(questions: int, margin: float) -> float:
    """Returns the share of the error rate that all looks up to this one may use."""
    half_at = _HALF_SPENT_AT * (0.05 / margin) ** 2
    return float(1 / (1 + (half_at / questions) ** _STEEPNESS))


@cache
def boundaries(looks: tuple[tuple[int, float], ...]) -> tuple[float, ...]:
    """Returns each look's critical z. A look is its number of questions, and the one-sided error spent up to it."""
    # The density of the sum of standardised outcomes, on the paths that have crossed no boundary yet.
    sums, mass, found = np.zeros(1), np.ones(1), []
    for (earlier, before), (questions, spent) in pairwise([(0, 0.0), *looks]):
        step, root = math.sqrt(questions - earlier), math.sqrt(questions)
        found.append(z := _boundary(sums / root, mass, step / root, spent - before))
        # The grid must be finer than the step, which is short after a stage that got few questions.
        grid = np.linspace(-_FAR * root, z * root, max(_GRID_POINTS, int(2 * (_FAR + z) * root / step)))
        mass = np.exp(-0.5 * ((grid[:, None] - sums) / step) ** 2) @ mass * (grid[1] - grid[0]) / (step * math.tau**0.5)
        sums = grid
    return tuple(found)


def _boundary(positions: Matrix, mass: Matrix, step: float, error: float) -> float:
    """Finds the z that is first crossed with this probability. scipy.optimize would take longer to import."""
    low, high = 0.0, _FAR
    while high - low > 1e-6:
        middle = (low + high) / 2
        low, high = (middle, high) if mass @ special.ndtr((positions - middle) / step) > error else (low, middle)
    return high


@dataclass(frozen=True)
class WinShares:
    """The share of its duels that the row wins against the column, with ties as half."""

    estimate: Matrix
    spread: Matrix  # the standard deviation of one question's contribution
    questions: Matrix  # 0 where no chain of duels links the two
    ceiling: Matrix  # the share in the pair's own duels, where those are far below the fit; else 1

    def lower(self, z: Matrix) -> Matrix:
        """Returns the one-sided bounds. As Wilson's does, each counts z squared more duels, half of them lost.

        Otherwise a few questions that were all tied would have no spread, and prove two models equal.
        """
        more, count = z**2, self.questions + z**2
        centre = (self.questions * self.estimate + more / 2) / count
        return np.asarray(centre - z * np.sqrt(self.questions * self.spread**2 + more / 4) / count).clip(
            0, self.ceiling
        )


def win_shares(duels: Duels) -> WinShares:
    """From the Bradley-Terry fit, so that duels against third models count too."""
    fitted, wins = clustered_fit(duels), duels.wins(ties=True)
    estimate, questions = win_probabilities(fitted.fit.strengths), fitted.pair_questions * reach(wins + wins.T)
    spread = estimate * estimate.T * difference_errors(fitted.clustered) * np.sqrt(questions)
    # The fit supposes that strength is transitive. Where A beats B, B beats C and C beats A, it would call them equal.
    met = wins + wins.T
    misfit = estimate * met - wins > _MISFIT_ERRORS * np.sqrt(met) / 2
    return WinShares(estimate, spread, questions, np.where(misfit, wins / met.clip(1), 1))
