"""From a transcript to the ranking."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from appliance.methods.battle.consistency import consistency_of
from appliance.methods.battle.transcript import Duel, Transcript
from appliance.stats.bradley_terry import Matrix, finite_fit
from appliance.stats.gaps import brackets, is_separated
from appliance.stats.summaries import mean

_WEIGHTS = (0.55, 0.35, 0.10)


@dataclass(frozen=True)
class Parts:
    """Each from 0 to 1, or None where it could not be measured."""

    peer: float | None
    challenge: float | None
    consistency: float | None

    @property
    def score(self) -> float | None:
        parts = (self.peer, self.challenge, self.consistency)
        measured = [(weight, part) for weight, part in zip(_WEIGHTS, parts, strict=True) if part is not None]
        return sum(w * part for w, part in measured) / sum(w for w, _ in measured) if measured else None


@dataclass(frozen=True)
class Place:
    model: str
    parts: Parts
    strength: float | None  # None for a model without a judged duel
    se: float | None
    group: int
    beats_the_place_above: bool  # clearly, in the duels, although its score is lower


def duel_points(duel: Duel, model: str) -> float | None:
    if duel.winner is None or duel.confidence is None:
        return None
    if duel.winner == "tie":
        return 5.5
    won = (duel.winner == "a") == (duel.a == model)
    return 5.5 + (4.5 if won else -4.5) * duel.confidence


def parts_of(transcript: Transcript, model: str) -> Parts:
    peer = mean(duel_points(duel, model) for duel in transcript.duels if model in (duel.a, duel.b))
    challenge = mean(challenge.points for challenge in transcript.challenges if challenge.attacker == model)
    return Parts(
        None if peer is None else peer / 10,
        None if challenge is None else challenge / 10,
        consistency_of(answer for answer in (*transcript.answers, *transcript.repeats) if answer.model == model),
    )


def rank(transcript: Transcript, models: list[str]) -> list[Place]:
    """The order follows the score. The brackets come from the duels alone."""
    parts = {model: parts_of(transcript, model) for model in models}
    order = sorted(models, key=lambda model: (-(parts[model].score or -1), model))
    fought = [model for model in order if parts[model].peer is not None]
    index = {model: number for number, model in enumerate(fought)}
    wins = _wins(transcript.duels, index)
    fit = finite_fit(wins) if fought else None
    gaps = [a in index and b in index and is_separated(wins, index[a], index[b]) for a, b in pairwise(order)]
    places: list[Place] = []
    for model, group, gap_above in zip(order, brackets(gaps), [False, *gaps], strict=True):
        strength, se = None, None
        if fit and model in index:
            strength, se = float(fit.strengths[index[model]]), float(fit.standard_errors[index[model]])
        upset = gap_above and (strength or 0) > (places[-1].strength or 0)
        places.append(Place(model, parts[model], strength, se, group, upset))
    return places


def _wins(duels: list[Duel], index: dict[str, int]) -> Matrix:
    wins = np.zeros((len(index), len(index)))
    for duel in duels:
        # Ties stay out of the fit: it counts decisive duels only.
        if duel.winner in ("a", "b"):
            winner, loser = (duel.a, duel.b) if duel.winner == "a" else (duel.b, duel.a)
            wins[index[winner], index[loser]] += 1
    return wins
