"""Runs cycles of monitoring, one at a time."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from appliance.core.errors import ApplianceError, InputError
from appliance.core.files import exclusive_lock
from appliance.core.progress import Progress
from appliance.runs import preflight
from appliance.runs.preflight import Workspace

INTERVAL_S = 6 * 3600
_LONGEST_SLEEP_S = 30  # a sleep does not count the time that a machine is suspended


def next_cycle_after(now: float) -> float:
    """The next of 00, 06, 12 and 18 UTC."""
    return (now // INTERVAL_S + 1) * INTERVAL_S


@contextmanager
def alone(file: Path, runs_dir: Path) -> Iterator[None]:
    """A second cycle of this file is refused. That of another file waits, since it would spoil the timings."""
    if not file.is_file():
        raise InputError(f"There is no file {file}. Check the path.")
    runs_dir.mkdir(parents=True, exist_ok=True)
    with ExitStack() as locks:
        try:
            locks.enter_context(exclusive_lock(file, wait=False))
        except BlockingIOError as error:
            raise ApplianceError(
                f"A cycle of {file} is still running, and cycles never overlap. Wait for it."
            ) from error
        locks.enter_context(exclusive_lock(runs_dir))
        yield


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
