"""TrueSkill (Herbrich, Minka and Graepel, 2006) for players without teams, by expectation propagation."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

MU, SIGMA, BETA, TAU, DRAW_PROBABILITY = 25.0, 25 / 3, 25 / 6, 25 / 300, 0.10

_DRAW_MARGIN = NormalDist().inv_cdf((1 + DRAW_PROBABILITY) / 2) * math.sqrt(2) * BETA
_MOST_SWEEPS, _SETTLED = 20, 1e-5
_FARTHEST = 30.0  # standard deviations; the tails underflow soon after
_ROOT_TWO, _ROOT_TAU = math.sqrt(2), math.sqrt(math.tau)


class Rating(NamedTuple):
    mu: float = MU
    sigma: float = SIGMA


def rate(ratings: Sequence[Rating], places: Sequence[int]) -> list[Rating]:
    """Returns the ratings after one game. A lower place is better, and equal places are a draw.

    TrueSkill compares neighbours only, so the order among tied players would matter. They are therefore
    ordered by rating, and those that are equal in that too share one result.
    """
    order = sorted(range(len(ratings)), key=lambda player: (places[player], -ratings[player].mu, ratings[player].sigma))
    equals = defaultdict(list)
    for player, after in zip(order, _chain([ratings[p] for p in order], [places[p] for p in order]), strict=True):
        equals[places[player], ratings[player]].append(after)
    shared = {key: Rating(*map(fmean, zip(*each, strict=True))) for key, each in equals.items()}
    return [shared[key] for key in zip(places, ratings, strict=True)]


def _chain(ratings: list[Rating], places: list[int]) -> list[Rating]:
    """Passes messages between neighbours. Gaussians are held as precision and precision times mean, which add."""
    variances = [rating.sigma**2 + TAU**2 for rating in ratings]
    prior = [1 / (variance + BETA**2) for variance in variances]  # of each performance
    precision, weighted = prior.copy(), [each * rating.mu for each, rating in zip(prior, ratings, strict=True)]
    messages = [(0.0, 0.0, 0.0, 0.0)] * (len(ratings) - 1)
    links = [*range(len(messages)), *range(len(messages) - 2, 0, -1)]
    for _ in range(_MOST_SWEEPS if len(messages) > 1 else 1):
        moved = 0.0
        for a in links:
            b, sent = a + 1, messages[a]
            var_a, var_b = 1 / (precision[a] - sent[0]), 1 / (precision[b] - sent[2])
            mean_a, mean_b = (weighted[a] - sent[1]) * var_a, (weighted[b] - sent[3]) * var_b
            spread = math.sqrt(var_a + var_b)
            v, w = _truncated((mean_a - mean_b) / spread, _DRAW_MARGIN / spread, draw=places[a] == places[b])
            before = weighted[a]
            precision[a] = 1 / (var_a - w * (var_a / spread) ** 2)
            precision[b] = 1 / (var_b - w * (var_b / spread) ** 2)
            weighted[a] = precision[a] * (mean_a + v * var_a / spread)
            weighted[b] = precision[b] * (mean_b - v * var_b / spread)
            messages[a] = (
                *(precision[a] - 1 / var_a, weighted[a] - mean_a / var_a),
                *(precision[b] - 1 / var_b, weighted[b] - mean_b / var_b),
            )
            moved = max(moved, abs(weighted[a] - before))
        if moved < _SETTLED:
            break
    after = []
    for player, (rating, variance) in enumerate(zip(ratings, variances, strict=True)):
        share = variance * prior[player]  # of a performance's variance, that is due to skill
        mu = rating.mu + share * (weighted[player] / precision[player] - rating.mu)
        after.append(Rating(mu, math.sqrt(variance - share**2 * (1 / prior[player] - 1 / precision[player]))))
    return after


def _truncated(lead: float, margin: float, *, draw: bool) -> tuple[float, float]:
    """Returns the paper's v and w: how the outcome shifts the difference's mean, and shrinks its variance."""
    if draw and lead > 0:
        v, w = _truncated(-lead, margin, draw=True)
        return -v, w
    low = -margin - lead if draw else margin - lead
    if low > _FARTHEST:
        return low, 1 - 1 / low**2
    high = margin - lead if draw else _FARTHEST * 2
    mass = (math.erfc(low / _ROOT_TWO) - math.erfc(high / _ROOT_TWO)) / 2
    at_low, at_high = math.exp(-low * low / 2) / _ROOT_TAU, math.exp(-high * high / 2) / _ROOT_TAU
    v = (at_low - at_high) / mass
    return v, v * v + (high * at_high - low * at_low) / mass
