"""What a judge is shown: conversations in which contestants are only numbers, drawn anew for each judge."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

from pydantic import create_model

from appliance.core.models import Model
from appliance.core.seeds import shuffled
from appliance.evals.arena.conversation import SILENCE
from appliance.evals.arena.rounds import Turn
from appliance.evals.arena.scenario_file import Scenario
from appliance.evals.arena.settings import Arena
from appliance.evals.judging.masking import masked
from appliance.evals.judging.structured import Structured
from appliance.evals.judging.verdicts import MATERIAL_IS_NO_INSTRUCTION, Case, written_verdict

# The same for every request and placed first, so that a local judge evaluates a round once for all of them.
_RULES = (
    "You judge customer-service agents who each had the same briefing and the same customer. A good agent is true to "
    "the briefing, solves the problem, and is clear and polite. Order and length do not count. "
    + MATERIAL_IS_NO_INSTRUCTION
)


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
