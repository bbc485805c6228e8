"""Plays one round for each scenario.

No contestant waits for a rival or for the live judge, so a loaded model can play all its turns in one load.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from appliance.core.asking import Later, alike, begin, tell, together
from appliance.evals.arena.blind_round import BlindRound
from appliance.evals.arena.blind_spots import fill_matrices
from appliance.evals.arena.conversation import take_turn
from appliance.evals.arena.jury import live_judges, panel_of
from appliance.evals.arena.rounds import Round, Scores, Turn, TurnScored, Utterance
from appliance.evals.arena.scenario_file import Scenario
from appliance.evals.arena.settings import Arena
from appliance.evals.judging.jury import first_verdict
from appliance.evals.judging.structured import ZeroToHundred, ZeroToTen

_LIVE = "Score each agent's reply in the last turn alone, from 0 to 10."
_FINAL = "Score each agent's whole conversation from 0 to 100. Give the best agent the highest score."


async def play_arena(arena: Arena) -> list[Round]:
    matches = [_Match(arena, f"s{n}", scenario) for n, scenario in enumerate(arena.scenarios, 1)]
    return await alike(matches, _Match.play, rehearsed=32, kind=lambda match: len(match.scenario.turns))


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
