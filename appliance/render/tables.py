"""Building blocks for the terminal, in which every value stays plain text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from appliance.core.wording import printable

NOT_MEASURED = "-"


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style=style)


def figure(value: float | None, form: str = ".1f", scale: float = 1) -> str:
    return NOT_MEASURED if value is None else format(value * scale, form)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A heading that starts with ">" is over numbers, which align right and never wrap."""
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in headings:
        numeric = heading.startswith(">")
        result.add_column(
            plain(heading.lstrip(">")), justify="right" if numeric else "left", no_wrap=numeric, overflow="fold"
        )
    for row in rows:
        result.add_row(*map(plain, row))
    return result


@dataclass(frozen=True)
class Grid:
    """A table for the terminal, the page and the Markdown summary alike."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""


def drawn(grids: Iterable[Grid]) -> Iterator[RenderableType]:
    for grid in grids:
        if grid.rows:
            yield from (plain(grid.title, "bold"), table(grid.headings, grid.rows))
            yield plain(f"{grid.note}\n" if grid.note else "", "dim")


def with_range(value: float | None, interval: Sequence[float] | None) -> str:
    """A share, whose interval is lopsided near 0 and 1."""
    return figure(value, ".1%") + (f" ({100 * interval[0]:.0f}-{100 * interval[1]:.0f})" if interval else "")


def with_margin(value: float | None, interval: Sequence[float] | None, form: str, scale: float = 1) -> str:
    if value is None or interval is None:
        return figure(value, form, scale)
    margin = max(interval[1] - value, value - interval[0])
    return f"{figure(value, form, scale)} ±{figure(margin, form.lstrip('+'), scale)}"


def strength_text(row: dict[str, Any]) -> str:
    return with_margin(row["strength"], row["strength_interval"], "+.2f")
