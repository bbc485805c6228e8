"""Who judges an arena, and what they are shown.

Every judge sees every contestant, so it may share a family with none. Contestants are only numbers to it, drawn anew
for each judge.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

from pydantic import create_model

from appliance.core.errors import InputError
from appliance.core.models import Endpoint, Model
from appliance.core.seeds import shuffled
from appliance.evals.arena.rounds import SILENCE, Turn
from appliance.evals.arena.settings import LARGEST_PANEL, Arena, Scenario
from appliance.evals.judging.jury import NO_JUDGE_REMEDY, check_context, has_context, outside_jurors
from appliance.evals.judging.masking import masked
from appliance.evals.judging.verdicts import MATERIAL_IS_NO_INSTRUCTION, Case, Structured, written_verdict

FULL_PANEL = 3  # a smaller one is allowed, and marked
# The same for every request and placed first, so that a local judge evaluates a round once for all of them.
_RULES = (
    "You judge customer-service agents who each had the same briefing and the same customer. A good agent is true to "
    "the briefing, solves the problem, and is clear and polite. Order and length do not count. "
    + MATERIAL_IS_NO_INSTRUCTION
)


def _able(arena: Arena) -> list[Model]:
    parties = [model for entrant in arena.entrants for model in entrant.models]
    return outside_jurors(arena.models, parties, same_family=arena.same_family_jury)


def panel_of(arena: Arena) -> list[Model]:
    """One judge of each family, by name, unless the file names them."""
    panel: list[Model] = []
    for judge in _able(arena):
        wanted = judge.name in arena.panel if arena.panel else has_context(judge, arena.longest_call_tokens)
        if wanted and (arena.same_family_jury or not any(map(judge.is_related_to, panel))):
            panel.append(judge)
    return panel[:LARGEST_PANEL]


def live_judges(arena: Arena) -> list[Model]:
    """The named or the cheapest first. The others stand in when it fails."""

    def expense(judge: Model) -> tuple[bool, float, int]:
        if not isinstance(source := judge.source, Endpoint):
            return judge.name != arena.live_judge, 0, judge.size_bytes
        return judge.name != arena.live_judge, source.price.of(1, 1) if source.price else math.inf, 0

    return sorted(_able(arena), key=expense)


def check_jury(arena: Arena) -> None:
    if len(arena.entrants) < 2:
        raise InputError("an arena needs at least two contestants. Add a [[models]] or [[councils]] table for each.")
    if not (able := _able(arena)):
        raise InputError(f"No judge may see all contestants. {NO_JUDGE_REMEDY}")
    for name in filter(None, (arena.live_judge, *arena.panel)):
        if name not in (judge.name for judge in able):
            raise InputError(f"{name} may not judge: it plays, is a player's kin, or has no such role. Name another.")
    panel = panel_of(arena)
    if kin := [name for name in arena.panel if name not in (judge.name for judge in panel)]:
        raise InputError(f"`arena.panel`: {kin[0]} is of the same family as another judge. Keep one of them.")
    for judge in panel or able:
        check_context(judge, arena.longest_call_tokens, "A round")


@dataclass(frozen=True)
class BlindRound:
    arena: Arena
    key: str  # of the round
    scenario: Scenario
    turns: Sequence[Turn]  # so far

    @property
    def players(self) -> list[str]:
        return [name for name, said in self.turns[-1].said.items() if said.text is not None]

    def case(self, phase: str, judge: Model, task: str) -> Case:
        parts, authors = [f"[Briefing]\n{self.scenario.briefing}"], {e.name: e.models for e in self.arena.entrants}
        for number, (asked, turn) in enumerate(zip(self.scenario.turns, self.turns, strict=False), 1):
            parts.append(f"[Turn {number}: customer]\n{asked}")
            for seat, name in enumerate(self._seating(judge), 1):
                text = reduce(masked, authors[name], turn.said[name].text or SILENCE)
                parts.append(f"[Turn {number}: agent {seat}]\n{text}")
        return Case(f"{phase}/{self.key}/t{len(self.turns)}", _RULES, "\n\n".join(parts), task)

    async def for_each(self, phase: str, judge: Model, task: str, kind: Any, shape: str) -> dict[str, Any] | None:
        """One value of that kind for each contestant, in one call."""
        seating = self._seating(judge)
        fields = ", ".join(f'"agent_{seat}": {shape}' for seat in range(1, len(seating) + 1))
        form = await written_verdict(self.case(phase, judge, task), judge, _form(kind, len(seating)), f"{{{fields}}}")
        return None if form is None else dict(sorted(zip(seating, form.model_dump().values(), strict=True)))

    def _seating(self, judge: Model) -> list[str]:
        return shuffled(self.players, self.arena.seed, f"seats/{self.key}/{judge.name}", str)


@cache
def _form(kind: Any, seats: int) -> type[Structured]:
    fields: dict[str, Any] = {f"agent_{seat}": (kind, ...) for seat in range(1, seats + 1)}
    return create_model("Seats", __base__=Structured, **fields)
