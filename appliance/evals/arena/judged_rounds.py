"""Each round as the result gives it: what was said, who won, and what it cost."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from appliance.core.calls import cost_usd
from appliance.core.models import Endpoint
from appliance.core.observations import Observations
from appliance.evals.arena.blind_spots import chances_in
from appliance.evals.arena.jury import FULL_PANEL
from appliance.evals.arena.rounds import (
    LIVE_SCALE,
    PANEL_SCALE,
    Lane,
    PanelDecision,
    Round,
    Scores,
    Utterance,
    decide,
    is_decisive,
    lanes,
    leader_of,
)
from appliance.evals.arena.settings import Arena, Scenario
from appliance.evals.common.cost import total_usd

_JOULES_PER_KWH = 3.6e6


@dataclass(frozen=True)
class JudgedTurn:
    customer: str
    replies: dict[str, Utterance]
    live: Scores | None
    leader: str | None
    decisive: bool
    lanes: dict[str, Lane]


@dataclass(frozen=True)
class Chance:
    """An aspect that enough rivals covered for a miss to be a blind spot."""

    model: str
    aspect: str
    missed: bool


@dataclass(frozen=True)
class JudgedRound(PanelDecision):
    scenario: str
    briefing: str
    small_panel: bool
    ballots: dict[str, Scores]
    turns: list[JudgedTurn]
    aspects: list[str]
    misses: dict[str, dict[str, list[bool]]]
    chances: list[Chance]
    cost_usd: dict[str, float | None]

    def panel_share(self, name: str) -> float:
        return self.means[name] / PANEL_SCALE

    def live_shares(self, name: str) -> list[float]:
        return [turn.live[name] / LIVE_SCALE for turn in self.turns if turn.live and name in turn.live]

    def decisive_turns(self, name: str) -> int:
        return sum(turn.decisive and turn.leader == name for turn in self.turns)


def judged_round(played: Round, scenario: Scenario, costs: Mapping[str, float | None]) -> JudgedRound:
    turns = [
        JudgedTurn(
            asked,
            turn.said,
            turn.live,
            leader_of(turn.live) if turn.live else None,
            bool(turn.live and is_decisive(turn.live)),
            lanes([each.live for each in played.turns[:number] if each.live], len(played.turns)),
        )
        for number, (asked, turn) in enumerate(zip(scenario.turns, played.turns, strict=True), 1)
    ]
    return JudgedRound(
        **vars(decide(played.ballots)),
        scenario=scenario.name,
        briefing=scenario.briefing,
        small_panel=len(played.ballots) < FULL_PANEL,
        ballots=played.ballots,
        turns=turns,
        aspects=played.aspects,
        misses=played.misses,
        chances=[Chance(*each) for each in chances_in(played)],
        cost_usd={
            name: total_usd(costs[key] for turn in played.turns for key in turn.said[name].calls)
            for name in played.turns[0].said
        },
    )


def call_costs(observed: Observations, arena: Arena) -> dict[str, float | None]:
    """In USD by key. A load's measured energy is shared among its calls by the time that each took."""
    sources, calls = {model.name: model.source for model in arena.models}, observed.all_calls
    energy_j: dict[int | None, float | None] = {load.id: load.facts.energy_j for load in observed.loads}
    busy_s: dict[int | None, float] = defaultdict(float)
    for call in calls:
        busy_s[call.load_id] += call.reply.latency_s or 0
    costs: dict[str, float | None] = {}
    for call in calls:
        reply, source, joules = call.reply, sources[call.model], energy_j.get(call.load_id)
        if isinstance(source, Endpoint):
            # Where the server counted no tokens, the counts are upper bounds, and would make up a saving.
            usd = cost_usd(source.price, replace(reply, details=replace(reply.details, reused=False)))
            costs[call.key] = None if usd and reply.estimated else usd
        elif joules is None:
            costs[call.key] = None
        else:
            own_j = joules * (reply.latency_s or 0) / (busy_s[call.load_id] or 1)
            costs[call.key] = own_j / _JOULES_PER_KWH * arena.usd_per_kwh
    return costs
