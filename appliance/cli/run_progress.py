"""A run's progress on stderr: bars with an ETA on a terminal, and plain lines otherwise."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

import click
from rich import progress as bars
from rich.console import Group
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text as RichText

from appliance.cli.output import say
from appliance.cli.progress import LINE_INTERVAL_S, bar_display, byte_progress
from appliance.core.asking import Upcoming
from appliance.core.calls import Call
from appliance.core.models import Model
from appliance.core.progress import Advance, Progress
from appliance.core.wording import counted, duration_text, printable, usd_text
from appliance.evals.arena.rounds import Scores, TurnScored, lanes
from appliance.evals.battle.result import BattleResult
from appliance.evals.common.result import Result
from appliance.render.figures import with_range
from appliance.render.terminal import plain

_LANE_WIDTH, _HEALTH_WIDTH = 24, 10


class Race:
    """An arena's live scores: a lane and a health bar for each contestant of the latest round."""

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


class _Eta(bars.TimeRemainingColumn):
    """One for the whole run: from the calls so far, and after a battle's first stage the time to its end."""

    def render(self, task: bars.Task) -> RichText:
        if (due := task.fields.get("due")) is not None:
            return plain(f"ends in about {duration_text(due - time.monotonic())}", "progress.remaining")
        return super().render(task) if task.fields.get("eta") else plain("")


class TerminalProgress(Progress):
    """The totals come from a rehearsal, so a real run may pass them or stay under them."""

    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self.partial: Result | None = None
        self.is_interactive = self._live and sys.stdin.isatty()

    def confirm(self, question: str) -> bool:
        return self.is_interactive and click.confirm(question, default=False, err=True)

    def task(self, description: str, total_bytes: int | None) -> AbstractContextManager[Advance]:
        return byte_progress(description, total_bytes)

    def running(self, expected: Mapping[str, int]) -> AbstractContextManager[object]:
        self._expected = Counter(expected)
        self._done: Counter[str] = Counter()
        self._last_line_at = time.monotonic()
        self._resident = self._cost = ""
        self._race = Race()
        columns = (bars.MofNCompleteColumn(), bars.TimeElapsedColumn(), _Eta())
        self._display = bar_display(*columns, above=self._race)
        self._tasks = {phase: self._display.add_task(phase, False, total) for phase, total in expected.items()}
        self._overall = self._display.add_task("all calls", total=self._expected.total(), eta=True)
        return self._display if self._live else nullcontext()

    def answered(self, call: Call, *, reused: bool) -> None:
        phase = call.phase
        self._done[phase] += 1
        is_last = self._done[phase] == self._expected[phase]
        self._expected[phase] = max(self._expected[phase], self._done[phase])
        if self._live:
            self._draw(phase, reused)
        elif not reused and is_last:
            self._line(f"{phase}: {counted(self._done[phase], 'call')} done")
        elif not reused and time.monotonic() - self._last_line_at > LINE_INTERVAL_S:
            self._line(f"{phase}: {self._done[phase]} of {self._expected[phase]} calls")

    def loading(self, model: Model) -> None:
        self._resident = f"; now {printable(model.name)}"
        if self._live:
            self._describe()
        else:
            self._line(f"loading {model.name}")

    def note(self, text: str) -> None:
        say(text)

    def interim(self, result: Result) -> None:
        if not (isinstance(result, BattleResult) and (decision := result.decision) and decision.stages):
            return
        shares = (
            f"{row.model} {with_range(row.win_share, row.win_share_interval, '.0%')}"
            for row in result.ranking
            if row.win_share is not None
        )
        say(f"After {decision.questions} questions, duels won against the best other: {', '.join(shares)}")
        if seconds := decision.seconds_needed:
            say(str(decision.next_step))
            self._display.update(self._overall, due=time.monotonic() + seconds)

    def stopped(self, result: Result) -> None:
        self.partial = result

    def on_event(self, event: object) -> None:
        if isinstance(event, Upcoming):
            for phase, calls in event.calls.items():
                self._expected[phase] = self._done[phase] + calls
        if isinstance(event, TurnScored):
            line = self._race.add(event)
            if not self._live:
                self._line(line)

    def spent(self, usd: float | None) -> None:
        self._cost = f", cost {usd_text(usd)}"
        if self._live:
            self._describe()

    def _describe(self) -> None:
        self._display.update(self._overall, description=f"all calls{self._cost}{self._resident}")

    def _draw(self, phase: str, reused: bool) -> None:
        if phase not in self._tasks:
            self._tasks[phase] = self._display.add_task(phase)
        for task, done, total in (
            (self._tasks[phase], self._done[phase], self._expected[phase]),
            (self._overall, self._done.total(), self._expected.total()),
        ):
            if reused:  # such calls took no time, and must not shorten the ETA
                self._display.reset(task, completed=done, total=total)
            else:
                self._display.start_task(task)
                self._display.update(task, completed=done, total=total)

    def _line(self, text: str) -> None:
        self._last_line_at = time.monotonic()
        say(f"[{self._done.total()}/{self._expected.total()}{self._cost}] {text}")
