"""Which differences in strength the duels support, and the brackets that follow."""

from collections.abc import Sequence

import numpy as np

from appliance.stats.bradley_terry import Matrix, best_log_likelihood, bradley_terry, groups

_Z_95 = 1.96
_CHI_SQUARED_95 = 3.84


def is_separated(wins: Matrix, i: int, j: int) -> bool:
    members = next(group for group in groups(wins) if i in group).tolist()
    if j not in members:
        return _likelihood_ratio(wins, i, j) >= _CHI_SQUARED_95
    fit, i, j = bradley_terry(wins[np.ix_(members, members)]), members.index(i), members.index(j)
    return bool(abs(fit.strengths[i] - fit.strengths[j]) >= _Z_95 * fit.standard_error_of_difference(i, j))


def _likelihood_ratio(wins: Matrix, i: int, j: int) -> float:
    """Against equal strength, under which the two are one model and their own duels are coin flips."""
    merged = wins.copy()
    merged[i] += merged[j]
    merged[:, i] += merged[:, j]
    merged = np.delete(np.delete(merged, j, axis=0), j, axis=1)
    return 2 * (best_log_likelihood(wins) - best_log_likelihood(merged))


def brackets(gaps: Sequence[bool]) -> list[int]:
    """Numbers from 1, given whether each place is separated from the next. Similar neighbours chain."""
    return [1 + sum(gaps[:place]) for place in range(len(gaps) + 1)]
