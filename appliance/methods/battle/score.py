"""From a transcript to the ranking. The order follows the score; the gaps come from the duels alone."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from appliance.core.settings import Battle
from appliance.methods.battle.consistency import similarities
from appliance.methods.battle.transcript import SHARE_OF_A, Duel, Transcript
from appliance.stats.bootstrap import Part, half_width
from appliance.stats.duels import Duels
from appliance.stats.ranking import Pair, Strength, pairs_in, standing_of, strengths_in
from appliance.stats.summaries import mean

_WEIGHTS = {"peer": 0.55, "challenge": 0.35, "consistency": 0.10}

_Observed = dict[str, list[tuple[str, float]]]  # for each part, values from 0 to 1 with their questions


@dataclass(frozen=True)
class Score:
    """Each from 0 to 1, or None where it could not be measured."""

    score: float | None
    score_interval: tuple[float, float] | None
    peer: float | None
    challenge: float | None
    consistency: float | None


@dataclass(frozen=True)
class Ranking:
    scores: dict[str, Score]
    strengths: list[Strength]  # best score first
    pairs: list[Pair]


def rank(transcript: Transcript, battle: Battle) -> Ranking:
    observed = _observe(transcript)
    scores = {model.name: _score(observed[model.name], transcript, battle) for model in battle.contestants}
    order = sorted(scores, key=lambda model: (-(scores[model].score or -1), model))
    fought = [model for model in order if scores[model].peer is not None]
    rows: dict[str, Strength] = {}
    pairs = []
    if fought:
        standing, places = standing_of(_as_arrays(transcript, fought), battle.method), list(range(len(fought)))
        rows = {row.model: row for row in strengths_in(standing, fought, places)}
        pairs = pairs_in(standing, fought, places)
    strengths: list[Strength] = []
    for model in order:
        strengths.append(rows.get(model) or Strength(model, None, None, None, strengths[-1].group if strengths else 1))
    return Ranking(scores, strengths, pairs)


def _duel_points(duel: Duel) -> float:
    """Of seat a. Seat b gets 11 less that."""
    assert duel.winner and duel.confidence is not None
    return 5.5 + 4.5 * duel.confidence * (2 * SHARE_OF_A[duel.winner] - 1)


def _observe(transcript: Transcript) -> dict[str, _Observed]:
    observed: dict[str, _Observed] = defaultdict(lambda: {part: [] for part in _WEIGHTS})
    for duel in (duel for duel in transcript.duels if duel.winner):
        observed[duel.a]["peer"].append((duel.question, _duel_points(duel) / 10))
        observed[duel.b]["peer"].append((duel.question, (11 - _duel_points(duel)) / 10))
    for challenge in transcript.challenges:
        if challenge.points is not None:
            observed[challenge.attacker]["challenge"].append((challenge.question, challenge.points / 10))
    for model, question, similarity in similarities(transcript.answers, transcript.repeats):
        observed[model]["consistency"].append((question, similarity))
    return observed


def _score(observed: _Observed, transcript: Transcript, battle: Battle) -> Score:
    """A part that could not be measured is absent, not zero: the other weights are scaled up."""
    parts = {name: mean(value for _, value in values) for name, values in observed.items()}
    measured = [(_WEIGHTS[name], part) for name, part in parts.items() if part is not None]
    if not measured:
        return Score(None, None, **parts)
    score = sum(weight * part for weight, part in measured) / sum(weight for weight, _ in measured)
    half = None if battle.method == "1.0" else _half_width(observed, transcript, battle.seed)
    return Score(score, None if half is None else (max(score - half, 0), min(score + half, 1)), **parts)


def _half_width(observed: _Observed, transcript: Transcript, seed: int) -> float | None:
    numbers = {question.id: number for number, question in enumerate(transcript.questions)}
    parts = []
    for name, values in observed.items():
        sums, counts = np.zeros(len(numbers)), np.zeros(len(numbers))
        for question, value in values:
            sums[numbers[question]] += value
            counts[numbers[question]] += 1
        parts.append(Part(_WEIGHTS[name], sums, counts))
    return half_width(parts, abs(seed))


def _as_arrays(transcript: Transcript, models: list[str]) -> Duels:
    places = {model: place for place, model in enumerate(models)}
    numbers = {question.id: number for number, question in enumerate(transcript.questions)}
    rows = [(places[d.a], places[d.b], SHARE_OF_A[d.winner], numbers[d.question]) for d in transcript.duels if d.winner]
    a, b, share, question = map(np.array, zip(*rows, strict=True))
    return Duels(len(models), a, b, share, question)
