"""An arena's result. The live judge's scale and the panel's are each normalised, and never mixed."""

from collections.abc import Iterator
from dataclasses import dataclass

from appliance.core.wording import counted
from appliance.evals.arena.blind_spots import FEWEST_CHANCES
from appliance.evals.arena.judged_rounds import JudgedRound, call_costs, judged_round
from appliance.evals.arena.jury import FULL_PANEL
from appliance.evals.arena.rounds import Round
from appliance.evals.arena.settings import Arena
from appliance.evals.common.cost import total_usd
from appliance.evals.common.councils import Council
from appliance.evals.common.digest import Evidence, Game, Player, Remark, hash_of, pool_of
from appliance.evals.common.result import Result, Run, common_result
from appliance.evals.judging.answers import SAME_FAMILY, AnswerCounts, about_answers, count_answers, jury_rule
from appliance.stats.intervals import share
from appliance.stats.summaries import mean, thinly_measured

_LIMITS = (
    "A few rounds are an anecdote: `appliance leaderboard` rates contestants over all runs.",
    "A score is relative to this field, these scenarios and this panel. Style can give an author away.",
    "A local model's cost is its GPU's energy alone, and is unknown without a GPU that reports it.",
)


@dataclass(frozen=True)
class ArenaStanding:
    model: str
    rounds: int
    wins: int
    draws: int
    losses: int
    panel_score: float | None
    live_score: float | None
    upvotes: int
    votes: int
    decisive_turns: int
    blind_spots: int
    blind_spot_chances: int
    blind_spot_rate: float | None
    cost_per_round_usd: float | None
    answers: AnswerCounts


@dataclass(frozen=True)
class CouncilRow(Council):
    best_case_saving_usd: float | None
    net_saving_usd: float | None


@dataclass(frozen=True)
class Agreement:
    judge: str
    rounds: int  # that it judged, and that had a winner
    agreed: int
    agreement: float | None


@dataclass(frozen=True, kw_only=True, repr=False)
class ArenaResult(Result):
    same_family_jury: bool
    standings: list[ArenaStanding]
    rounds: list[JudgedRound]
    councils: list[CouncilRow]
    panel: list[Agreement]
    usd_per_kwh: float
    limits: list[str]


def arena_result(run: Run[Arena], played: list[Round]) -> ArenaResult:
    arena, costs = run.settings, call_costs(run.observed, run.settings)
    rounds = [judged_round(each, scenario, costs) for each, scenario in zip(played, arena.scenarios, strict=True)]
    standings = [_standing(entrant.name, rounds) for entrant in arena.entrants]
    thin = thinly_measured({row.model: row.rounds for row in standings})
    standings.sort(key=lambda row: (not row.rounds, -row.wins, row.model in thin, -(row.panel_score or 0)))
    return ArenaResult(
        **vars(common_result(run, _warnings(arena, rounds, standings))),
        same_family_jury=arena.same_family_jury,
        standings=standings,
        rounds=rounds,
        councils=[_savings(council, rounds, [m.name for m in arena.contestants]) for council in arena.councils],
        panel=[_agreement(judge, rounds) for judge in sorted({judge for each in played for judge in each.ballots})],
        usd_per_kwh=arena.usd_per_kwh,
        limits=list(_LIMITS),
    )


def _standing(name: str, rounds: list[JudgedRound]) -> ArenaStanding:
    judged = [each for each in rounds if name in each.order]
    missed = [chance.missed for each in rounds for chance in each.chances if chance.model == name]
    cost = total_usd(each.cost_usd[name] for each in judged)
    return ArenaStanding(
        model=name,
        rounds=len(judged),
        wins=sum(each.winner == name for each in judged),
        draws=sum(each.winner is None for each in judged),
        losses=sum(each.winner not in (name, None) for each in judged),
        panel_score=mean(each.panel_share(name) for each in judged),
        live_score=mean(score for each in rounds for score in each.live_shares(name)),
        upvotes=sum(each.upvotes[name] for each in judged),
        votes=sum(len(each.ballots) for each in judged),
        decisive_turns=sum(each.decisive_turns(name) for each in rounds),
        blind_spots=sum(missed),
        blind_spot_chances=len(missed),
        blind_spot_rate=mean(missed) if len(missed) >= FEWEST_CHANCES else None,
        cost_per_round_usd=cost / len(judged) if judged and cost is not None else None,
        answers=count_answers([turn.replies[name] for each in rounds for turn in each.turns]),
    )


def _savings(council: Council, rounds: list[JudgedRound], singles: list[str]) -> CouncilRow:
    """Against the best-placed single model of each round. A round that the council did not win was paid in vain."""
    gains: list[float | None] = []
    won: list[float | None] = []
    for played in rounds:
        rival, own = next((name for name in played.order if name in singles), None), played.cost_usd[council.name]
        if played.winner != council.name:
            gains.append(None if own is None else -own)
        elif rival:
            theirs = played.cost_usd[rival]
            gains.append(gain := None if own is None or theirs is None else theirs - own)
            won.append(None if gain is None else max(gain, 0))
    return CouncilRow(council.name, council.members, council.chair, total_usd(won), total_usd(gains))


def _agreement(judge: str, rounds: list[JudgedRound]) -> Agreement:
    won = [each for each in rounds if each.winner and judge in each.picks]
    agreed = sum(each.picks[judge] == each.winner for each in won)
    return Agreement(judge, len(won), agreed, share(agreed, len(won)))


def _warnings(arena: Arena, rounds: list[JudgedRound], standings: list[ArenaStanding]) -> Iterator[str]:
    if arena.same_family_jury:
        yield SAME_FAMILY
    of_all = f"of {counted(len(rounds), 'round')}"
    if small := sum(each.small_panel for each in rounds if each.ballots):
        yield f"Small panel: {small} {of_all} had fewer than {FULL_PANEL} judges. Add judges of other families."
    if missing := sum(not each.ballots for each in rounds):
        yield f"{missing} {of_all} got no ballot, or had no two contestants left, and do not count."
    yield from (f"{row.model} is unranked: it has no judged round." for row in standings if not row.rounds)
    spreads = [len(set(ballot.values())) for each in rounds for ballot in each.ballots.values()]
    if 2 * (flat := spreads.count(1)) > len(spreads):
        yield f"{flat} of {counted(len(spreads), 'ballot')} gave all contestants one score. The judges may be too weak."
    counts = {row.model: row.answers for row in standings}
    yield from about_answers(counts, if_empty="Judges saw that.", if_failed="Those rounds are no losses.")


def arena_evidence(run: Run[Arena], result: ArenaResult) -> Iterator[Evidence]:
    yield from (Remark(row.model, f"won {row.wins} of {counted(row.rounds, 'round')}") for row in result.standings)
    entrants = {each.name: each for each in run.settings.entrants}
    pool = pool_of([jury_rule(result.same_family_jury)], result.method_revision)
    for played in (each for each in result.rounds if each.order):
        scenario = played.briefing, [turn.customer for turn in played.turns]
        players = [
            Player(
                model=entrants[name].identity,
                settings=entrants[name].settings,
                said=hash_of(scenario, [turn.replies[name].text for turn in played.turns])[:16],
                won=played.winner == name,
                panel=played.panel_share(name),
                live=mean(played.live_shares(name)),
                upvotes=played.upvotes[name],
                votes=len(played.ballots),
                decisive_turns=played.decisive_turns(name),
                cost_usd=played.cost_usd[name],
            )
            for name in played.order
        ]
        yield Game(pool, hash_of(scenario, result.seed)[:16], played.small_panel, players)
