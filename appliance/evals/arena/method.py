"""Plays one round for each scenario. A council answers with its chair's synthesis of its members' drafts.

No contestant waits for a rival or for the live judge, so a loaded model can play all its turns in one load.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from appliance.core.asking import Later, ask, begin, for_each, tell, together
from appliance.core.calls import Message, Prompt
from appliance.core.models import Model
from appliance.evals.arena.blind_spots import fill_matrices
from appliance.evals.arena.jury import BlindRound, live_judges, panel_of
from appliance.evals.arena.rounds import SILENCE, Round, Scores, Turn, TurnScored, Utterance
from appliance.evals.arena.settings import Arena, Scenario
from appliance.evals.common.councils import Contestant
from appliance.evals.judging.jury import first_verdict
from appliance.evals.judging.masking import masked
from appliance.evals.judging.verdicts import ZeroToHundred, ZeroToTen

_LIVE = "Score each agent's reply in the last turn alone, from 0 to 10."
_FINAL = "Score each agent's whole conversation from 0 to 100. Give the best agent the highest score."
_ROLE = "You are a customer-service agent. Reply to the customer directly. Keep to this briefing, and invent no facts."
_SYNTHESIS = (
    "[Not from the customer] Colleagues drafted the replies below. Write the one reply that the customer gets: keep "
    "what is right in them, and drop what is wrong. Do not mention the drafts."
)


async def play_arena(arena: Arena) -> list[Round]:
    matches = [_Match(arena, f"s{n}", scenario) for n, scenario in enumerate(arena.scenarios, 1)]
    return await for_each(matches, _Match.play, rehearsed=32, kind=lambda match: len(match.scenario.turns))


@dataclass(frozen=True)
class _Match:
    arena: Arena
    key: str
    scenario: Scenario

    async def play(self) -> Round:
        sides: dict[str, list[Later[Utterance]]] = {}
        for seat, entrant in enumerate(self.arena.entrants, 1):
            side = sides[entrant.name] = []
            for turn in range(1, len(self.scenario.turns) + 1):
                side.append(await begin(take_turn(f"{self.key}/t{turn}/c{seat}", self.scenario, entrant, side.copy())))
        turns, races = [], []
        for number in range(len(self.scenario.turns)):
            turns.append(Turn({name: await side[number].result() for name, side in sides.items()}))
            races.append(await begin(self._score_live(turns.copy())))

        shown = self._shown(turns)
        panel = panel_of(self.arena) if len(shown.players) > 1 else []
        ballots, (aspects, misses) = await together(
            together(shown.for_each("panel", judge, _FINAL, ZeroToHundred, "<score>") for judge in panel),
            fill_matrices(shown, panel if self.arena.blind_spots else []),
        )
        scored = [Turn(turn.said, await race.result()) for turn, race in zip(turns, races, strict=True)]
        cast = {judge.name: ballot for judge, ballot in zip(panel, ballots, strict=True) if ballot}
        return Round(self.scenario.name, scored, cast, aspects, misses)

    def _shown(self, turns: Sequence[Turn]) -> BlindRound:
        return BlindRound(self.arena, self.key, self.scenario, turns)

    async def _score_live(self, turns: Sequence[Turn]) -> Scores | None:
        shown = self._shown(turns)
        judges = live_judges(self.arena) if len(shown.players) > 1 else []
        found = await first_verdict(judges, lambda judge: shown.for_each("live", judge, _LIVE, ZeroToTen, "<score>"))
        if found is None:
            return None
        await tell(TurnScored(self.scenario.name, len(self.scenario.turns), found[1]))
        return found[1]


async def take_turn(
    key: str, scenario: Scenario, contestant: Contestant, earlier: Sequence[Later[Utterance]]
) -> Utterance:
    messages = [Message("system", f"{_ROLE}\n\n{scenario.briefing}")]
    for asked, turn in zip(scenario.turns, earlier, strict=False):
        if (text := (await turn.result()).text) is None:
            return Utterance(None)
        messages += [Message("user", asked), Message("assistant", text or SILENCE)]
    asked = scenario.turns[len(earlier)]
    if contestant.chair is None:
        return await _reply(f"turn/{key}", contestant.members[0], messages, asked)

    members = contestant.members
    drafts = await together(_reply(f"draft/{key}", member, messages, asked) for member in members)
    usable = [masked(draft.text, member) for member, draft in zip(members, drafts, strict=True) if draft.text]
    if usable:
        listed = "".join(f"\n\n[Draft {number}]\n{text}" for number, text in enumerate(usable, 1))
        said = await _reply(f"synthesis/{key}", contestant.chair, messages, f"{asked}\n\n{_SYNTHESIS}{listed}")
    else:
        said = Utterance(None if all(draft.text is None for draft in drafts) else "")
    return replace(
        said,
        drafts={member.name: draft.text for member, draft in zip(members, drafts, strict=True)},
        calls=[call for each in (*drafts, said) for call in each.calls],
    )


async def _reply(key: str, model: Model, history: list[Message], asked: str) -> Utterance:
    key = f"{key}/{model.name}"
    reply = await ask(key, model, Prompt((*history, Message("user", asked)), model.generation, continued=True))
    return Utterance(None if reply.failure else reply.text, reply.cut_off, calls=[key])
