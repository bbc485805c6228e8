"""From named duels to a ranking's rows. Battles and `appliance rank` both end here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from appliance.stats.duels import Duels, Standing
from appliance.stats.published import standing_as_published


@dataclass(frozen=True)
class Strength:
    model: str
    strength: float | None  # None for a model without a judged duel
    se: float | None
    strength_interval: tuple[float, float] | None
    group: int | None  # its bracket


@dataclass(frozen=True)
class Pair:
    """`a` stands above `b` in the ranking, and the difference is a's strength less b's."""

    a: str
    b: str
    difference: float
    se: float
    separated: bool
    linked: bool
    questions_needed: int | None


def standing_of(duels: Duels, *, clustered: bool) -> Standing:
    if not clustered:
        return standing_as_published(duels)
    from appliance.stats.clustered import clustered_standing  # scipy takes a fifth of a second to load

    return clustered_standing(duels)


def strengths_in(standing: Standing, names: Sequence[str], order: Sequence[int]) -> list[Strength]:
    rows = []
    for i, group in zip(order, standing.brackets(order), strict=True):
        strength, se = float(standing.strengths[i]), float(standing.standard_errors[i])
        half = float(standing.critical[i]) * se
        rows.append(
            Strength(names[i], strength, se, None if math.isnan(half) else (strength - half, strength + half), group)
        )
    return rows


def pairs_in(standing: Standing, names: Sequence[str], order: Sequence[int]) -> list[Pair]:
    matrices = (standing.differences, standing.difference_errors, standing.separated, standing.linked, standing.needed)
    differences, errors, separated, linked, needed = (matrix.tolist() for matrix in matrices)
    return [
        Pair(
            *(names[i], names[j], differences[i][j], errors[i][j], separated[i][j], linked[i][j]),
            questions_needed=None if math.isnan(needed[i][j]) else int(needed[i][j]),
        )
        for i, j in combinations(order, 2)
    ]
