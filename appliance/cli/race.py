"""The arena's live race on a terminal: a lane and a health bar for each contestant of the latest round."""

from collections import defaultdict

from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.table import Table

from appliance.evals.arena.rounds import Scores, TurnScored
from appliance.evals.arena.scoring import lanes
from appliance.render.terminal import plain

_LANE_WIDTH, _HEALTH_WIDTH = 24, 10


class Race:
    def __init__(self) -> None:
        self._scored: dict[str, list[Scores]] = defaultdict(list)
        self._picture = Group()

    def add(self, event: TurnScored) -> str:
        """Returns the turn in one line, for output that is no terminal."""
        (scored := self._scored[event.scenario]).append(event.scores)
        heading = f"{event.scenario}, turn {len(scored)} of {event.turns}"
        grid = Table.grid(padding=(0, 1))
        for name, lane in lanes(scored, event.turns).items():
            track = plain(("─" * round(lane.distance * _LANE_WIDTH) + "▶").ljust(_LANE_WIDTH + 1, "·"), "cyan")
            health = ProgressBar(1, lane.health, _HEALTH_WIDTH, complete_style="green", finished_style="green")
            grid.add_row(plain(name), track, health, plain(f"{lane.health:.0%}"))
        self._picture = Group(plain(heading, "bold"), grid, "")
        return f"{heading}: {', '.join(f'{name} {score:g}' for name, score in event.scores.items())}"

    def __rich__(self) -> Group:
        return self._picture
