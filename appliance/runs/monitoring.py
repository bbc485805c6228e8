"""Repeats cycles of monitoring on a schedule."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from appliance.core.errors import ApplianceError
from appliance.core.progress import Progress
from appliance.runs import preflight
from appliance.runs.preflight import Workspace

INTERVAL_S = 6 * 3600
_LONGEST_SLEEP_S = 30  # a sleep does not count the time that a machine is suspended


def next_cycle_after(now: float) -> float:
    """The next of 00, 06, 12 and 18 UTC."""
    return (now // INTERVAL_S + 1) * INTERVAL_S


def keep_monitoring(cycle: Callable[[], None], progress: Progress) -> NoReturn:
    """If a cycle is still running when the next is due, that one is skipped."""
    while True:
        try:
            cycle()
        except (ApplianceError, OSError) as error:
            progress.note(f"This cycle stopped: {error}")
        due = next_cycle_after(time.time())
        progress.note(f"The next cycle starts at {datetime.fromtimestamp(due, UTC):%Y-%m-%d %H:%M} UTC.")
        while (left_s := due - time.time()) > 0:
            time.sleep(min(left_s, _LONGEST_SLEEP_S))


def check_before_monitoring(file: Path, workspace: Workspace) -> None:
    """A wrong file is refused now, and an approval asked for now. Either would otherwise be logged every six hours."""
    preflight.prepare("monitor", preflight.configure("monitor", [str(file)]), workspace)
