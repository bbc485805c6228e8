"""Progress on stderr: a bar with an ETA on a terminal, plain lines otherwise."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from appliance.cli.output import say
from appliance.core.progress import Advance
from appliance.core.wording import printable, size_text

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.progress import Progress, ProgressColumn

LINE_INTERVAL_S = 15


def bar_display(*columns: "ProgressColumn", above: "RenderableType | None" = None) -> "Progress":
    from rich import progress as bars
    from rich.console import Console

    class Display(bars.Progress):
        def get_renderables(self) -> "Iterator[RenderableType]":
            yield from filter(None, [above])
            yield from super().get_renderables()

    return Display(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        *columns,
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,  # drawing competes with timed calls for the cores
        speed_estimate_period=600,
        redirect_stdout=False,
    )


@contextmanager
def byte_progress(description: str, total_bytes: int | None) -> Iterator[Advance]:
    if not sys.stderr.isatty():
        yield _Lines(description, total_bytes).advance
        return
    from rich import progress as bars

    figures = (bars.DownloadColumn(), bars.TransferSpeedColumn(), bars.TimeRemainingColumn())
    with bar_display(*(figures if total_bytes else (bars.TimeElapsedColumn(),))) as display:
        task = display.add_task(printable(description), total=total_bytes)
        yield lambda length: display.advance(task, length)


class _Lines:
    def __init__(self, description: str, total_bytes: int | None) -> None:
        self._description = f"{description} ({size_text(total_bytes)})" if total_bytes else description
        self._done = 0
        self._last_line_at = time.monotonic()
        say(self._description)

    def advance(self, length: int) -> None:
        self._done += length
        if time.monotonic() - self._last_line_at > LINE_INTERVAL_S:
            self._last_line_at = time.monotonic()
            say(f"{self._description}: {size_text(self._done)} done")
