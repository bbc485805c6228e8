"""The race that the live scores drive. It is for show, and decides nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from appliance.evals.arena.panel import LIVE_SCALE
from appliance.evals.arena.rounds import Scores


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
