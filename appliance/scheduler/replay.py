"""Runs a method as far as its record answers it. It needs no model, and writes nothing."""

from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, TypeVar

from appliance.core.asking import Asking, Unusable
from appliance.core.calls import OWN_PHASES, phase_of
from appliance.core.errors import ApplianceError
from appliance.scheduler.record import Record
from appliance.scheduler.stepper import Stepper

T = TypeVar("T")


def replay(method: Asking[T], seed: int, record: Record, hear: Callable[[object], None] = lambda _: None) -> Stepper[T]:
    # The method may end in an error for the very lack of a usable reply. It is then not done.
    with closing(stepper := Stepper(method, seed, record.reply_to, hear)), suppress(ApplianceError):
        stepper.advance({})
    return stepper


def failed_keys(method: Asking[Any], seed: int, record: Record) -> list[str]:
    """Of the calls that failed, and of those whose reply the method could not use."""
    events: list[object] = []
    replay(method, seed, record, events.append)
    unusable = {event.key for event in events if isinstance(event, Unusable)}
    asked = (call for call in record.calls() if phase_of(call.key) not in OWN_PHASES)
    return [call.key for call in asked if call.reply.failure or call.key in unusable]
