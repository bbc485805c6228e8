"""Building blocks for the terminal, in which every value stays plain text."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table

from appliance.render.terminal import plain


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
