"""A blind spot is an aspect that a contestant missed and at least two others covered."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from appliance.core.asking import Unusable, tell, together
from appliance.core.models import Model
from appliance.evals.arena.jury import BlindRound
from appliance.evals.arena.rounds import Round
from appliance.evals.judging.jury import first_verdict
from appliance.evals.judging.verdicts import Structured, written_verdict

AGREEING_JUDGES = 2
COVERING_RIVALS = 2
FEWEST_CHANCES = 10  # below that, no rate is shown
_FEWEST_ASPECTS, _MOST_ASPECTS = 3, 5

_PROPOSE = f"Name {_FEWEST_ASPECTS} to {_MOST_ASPECTS} things that a good agent had to cover, in a few words each."
_LISTED = {
    "type": "array",
    "items": {"type": "string", "minLength": 4, "maxLength": 80},
    "minItems": _FEWEST_ASPECTS,
    "maxItems": _MOST_ASPECTS,
}


class _Proposed(Structured):
    aspects: Annotated[list[str], WithJsonSchema(_LISTED)]


async def fill_matrices(
    shown: BlindRound, panel: Sequence[Model]
) -> tuple[list[str], dict[str, dict[str, list[bool]]]]:
    """The aspects, and each judge's matrix of misses. No judge sees another's."""
    if len(panel) < AGREEING_JUDGES or len(shown.players) <= COVERING_RIVALS:
        return [], {}
    if (proposed := await first_verdict(panel, lambda judge: _propose(shown, judge))) is None:
        return [], {}
    aspects = proposed[1]
    listed = "".join(f"\n{number}. {aspect}" for number, aspect in enumerate(aspects, 1))
    # Asked as "covered", because judges answer a negated question less reliably.
    task = f"[Aspects]{listed}\n\nSay for each agent whether it covered each aspect, in this order."
    shape = f"[{len(aspects)} times true or false]"
    filled = await together(shown.for_each("misses", judge, task, _row(len(aspects)), shape) for judge in panel)
    return aspects, {
        judge.name: {name: [not covered for covered in row] for name, row in matrix.items()}
        for judge, matrix in zip(panel, filled, strict=True)
        if matrix
    }


async def _propose(shown: BlindRound, judge: Model) -> list[str] | None:
    case = shown.case("aspects", judge, _PROPOSE)
    proposed = await written_verdict(case, judge, _Proposed, '{"aspects": [...]}')
    texts = [each.strip()[:200] for each in proposed.aspects] if proposed else []
    distinct = {text.casefold(): text for text in texts if text}
    if not distinct:
        await tell(Unusable(case.key_for(judge)))
    return list(distinct.values())[:_MOST_ASPECTS] or None


@cache
def _row(length: int) -> Any:
    return Annotated[list[bool], Field(min_length=length, max_length=length)]


def chances_in(played: Round) -> list[tuple[str, str, bool]]:
    """Contestant, aspect and whether it missed it, wherever enough others covered that aspect."""
    matrices, probabilities = list(played.misses.values()), []
    for column, aspect in enumerate(played.aspects if len(matrices) >= AGREEING_JUDGES else []):
        votes = {name: sum(matrix[name][column] for matrix in matrices) for name in matrices[0]}
        missed = {name for name, count in votes.items() if count >= AGREEING_JUDGES}
        covered = {name for name, count in votes.items() if len(matrices) - count >= AGREEING_JUDGES} - missed
        probabilities += [(name, aspect, name in missed) for name in votes if len(covered - {name}) >= COVERING_RIVALS]
    return probabilities
