"""What happened in the arena, as the record keeps it, and the rules that turn its scores into outcomes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from appliance.render.data import PRIVATE

SILENCE = "(no reply)"  # providers reject an empty message
Scores = dict[str, float]  # by contestant
UPVOTE = 60  # of 100
LIVE_SCALE, PANEL_SCALE = 10, 100
DECISIVE_SHARE = 0.3  # of the scale


@dataclass(frozen=True)
class Utterance:
    """A contestant's part in one turn."""

    text: str | None  # None after a technical failure, which takes it out of the round
    cut_off: bool = False
    drafts: dict[str, str | None] = field(default_factory=dict)  # of a council's members
    calls: list[str] = field(default_factory=list, metadata=PRIVATE)  # their keys, for the cost


@dataclass(frozen=True)
class Turn:
    said: dict[str, Utterance]
    live: Scores | None = None  # 0 to 10


@dataclass(frozen=True)
class Round:
    scenario: str
    turns: list[Turn]
    ballots: dict[str, Scores]  # by judge, 0 to 100
    aspects: list[str] = field(default_factory=list)
    misses: dict[str, dict[str, list[bool]]] = field(default_factory=dict)  # by judge and contestant, for each aspect


@dataclass(frozen=True)
class TurnScored:
    """Told to whoever draws the race."""

    scenario: str
    turns: int
    scores: Scores


@dataclass(frozen=True)
class PanelDecision:
    order: list[str]  # best first
    winner: str | None  # None: no clear winner, which is a draw for all
    decided_by: Literal["picks", "mean", "id"] | None  # None: the round was not judged
    picks: dict[str, str | None]  # by judge
    means: Scores
    upvotes: dict[str, int]


def leader_of(scores: Scores) -> str | None:
    """A judge who puts several first has picked none."""
    best = [name for name, score in scores.items() if score == max(scores.values())]
    return best[0] if len(best) == 1 else None


def is_decisive(live: Scores) -> bool:
    first, second = sorted(live.values(), reverse=True)[:2]
    return round((first - second) / LIVE_SCALE, 9) >= DECISIVE_SHARE


def decide(ballots: dict[str, Scores]) -> PanelDecision:
    """Most picks, then the higher mean, then the lowest id. Without a ballot the round is missing, and no draw."""
    if not ballots:
        return PanelDecision([], None, None, {}, {}, {})
    picks = {judge: leader_of(scores) for judge, scores in ballots.items()}
    votes, names = Counter(picks.values()), next(iter(ballots.values()))
    means = {name: round(fmean(scores[name] for scores in ballots.values()), 9) for name in names}
    order = sorted(names, key=lambda name: (-votes[name], -means[name], name))
    first, second = order[:2]
    decided_by: Literal["picks", "mean", "id"] = (
        "picks" if votes[first] > votes[second] else "mean" if means[first] > means[second] else "id"
    )
    upvotes = {name: sum(scores[name] >= UPVOTE for scores in ballots.values()) for name in names}
    return PanelDecision(order, None if decided_by == "id" else first, decided_by, picks, means, upvotes)


@dataclass(frozen=True)
class Lane:
    distance: float  # the share of all points of the round that it has so far
    health: float  # falls by its gap to each turn's best reply


def lanes(scored: Sequence[Scores], turns: int) -> dict[str, Lane]:
    """After the turns that are scored. One that is missing from a turn has dropped out, and stands still."""
    most, names = LIVE_SCALE * turns, sorted({name for scores in scored for name in scores})
    return {
        name: Lane(
            distance=sum(scores.get(name, 0) for scores in scored) / most,
            health=1 - sum(max(scores.values()) - scores[name] for scores in scored if name in scores) / most,
        )
        for name in names
    }
