"""result.json: everything that a battle found, as strict JSON with null for what was not measured."""

from typing import Any

from appliance import __version__
from appliance.core.settings import Battle
from appliance.engine.record import Record
from appliance.methods.battle.score import Place, rank
from appliance.methods.battle.transcript import Transcript
from appliance.report.caveats import answer_counts, limits_of, warnings_of
from appliance.report.cost import cost_of
from appliance.report.measurements import Measurements, Row
from appliance.report.observed import Begun
from appliance.stats.summaries import mean

RESULT_FORMAT = 1

Result = dict[str, Any]


def battle_result(record: Record, begun: Begun, transcript: Transcript) -> Result:
    battle = begun.battle
    measured = Measurements(record, battle.models)
    cost = cost_of(measured.all_calls, battle.models)
    places = rank(transcript, [model.name for model in battle.contestants])
    return {
        "format": RESULT_FORMAT,
        "kind": "battle",
        "method": battle.method,
        "method_revision": begun.revision,
        "appliance": __version__,
        "seed": battle.seed,
        "date": begun.today.isoformat(),
        "topic": battle.topic,
        "language": battle.language,
        "same_family_jury": battle.same_family_jury,
        "warnings": list(warnings_of(battle, transcript, measured)),
        "ranking": [_ranking_row(place, transcript) for place in places],
        "conclusion": _conclusion(places),
        "recommendation": None,
        "models": [measured.describe(model) for model in battle.models],
        "speed": [measured.speed_of(model) for model in battle.contestants if battle.speed.runs],
        "fidelity": [],
        "jury": _jury(battle, transcript),
        "hardware": measured.hardware(),
        "telemetry": measured.telemetry(),
        "cost_usd": cost["usd"],
        "cost": cost,
        "model_loads": measured.loads(),
        "calls": len(measured.calls),
        "rounds": max((duel.round for duel in transcript.duels), default=0),
        "limits": limits_of(battle),
        **{
            part: [vars(item) for item in getattr(transcript, part)]
            for part in ("questions", "answers", "repeats", "duels", "challenges", "grades")
        },
    }


def _ranking_row(place: Place, transcript: Transcript) -> Row:
    return {
        "model": place.model,
        "score": place.parts.score,
        **vars(place.parts),
        "strength": place.strength,
        "se": place.se,
        "group": place.group,
        "self_grade": transcript.self_grades[place.model],
        "mean_grade": mean(grade.grade for grade in transcript.grades if grade.model == place.model),
        "answers": answer_counts(transcript, place.model),
    }


def _conclusion(places: list[Place]) -> list[str]:
    """Brackets speak only of duels, so these sentences do too."""
    if all(place.strength is None for place in places):
        return ["No duel got a verdict, so nothing can be said about the direct comparison."]
    sentences = [f"{place.model} has no judged duel." for place in places if place.strength is None]
    for group in range(1, places[-1].group + 1):
        members = [place for place in places if place.group == group]
        if len(judged := [place.model for place in members if place.strength is not None]) > 1:
            sentences.append(f"Similarly strong in the duels: {', '.join(judged)}.")
        if below := next((place for place in places if place.group == group + 1), None):
            upper, lower = members[-1].model, below.model
            sentences.append(
                f"{lower} was clearly stronger than {upper} in the duels, although its score is lower."
                if below.beats_the_place_above
                else f"{upper} was clearly stronger than {lower} in the duels."
            )
    return sentences


def _jury(battle: Battle, transcript: Transcript) -> list[Row]:
    return [
        {
            "juror": model.name,
            "duels": sum(duel.juror == model.name for duel in transcript.duels),
            "rulings": sum(challenge.referee == model.name for challenge in transcript.challenges),
            "grades": sum(grade.juror == model.name for grade in transcript.grades),
        }
        for model in battle.models
        if model.judges
    ]
