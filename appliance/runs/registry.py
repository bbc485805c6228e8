"""The kinds of run. An eval is imported only when it is used, so that `appliance --help` is instant."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from appliance.core.errors import InputError

if TYPE_CHECKING:
    from appliance.config.battle_file import RunFile
    from appliance.evals.kind import Eval

# Each kind's name, which is also its command, with its folder in evals/ and its line of help.
KINDS = {
    "battle": ("battle", "Rank the models of a battle file. An unfinished run of it goes on."),
    "speed": ("speed", "Measure latency and tokens a second, one call at a time."),
    "fidelity": ("fidelity", "Measure how far files stray from a reference, by KL divergence."),
    "grade": ("grading", "Have a blind judge grade answers from 0 to 100. An unfinished run of the file goes on."),
    "arena": (
        "arena",
        "Play customer-service scenarios before a panel of judges. An unfinished run of the file goes on.",
    ),
    "vision": (
        "vision",
        "Measure how well models find defects in labelled images. An unfinished run of the file goes on.",
    ),
    "ping": ("ping", "Call each model once, with no retry. Exits with 1 unless all answer."),
    "monitor": ("monitor", "Measure availability, speed and grades every six hours."),
}


def eval_of(kind: str) -> "Eval[Any, Any, Any]":
    if kind not in KINDS:
        raise InputError(
            f"This release knows no run of the kind {kind}, only {', '.join(KINDS)}. Check it, or upgrade."
        )
    found: Eval[Any, Any, Any] = import_module(f"appliance.evals.{KINDS[kind][0]}.kind").EVAL
    return found


@cache
def file_schema() -> "type[RunFile]":
    """The battle file with the keys of every kind, since one file serves them all."""
    schemas = dict.fromkeys(eval_of(kind).file for kind in KINDS)
    extensions = (each for each in schemas if not any(each in other.__mro__[1:] for other in schemas))
    return type("AnyRunFile", tuple(extensions), {})
