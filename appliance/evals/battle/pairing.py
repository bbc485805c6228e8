"""Pairs a field: as a Swiss round, a round robin or a ring."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

Pair = tuple[str, str]

_MOST_STEPS = 20_000  # of one search; only fields that are nearly exhausted come close


def swiss_rounds(size: int, extra: int) -> int:
    return math.ceil(math.log2(size)) + extra


def round_robin(field: Sequence[str]) -> list[list[Pair]]:
    """Every pair once, by the circle method."""
    seats: list[str | None] = [*field, *[None] * (len(field) % 2)]
    rounds = []
    for _ in range(len(seats) - 1):
        facing = [(seats[seat], seats[-1 - seat]) for seat in range(len(seats) // 2)]
        rounds.append([(a, b) for a, b in facing if a is not None and b is not None])
        seats.insert(1, seats.pop())
    return rounds


def ring(field: Sequence[str]) -> list[Pair]:
    """Pairs each with its two neighbours. With both orders, every answer then sits twice in each seat."""
    return sorted({(min(pair), max(pair)) for pair in pairwise([*field, field[0]])})


def pair_round(
    standing: Sequence[str], met: Collection[frozenset[str]], byes: Sequence[str], *, rematches: bool
) -> list[Pair]:
    """Like with like, the better record first in each pair, with as few rematches as possible.

    In an odd field, the first of `byes` that allows such a pairing sits out. Without `rematches`, the
    result is empty when none can be avoided.
    """
    fields = [[name for name in standing if name != bye] for bye in byes] if len(standing) % 2 else [standing]
    for allowed in range(len(standing) // 2 + 1 if rematches else 1):
        for field in fields:
            if (pairs := _search(list(field), met, allowed, iter(range(_MOST_STEPS)))) is not None:
                return pairs
    return []


def _search(field: list[str], met: Collection[frozenset[str]], allowed: int, steps: Iterator[int]) -> list[Pair] | None:
    if not field:
        return []
    leader, *others = field
    for rival in others:
        left = allowed - (frozenset((leader, rival)) in met)
        if left >= 0 and next(steps, None) is not None:
            rest = _search([other for other in others if other != rival], met, left, steps)
            if rest is not None:
                return [(leader, rival), *rest]
    return None
