"""Results go to stdout, and everything else to stderr."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from appliance.core.wording import printable

if TYPE_CHECKING:
    from appliance.render.blocks import View

T = TypeVar("T")
_UNWRAPPED = 120  # columns, when the output is not a terminal


def show(document: T, render: "Callable[[T], View | str]", json_wanted: bool) -> None:
    if json_wanted:
        from appliance.render.data import as_json

        sys.stdout.write(as_json(document))
    elif isinstance(rendered := render(document), str):
        print(printable(rendered))  # unwrapped, so that hashes and diffs can be copied
    else:
        from rich.console import Console

        from appliance.render.terminal import for_terminal

        Console(width=None if sys.stdout.isatty() else _UNWRAPPED, highlight=False).print(for_terminal(rendered))


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
