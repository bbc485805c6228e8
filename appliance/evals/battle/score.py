"""From a transcript to the ranking. The order follows the score; the gaps come from the duels alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from appliance.evals.battle.answers import similarities
from appliance.evals.battle.settings import Battle
from appliance.evals.battle.transcript import SHARE_OF_A, Duel, Transcript
from appliance.stats.duels import Duels
from appliance.stats.intervals import Part, half_width, unseen_share
from appliance.stats.ranking import Pair, Strength, pairs_in, standing_of, strengths_in
from appliance.stats.summaries import mean, thinly_measured

WEIGHTS = {"peer": 0.55, "challenge": 0.35, "consistency": 0.10}
_RANGES = {"peer": (0.1, 1.0), "challenge": (0.0, 1.0)}  # of the parts that grow with the questions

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
    strengths: list[Strength]  # best first; those without a judged duel are unranked, and come last
    pairs: list[Pair]
    thin: list[str]  # placed after the others, because they duelled on so few questions
    uneven_parts: list[str]  # left out of the order, because only some contestants have them


def rank(transcript: Transcript, battle: Battle) -> Ranking:
    observed = _observe(transcript)
    scores = {model.name: _score(observed[model.name], transcript, battle) for model in battle.contestants}
    fought = [model for model in scores if scores[model].peer is not None]
    thin = thinly_measured({model: _questions_in(observed[model]["peer"]) for model in fought})
    # The order uses only the parts that all have. Otherwise lacking a part in which all score low would be a gain.
    shared = [part for part in WEIGHTS if all(observed[model][part] for model in fought if model not in thin)]
    fought.sort(key=lambda model: (model in thin, -_weighted(vars(scores[model]), shared), model))
    strengths, pairs = [], []
    if fought:
        standing, places = (
            standing_of(_as_arrays(transcript, fought), clustered=battle.version.clustered),
            list(range(len(fought))),
        )
        strengths, pairs = strengths_in(standing, fought, places), pairs_in(standing, fought, places)
    answered = Counter(answer.model for answer in transcript.answers if answer.text)
    others = sorted(scores.keys() - set(fought), key=lambda model: (-answered[model], model))
    unranked = [Strength(model, None, None, None, None) for model in others]
    uneven = [part for part in WEIGHTS if part not in shared and any(observed[model][part] for model in fought)]
    return Ranking(scores, [*strengths, *unranked], pairs, sorted(thin), uneven)


def _questions_in(values: list[tuple[str, float]]) -> int:
    return len({question for question, _ in values})


def _weighted(parts: Mapping[str, float | None], names: Iterable[str]) -> float:
    """A part that could not be measured is absent, not zero: the other weights are scaled up."""
    measured = [(WEIGHTS[name], part) for name in names if (part := parts[name]) is not None]
    return sum(weight * part for weight, part in measured) / sum(weight for weight, _ in measured)


def _duel_points(duel: Duel) -> float:
    """The points of seat A, from 1 to 10. The two seats' points add up to 11."""
    assert duel.winner and duel.confidence is not None
    return 5.5 + 4.5 * duel.confidence * (2 * SHARE_OF_A[duel.winner] - 1)


def _observe(transcript: Transcript) -> dict[str, _Observed]:
    observed: dict[str, _Observed] = defaultdict(lambda: {part: [] for part in WEIGHTS})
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
    """Without duels there is none: the other parts say nothing of the contestant's answers."""
    parts = {name: mean(value for _, value in values) for name, values in observed.items()}
    if parts["peer"] is None:
        return Score(None, None, **parts)
    score = _weighted(parts, WEIGHTS)
    if not battle.version.clustered or (half := _half_width(observed, transcript, battle.seed)) is None:
        return Score(score, None, **parts)
    ends = [score - half, score + half, *_scores_with_unseen_outcomes(observed, parts)]
    return Score(score, (max(min(ends), 0), min(max(ends), 1)), **parts)


def _scores_with_unseen_outcomes(observed: _Observed, parts: Mapping[str, float | None]) -> Iterator[float]:
    """The bootstrap knows only the outcomes that occurred, and a few questions are often all won, or all tied.

    So the interval also covers the scores that would result if the outcomes not seen yet were the worst or the best.
    """
    for name, limits in _RANGES.items():
        if (part := parts[name]) is not None:
            unseen = unseen_share(_questions_in(observed[name]))
            yield from (_weighted({**parts, name: part + unseen * (limit - part)}, WEIGHTS) for limit in limits)


def _half_width(observed: _Observed, transcript: Transcript, seed: int) -> float | None:
    numbers = {question.id: number for number, question in enumerate(transcript.questions)}
    parts = []
    for name, values in observed.items():
        sums, counts = np.zeros(len(numbers)), np.zeros(len(numbers))
        for question, value in values:
            sums[numbers[question]] += value
            counts[numbers[question]] += 1
        parts.append(Part(WEIGHTS[name], sums, counts))
    return half_width(parts, abs(seed))


def _as_arrays(transcript: Transcript, models: list[str]) -> Duels:
    places = {model: place for place, model in enumerate(models)}
    numbers = {question.id: number for number, question in enumerate(transcript.questions)}
    rows = [(places[d.a], places[d.b], SHARE_OF_A[d.winner], numbers[d.question]) for d in transcript.duels if d.winner]
    a, b, share, question = map(np.array, zip(*rows, strict=True))
    return Duels(len(models), a, b, share, question)
