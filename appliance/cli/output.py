"""Results go to stdout, and everything else to stderr."""

import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from appliance.core.wording import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

_UNWRAPPED = 120  # columns, when the output is not a terminal


def as_json(document: object) -> str:
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def show(document: Any, render: "Callable[[Any], RenderableType]", json_wanted: bool) -> None:
    if json_wanted:
        sys.stdout.write(as_json(document))
        return
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else _UNWRAPPED, highlight=False).print(render(document))


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
