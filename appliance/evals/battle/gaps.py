"""Says in words what the duels show. Scores play no part in it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from appliance.evals.battle.settings import Version
from appliance.stats.ranking import Pair, Strength

_MOST_NAMED = 12
_HOPELESS = 10_000  # questions


def winner_of(strengths: Sequence[Strength], pairs: Sequence[Pair]) -> str | None:
    """The first place, if it was clearly stronger than every other."""
    own = [pair for pair in pairs if pair.a == strengths[0].model]
    clear = len(own) == len(strengths) - 1 and all(pair.separated and pair.difference > 0 for pair in own)
    return strengths[0].model if clear else None


def gap_sentences(strengths: Sequence[Strength], pairs: Sequence[Pair], version: Version, unit: str) -> Iterator[str]:
    """`unit` is what more evidence comes in: questions, or duels."""
    if not pairs:
        yield "No duel got a verdict, so nobody is ranked."
        return
    yield from unranked_sentences(strengths)
    if winner := winner_of(strengths, pairs):
        yield f"{winner} wins: it was clearly stronger than every other in the duels."
    if not any(pair.separated for pair in pairs):
        yield "No measurable difference in the duels: the order may be chance."
    judged = [row for row in strengths if row.strength is not None]
    if unlinked := next((pair for pair in pairs if not pair.linked), None):
        yield f"{unlinked.a} and {unlinked.b} never met, not even through others, so their order is chance."
    else:
        yield from bracket_sentences(strengths)
    neighbours = {(upper.model, lower.model) for upper, lower in pairwise(judged)}
    yield from clear_gaps([p for p in pairs if p.separated and (version.clustered or (p.a, p.b) in neighbours)], winner)
    undecided = [pair for pair in pairs if (pair.a, pair.b) in neighbours and pair.linked and not pair.separated]
    for pair in undecided[:3] if version.clustered else []:
        if pair.questions_needed and pair.questions_needed <= _HOPELESS:
            yield f"If their gap holds, about {pair.questions_needed:,} {unit} would decide {pair.a} against {pair.b}."
        else:
            yield f"{pair.a} and {pair.b} are too close for more {unit} to be likely to decide."


def unranked_sentences(strengths: Sequence[Strength]) -> Iterator[str]:
    return (f"{row.model} is unranked: it has no judged duel." for row in strengths if row.strength is None)


def bracket_sentences(strengths: Sequence[Strength]) -> Iterator[str]:
    for _, members in groupby(strengths, lambda row: row.group):
        if len(names := [row.model for row in members if row.strength is not None]) > 1:
            yield f"Similarly strong, each to its neighbour: {_listed(names)}."


def clear_gaps(separated: Sequence[Pair], winner: str | None) -> Iterator[str]:
    """Names every clear gap, since a long bracket can hide one between its ends."""
    beaten = defaultdict(list)
    for pair in separated:
        if pair.difference < 0:
            yield f"{pair.b} was clearly stronger than {pair.a} in the duels, although it is placed lower."
        elif pair.a != winner:
            beaten[pair.a].append(pair.b)
    yield from (f"{model} was clearly stronger than {_listed(others)}." for model, others in beaten.items())


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more (--json has every pair)" if more > 0 else "")
