"""The rules that turn scores into outcomes."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from appliance.evals.arena.rounds import Scores

UPVOTE = 60  # of 100
LIVE_SCALE, PANEL_SCALE = 10, 100
DECISIVE_SHARE = 0.3  # of the scale


@dataclass(frozen=True)
class Decision:
    order: list[str]  # best first
    winner: str | None  # None: no clear winner, which is a draw for all
    decided_by: str  # "picks", "mean" or "id"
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


def decide(ballots: dict[str, Scores]) -> Decision | None:
    """Most picks, then the higher mean, then the lowest id. Without a ballot the round is missing, and no draw."""
    if not ballots:
        return None
    picks = {judge: leader_of(scores) for judge, scores in ballots.items()}
    votes, names = Counter(picks.values()), next(iter(ballots.values()))
    means = {name: round(fmean(scores[name] for scores in ballots.values()), 9) for name in names}
    order = sorted(names, key=lambda name: (-votes[name], -means[name], name))
    first, second = order[:2]
    decided_by = "picks" if votes[first] > votes[second] else "mean" if means[first] > means[second] else "id"
    upvotes = {name: sum(scores[name] >= UPVOTE for scores in ballots.values()) for name in names}
    return Decision(order, None if decided_by == "id" else first, decided_by, picks, means, upvotes)
