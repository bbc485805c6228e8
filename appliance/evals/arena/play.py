"""One round for each scenario. Nobody waits for a rival or for the live judge, so a loaded model plays on."""

from collections.abc import Sequence
from dataclasses import dataclass

from appliance.core.asking import Later, alike, begin, tell, together
from appliance.core.suites import Arena, Scenario
from appliance.evals.arena.bench import live_judges, panel_of
from appliance.evals.arena.blind_spots import fill_matrices
from appliance.evals.arena.conversation import take_turn
from appliance.evals.arena.rounds import Round, Said, Scores, Turn, TurnScored
from appliance.evals.arena.viewing import Viewing
from appliance.evals.judging.forms import ZeroToHundred, ZeroToTen
from appliance.evals.judging.jury import first_verdict

REVISION = 1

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
        sides: dict[str, list[Later[Said]]] = {}
        for seat, entrant in enumerate(self.arena.entrants, 1):
            side = sides[entrant.name] = []
            for turn in range(1, len(self.scenario.turns) + 1):
                side.append(await begin(take_turn(f"{self.key}/t{turn}/c{seat}", self.scenario, entrant, side.copy())))
        turns, races = [], []
        for number in range(len(self.scenario.turns)):
            turns.append(Turn({name: await side[number].result() for name, side in sides.items()}))
            races.append(await begin(self._score_live(turns.copy())))

        viewing = self._viewing(turns)
        panel = panel_of(self.arena) if len(viewing.players) > 1 else []
        ballots, (aspects, misses) = await together(
            together(viewing.for_each("panel", judge, _FINAL, ZeroToHundred, "<score>") for judge in panel),
            fill_matrices(viewing, panel if self.arena.blind_spots else []),
        )
        scored = [Turn(turn.said, await race.result()) for turn, race in zip(turns, races, strict=True)]
        cast = {judge.name: ballot for judge, ballot in zip(panel, ballots, strict=True) if ballot}
        return Round(self.scenario.name, scored, cast, aspects, misses)

    def _viewing(self, turns: Sequence[Turn]) -> Viewing:
        return Viewing(self.arena, self.key, self.scenario, turns)

    async def _score_live(self, turns: Sequence[Turn]) -> Scores | None:
        viewing = self._viewing(turns)
        judges = live_judges(self.arena) if len(viewing.players) > 1 else []
        found = await first_verdict(judges, lambda judge: viewing.for_each("live", judge, _LIVE, ZeroToTen, "<score>"))
        if found is None:
            return None
        await tell(TurnScored(self.scenario.name, len(self.scenario.turns), found[1]))
        return found[1]
