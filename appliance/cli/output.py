"""Results go to stdout, and everything else to stderr."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from appliance.core.wording import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_UNWRAPPED = 120  # columns, when the output is not a terminal


def _as_plain_data(value: object) -> object:
    return str(value) if isinstance(value, Path) else vars(value)


def as_json(document: object) -> str:
    return json.dumps(document, indent=1, allow_nan=False, default=_as_plain_data) + "\n"


def show(document: Any, render: "Callable[[Any], RenderableType]", json_wanted: bool) -> None:
    if json_wanted:
        sys.stdout.write(as_json(document))
        return
    if isinstance(rendered := render(document), str):
        print(printable(rendered))  # unwrapped, so that hashes and diffs can be copied
        return
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else _UNWRAPPED, highlight=False).print(rendered)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
