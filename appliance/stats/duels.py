"""Duels as arrays, and what an analysis of them yields."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from appliance.stats.bradley_terry import Matrix

FEWEST_QUESTIONS = 6  # for a gap to be called secure

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Duels:
    size: int  # the number of models
    a: Indices
    b: Indices
    share: Matrix  # of a: 1, 0, or 0.5 for a tie
    question: Indices | None = None  # None: the duels are independent

    def wins(self, *, ties: bool) -> Matrix:
        """With `ties`, a tie counts as half a win for each side."""
        weight = 1.0 if ties else self.share != 0.5
        cells = self.a * self.size + self.b
        won = np.bincount(cells, self.share * weight, self.size**2).reshape(self.size, -1)
        lost = np.bincount(cells, (1 - self.share) * weight, self.size**2).reshape(self.size, -1)
        return (won + lost.T).astype(float)

    def among(self, members: Indices) -> "Duels":
        """Returns the duels between `members`, who are renumbered by their place in it."""
        place = np.full(self.size, -1)
        place[members] = np.arange(len(members))
        kept = (place[self.a] >= 0) & (place[self.b] >= 0)
        question = None if self.question is None else self.question[kept]
        return Duels(len(members), place[self.a[kept]], place[self.b[kept]], self.share[kept], question)


@dataclass(frozen=True)
class Standing:
    """Matrices hold a value for each pair: the row against the column."""

    strengths: Matrix
    standard_errors: Matrix
    critical: Matrix  # for each model, the standard errors that make half a 95% interval; NaN where there is none
    differences: Matrix
    difference_errors: Matrix
    separated: NDArray[np.bool_]
    linked: NDArray[np.bool_]  # by some chain of duels; otherwise their difference means nothing
    needed: Matrix  # questions that would decide an open pair; NaN where none can be named

    def brackets(self, order: Sequence[int]) -> list[int]:
        """Numbers the brackets from 1. Neighbours that are not separated share one, even if its ends are."""
        gaps = self.separated[order[:-1], order[1:]]
        return [1, *(1 + np.cumsum(gaps)).tolist()][: len(order)]
