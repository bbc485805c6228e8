"""From a transcript to the ranking. The gaps come from the duels alone."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from appliance.evals.battle.answers import similarities
from appliance.evals.battle.looks import Look
from appliance.evals.battle.settings import Battle
from appliance.evals.battle.transcript import SHARE_OF_A, Duel, Transcript
from appliance.stats.intervals import Part, half_width, unseen_share
from appliance.stats.ranking import Pair, Strength, pairs_in, standing_of, strengths_in
from appliance.stats.summaries import thinly_measured

WEIGHTS = {"peer": 0.55, "challenge": 0.35, "consistency": 0.10}
_RANGES = {"peer": (0.1, 1.0), "challenge": (0.0, 1.0)}  # of the parts that grow with the questions


class _Value(NamedTuple):
    question: str
    value: float  # from 0 to 1
    weight: float = 1


_Observed = dict[str, list[_Value]]  # by part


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


def rank(transcript: Transcript, battle: Battle, look: Look | None = None, named: str | None = None) -> Ranking:
    """With a `look`, the duels give the brackets, and the score orders each. The `named` contestant leads its own."""
    observed = _observe(transcript, by_rival=look is not None)
    scores = {model.name: _score(observed[model.name], transcript, battle) for model in battle.contestants}
    fought = look.names if look else [model for model in scores if scores[model].peer is not None]
    thin = look.thin if look else thinly_measured({model: _questions_in(observed[model]["peer"]) for model in fought})
    # The order uses only the parts that all have. Otherwise lacking a part in which all score low would be a gain.
    shared = [part for part in WEIGHTS if all(observed[model][part] for model in fought if model not in thin)]
    by_score = {model: (model in thin, -_weighted(vars(scores[model]), shared), model) for model in fought}
    strengths, pairs = [], []
    if look:
        order = sorted(range(len(fought)), key=lambda n: (fought[n] in thin, -look.standing.strengths[n].round(9)))
        strengths = strengths_in(look.standing, fought, order)
        strengths.sort(key=lambda row: (row.group, row.model != named, by_score[row.model]))
        pairs = pairs_in(look.standing, fought, [fought.index(row.model) for row in strengths])
    elif fought := sorted(fought, key=by_score.__getitem__):
        standing = standing_of(transcript.duel_arrays(fought), clustered=battle.version.clustered)
        strengths, pairs = (
            strengths_in(standing, fought, range(len(fought))),
            pairs_in(standing, fought, range(len(fought))),
        )
    answered = Counter(answer.model for answer in transcript.answers if answer.text)
    others = sorted(scores.keys() - set(fought), key=lambda model: (-answered[model], model))
    unranked = [Strength(model, None, None, None, None) for model in others]
    uneven = [part for part in WEIGHTS if part not in shared and any(observed[model][part] for model in fought)]
    return Ranking(scores, [*strengths, *unranked], pairs, sorted(thin), uneven)


def _questions_in(values: list[_Value]) -> int:
    return len({each.question for each in values})


def _weighted(parts: Mapping[str, float | None], names: Iterable[str]) -> float:
    """A part that could not be measured is absent, not zero: the other weights are scaled up."""
    measured = [(WEIGHTS[name], part) for name in names if (part := parts[name]) is not None]
    return sum(weight * part for weight, part in measured) / sum(weight for weight, _ in measured)


def _duel_points(duel: Duel) -> float:
    """The points of seat A, from 1 to 10. The two seats' points add up to 11."""
    assert duel.winner and duel.confidence is not None
    return 5.5 + 4.5 * duel.confidence * (2 * SHARE_OF_A[duel.winner] - 1)


def _observe(transcript: Transcript, *, by_rival: bool) -> dict[str, _Observed]:
    """`by_rival` gives each rival the same weight. Those who play on would lose for meeting only the strong."""
    observed: dict[str, _Observed] = defaultdict(lambda: {part: [] for part in WEIGHTS})
    judged = [duel for duel in transcript.duels if duel.winner]
    meetings = Counter(frozenset((duel.a, duel.b)) for duel in judged)
    for duel in judged:
        weight = 1 / meetings[frozenset((duel.a, duel.b))] if by_rival else 1
        observed[duel.a]["peer"].append(_Value(duel.question, _duel_points(duel) / 10, weight))
        observed[duel.b]["peer"].append(_Value(duel.question, (11 - _duel_points(duel)) / 10, weight))
    for challenge in transcript.challenges:
        if challenge.points is not None:
            observed[challenge.attacker]["challenge"].append(_Value(challenge.question, challenge.points / 10))
    for model, question, similarity in similarities(transcript.answers, transcript.repeats):
        observed[model]["consistency"].append(_Value(question, similarity))
    return observed


def _score(observed: _Observed, transcript: Transcript, battle: Battle) -> Score:
    """Without duels there is none: the other parts say nothing of the contestant's answers."""
    parts = {
        name: fmean([v.value for v in own], [v.weight for v in own]) if own else None for name, own in observed.items()
    }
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
        for question, value, weight in values:
            sums[numbers[question]] += weight * value
            counts[numbers[question]] += weight
        parts.append(Part(WEIGHTS[name], sums, counts))
    return half_width(parts, abs(seed))
