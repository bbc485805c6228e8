"""A view on a terminal. No text in it acts as markup or as an escape sequence."""

from collections.abc import Iterator
from itertools import pairwise

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text as RichText

from appliance.core.wording import printable
from appliance.render.blocks import Media, Table, Text, View

_STYLES = {"": "", "soft": "dim", "warning": "yellow"}


def plain(text: object, style: str = "") -> RichText:
    return RichText(printable(str(text)), style=style)


def for_terminal(view: View) -> Group:
    return Group(*_parts(view.shown_on(Media.TERMINAL)))


def _parts(view: View) -> Iterator[RenderableType]:
    yield from (plain(f"Warning: {line}", "yellow") for line in view.alerts)
    if decision := view.decision:
        yield from (plain(decision.headline, "bold"), *map(plain, decision.evidence), plain(""))
    yield from (plain(text, style) for text, style in ((view.title, "bold"), (view.subtitle, "")) if text)
    yield from (plain(f"Warning: {line}", "yellow") for line in view.warnings)
    follows_text = bool(view.title or view.alerts or view.warnings)
    for before, block in pairwise([None, *view.blocks]):
        if isinstance(block, Table):
            yield from [""] if before or follows_text else []
            yield from _table(block)
        elif isinstance(block, Text):
            yield from [""] if isinstance(before, Table) else []
            yield plain(block.text, _STYLES[block.style])
    if finding := view.finding:
        yield plain(f"\n{finding.headline}", "bold")
        yield from map(plain, finding.evidence)
        yield plain(finding.note, "dim")


def _table(table: Table) -> Iterator[RenderableType]:
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading, numeric in table.columns:
        drawn.add_column(plain(heading), justify="right" if numeric else "left", no_wrap=numeric, overflow="fold")
    for row in table.cells:
        drawn.add_row(*map(plain, row))
    if table.title:
        yield plain(table.title, "bold")
    yield drawn
    if table.note:
        yield plain(table.note, "dim")
