"""Method 2.0's statistics. Ties count half. Errors are clustered by question, whose duels share answers."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from appliance.stats.bradley_terry import (
    Fit,
    Matrix,
    difference_errors,
    finite_fit,
    groups,
    reach,
    standard_errors,
    win_probabilities,
)
from appliance.stats.duels import FEWEST_QUESTIONS, Duels, Indices, Standing
from appliance.stats.intervals import LEVEL, critical_t

_Z_POWER = 0.8416  # an 80% chance of deciding a pair, if its gap is as measured
_VANISHING = 1e-6


@dataclass(frozen=True)
class ClusteredFit:
    fit: Fit
    clustered: Matrix  # the covariance
    questions: Matrix  # on which each model duelled

    @property
    def pair_questions(self) -> Matrix:
        return np.minimum.outer(self.questions, self.questions)


def clustered_standing(duels: Duels, level: Matrix | float = LEVEL) -> Standing:
    """`level` is that of each pair's two-sided test. Its diagonal is for the intervals of the strengths."""
    wins, overall = duels.wins(ties=True), clustered_fit(duels)
    reaches, parts = reach(wins), groups(wins)
    # Until a pair's own group gives a proper estimate, the larger of the two errors is used.
    differences = overall.fit.differences
    errors = np.maximum(difference_errors(overall.fit.covariance), difference_errors(overall.clustered))
    questions, testable = overall.pair_questions, np.zeros(wins.shape, bool)
    for members in (part for part in parts if len(part) > 1):
        estimate, within = overall if len(parts) == 1 else clustered_fit(duels.among(members)), np.ix_(members, members)
        spread = difference_errors(estimate.clustered)
        testable[within] = (spread > _VANISHING) & (estimate.pair_questions > 1)
        differences[within], questions[within] = estimate.fit.differences, estimate.pair_questions
        errors[within] = np.where(testable[within], spread, errors[within])
    critical = critical_t(questions, level)
    separated = testable & (np.abs(differences) > critical * errors)
    with np.errstate(divide="ignore", invalid="ignore"):
        # With many questions t falls to about 2.
        needed = np.where(
            np.abs(differences) > _VANISHING, questions * ((2 + _Z_POWER) * errors / differences) ** 2, np.nan
        )

    degenerate = ~testable & reaches & (~reaches.T | (differences > _VANISHING))
    if degenerate.any():
        ahead, behind = _questions_ahead(duels, degenerate)
        clear = degenerate & (ahead > behind) & (2 * special.bdtr(behind, ahead + behind, 0.5) <= level)
        # Separation is transitive between groups with one-sided results.
        above = clear | (separated & (differences > 0) & (questions >= FEWEST_QUESTIONS))
        clear = degenerate & reach(above.astype(float))
        separated |= clear | clear.T
        at_this_rate = np.where(
            degenerate & (ahead > 0) & (behind == 0), questions * FEWEST_QUESTIONS / ahead.clip(1), np.nan
        )
        needed = np.fmin(needed, np.fmin(at_this_rate, at_this_rate.T))
    separated &= questions >= FEWEST_QUESTIONS

    spread, fisher = standard_errors(overall.clustered), standard_errors(overall.fit.covariance)
    linked = reach(wins + wins.T)
    return Standing(
        strengths=overall.fit.strengths,
        standard_errors=np.where((spread > _VANISHING) & (len(parts) == 1), spread, np.maximum(spread, fisher)),
        critical=critical_t(overall.questions, np.diag(level) if np.ndim(level) else level),
        differences=differences,
        difference_errors=errors,
        separated=separated,
        linked=linked,
        needed=np.where(
            separated | ~linked, np.nan, np.maximum(np.ceil(needed), np.maximum(questions + 1, FEWEST_QUESTIONS))
        ),
    )


def clustered_fit(duels: Duels) -> ClusteredFit:
    wins = duels.wins(ties=True)
    fit = finite_fit(wins)
    if duels.question is None:
        return ClusteredFit(fit, fit.covariance, (wins + wins.T).sum(axis=1))
    residuals = duels.share - win_probabilities(fit.strengths)[duels.a, duels.b]
    scores, present = _by_question(duels, residuals, -residuals), _by_question(duels, 1.0, 1.0)
    count = int((np.diff(present.indptr) > 0).sum())
    sandwich = fit.covariance @ (scores.T @ scores).toarray() @ fit.covariance * count / max(count - 1, 1)
    questions = np.bincount(present.indices, minlength=duels.size).astype(float)
    return ClusteredFit(fit, sandwich * (count > 1), questions)


def _by_question(duels: Duels, for_a: Matrix | float, for_b: Matrix | float) -> "sparse.csr_array[np.float64]":
    assert duels.question is not None
    amounts = np.concatenate([np.broadcast_to(for_a, len(duels.a)), np.broadcast_to(for_b, len(duels.b))])
    places = (np.tile(duels.question, 2), np.concatenate([duels.a, duels.b]))
    return sparse.csr_array((amounts.astype(np.float64), places), shape=(int(duels.question.max()) + 1, duels.size))


def _questions_ahead(duels: Duels, pairs: NDArray[np.bool_]) -> tuple[Indices, Indices]:
    """Counts, for a sign test, the questions on which the row did better than the column, and worse.

    Their own duels decide a question; where they did not meet on it, their shares of points do.
    """
    decisive = duels.wins(ties=False).astype(np.intp)
    if duels.question is None:
        return decisive, decisive.T
    ahead, behind = np.zeros_like(decisive), np.zeros_like(decisive)
    games = _by_question(duels, 1.0, 1.0).tocsc()
    leads = _by_question(duels, duels.share - 0.5, 0.5 - duels.share).tocsc()
    form = [(games.indices[s:e], leads.data[s:e] / games.data[s:e]) for s, e in pairwise(games.indptr)]
    meeting = np.minimum(duels.a, duels.b) * duels.size + np.maximum(duels.a, duels.b)
    by_meeting = np.argsort(meeting, kind="stable")
    ordered = meeting[by_meeting]
    for i, j in zip(*np.nonzero(pairs), strict=True):
        common, of_i, of_j = np.intersect1d(form[i][0], form[j][0], assume_unique=True, return_indices=True)
        code = min(i, j) * duels.size + max(i, j)
        own = by_meeting[slice(*np.searchsorted(ordered, [code, code + 1]))]
        place = np.searchsorted(common, duels.question[own])
        direct = np.bincount(place, np.where(duels.a[own] == i, 1, -1) * (duels.share[own] - 0.5), len(common))
        lead = np.where(np.bincount(place, minlength=len(common)) > 0, direct, form[i][1][of_i] - form[j][1][of_j])
        ahead[i, j], behind[i, j] = (lead > _VANISHING).sum(), (lead < -_VANISHING).sum()
    return ahead, behind
