"""An arena's result.json. The live judge's scale and the panel's are each normalised, and never mixed."""

from collections.abc import Iterator
from dataclasses import asdict

from appliance.core.suites import Arena, Scenario
from appliance.core.wording import counted
from appliance.evals.arena.bench import FULL_PANEL
from appliance.evals.arena.blind_spots import FEWEST_CHANCES, chances_in
from appliance.evals.arena.cost import call_costs, savings
from appliance.evals.arena.panel import LIVE_SCALE, PANEL_SCALE, decide, is_decisive, leader_of
from appliance.evals.arena.race import lanes
from appliance.evals.arena.rounds import Round
from appliance.evals.common.cost import total_usd
from appliance.evals.common.measurements import Row
from appliance.evals.common.result import Result, RunMetadata, common_result, extended
from appliance.evals.judging.answers import SAME_FAMILY, about_answers, count_answers
from appliance.scheduler.record import Record
from appliance.stats.intervals import share
from appliance.stats.summaries import mean, thinly_measured

_LIMITS = (
    "A few rounds are an anecdote: `appliance leaderboard` rates contestants over all runs.",
    "A score is relative to this field, these scenarios and this panel. Style can give an author away.",
    "A local model's cost is its GPU's energy alone, and is unknown without a GPU that reports it.",
)


def arena_result(record: Record, begun: RunMetadata[Arena], played: list[Round]) -> Result:
    arena = begun.settings
    costs = call_costs(record, arena)
    rounds = [_round(each, scenario, costs) for each, scenario in zip(played, arena.scenarios, strict=True)]
    standings = [_standing(entrant.name, rounds) for entrant in arena.entrants]
    thin = thinly_measured({row["model"]: row["rounds"] for row in standings})
    standings.sort(key=lambda row: (not row["rounds"], -row["wins"], row["model"] in thin, -(row["panel_score"] or 0)))
    singles = [model.name for model in arena.contestants]
    part = {
        "warnings": list(_warnings(arena, rounds, standings)),
        "same_family_jury": arena.same_family_jury,
        "standings": standings,
        "rounds": rounds,
        "councils": [vars(council) | savings(council.name, rounds, singles) for council in arena.councils],
        "panel": [_conduct(judge, rounds) for judge in sorted({judge for each in played for judge in each.ballots})],
        "usd_per_kwh": arena.usd_per_kwh,
        "limits": list(_LIMITS),
    }
    return extended(common_result(record, begun, "arena", "1.0"), part)


def _round(played: Round, scenario: Scenario, costs: dict[str, float | None]) -> Row:
    decision = decide(played.ballots)
    turns = [
        {
            "customer": asked,
            "replies": {
                name: {k: v for k, v in vars(said).items() if k != "calls"} for name, said in turn.said.items()
            },
            "live": turn.live,
            "leader": turn.live and leader_of(turn.live),
            "decisive": bool(turn.live and is_decisive(turn.live)),
            "lanes": {
                name: vars(lane)
                for name, lane in lanes([t.live for t in played.turns[:number] if t.live], len(played.turns)).items()
            },
        }
        for number, (asked, turn) in enumerate(zip(scenario.turns, played.turns, strict=True), 1)
    ]
    undecided: Row = {"order": [], "winner": None, "decided_by": None, "picks": {}, "means": {}, "upvotes": {}}
    return {
        "scenario": scenario.name,
        "briefing": scenario.briefing,
        **(asdict(decision) if decision else undecided),
        "small_panel": len(played.ballots) < FULL_PANEL,
        "ballots": played.ballots,
        "turns": turns,
        "aspects": played.aspects,
        "misses": played.misses,
        "chances": [{"model": name, "aspect": aspect, "missed": missed} for name, aspect, missed in chances_in(played)],
        "cost_usd": {
            name: total_usd(costs[key] for turn in played.turns for key in turn.said[name].calls)
            for name in played.turns[0].said
        },
    }


def _standing(name: str, rounds: list[Row]) -> Row:
    judged = [each for each in rounds if name in each["order"]]
    turns = [turn for each in rounds for turn in each["turns"]]
    missed = [chance["missed"] for each in rounds for chance in each["chances"] if chance["model"] == name]
    cost = total_usd(each["cost_usd"][name] for each in judged)
    return {
        "model": name,
        "rounds": len(judged),
        "wins": sum(each["winner"] == name for each in judged),
        "draws": sum(each["winner"] is None for each in judged),
        "losses": sum(each["winner"] not in (name, None) for each in judged),
        "panel_score": mean(each["means"][name] / PANEL_SCALE for each in judged),
        "live_score": mean(turn["live"][name] / LIVE_SCALE for turn in turns if name in (turn["live"] or {})),
        "upvotes": sum(each["upvotes"][name] for each in judged),
        "votes": sum(len(each["ballots"]) for each in judged),
        "decisive_turns": sum(turn["decisive"] and turn["leader"] == name for turn in turns),
        "blind_spots": sum(missed),
        "blind_spot_chances": len(missed),
        "blind_spot_rate": mean(missed) if len(missed) >= FEWEST_CHANCES else None,
        "cost_per_round_usd": cost / len(judged) if judged and cost is not None else None,
        "answers": count_answers([(turn["replies"][name]["text"], turn["replies"][name]["cut_off"]) for turn in turns]),
    }


def _conduct(judge: str, rounds: list[Row]) -> Row:
    won = [each for each in rounds if each["winner"] and judge in each["picks"]]
    agreed = sum(each["picks"][judge] == each["winner"] for each in won)
    return {"judge": judge, "rounds": len(won), "agreed": agreed, "agreement": share(agreed, len(won))}


def _warnings(arena: Arena, rounds: list[Row], standings: list[Row]) -> Iterator[str]:
    if arena.same_family_jury:
        yield SAME_FAMILY
    of_all = f"of {counted(len(rounds), 'round')}"
    if small := sum(each["small_panel"] for each in rounds if each["ballots"]):
        yield f"Small panel: {small} {of_all} had fewer than {FULL_PANEL} judges. Add judges of other families."
    if missing := sum(not each["ballots"] for each in rounds):
        yield f"{missing} {of_all} got no ballot, or had no two contestants left, and do not count."
    yield from (f"{row['model']} is unranked: it has no judged round." for row in standings if not row["rounds"])
    spreads = [len(set(ballot.values())) for each in rounds for ballot in each["ballots"].values()]
    if 2 * (flat := spreads.count(1)) > len(spreads):
        yield f"{flat} of {counted(len(spreads), 'ballot')} gave all contestants one score. The judges may be too weak."
    counts = {row["model"]: row["answers"] for row in standings}
    yield from about_answers(counts, if_empty="Judges saw that.", if_failed="Those rounds are no losses.")
