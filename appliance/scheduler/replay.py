"""Answers calls from the record: a reply is reused whenever model and request are the same."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

from appliance.core.asking import Asking, Unusable
from appliance.core.calls import OWN_PHASES, REPLACED, RETRY, Call, Reply, phase_of
from appliance.core.errors import ApplianceError
from appliance.scheduler.record import Record, stored_request
from appliance.scheduler.stepper import Stepper

T = TypeVar("T")
_without_seed = partial(re.compile(r'"seed":\d+').sub, "", count=1)


class ReplyCache:
    """Finds the replies of earlier attempts, under any key. Each attempt needs a new one."""

    def __init__(self, record: Record) -> None:
        self._record = record

    def reply_to(self, call: Call) -> Reply | None:
        """Copies a reply that it finds under another key to the call's own."""
        if (reply := _reply_under_own_key(self._record, call)) is not None:
            return reply
        # A timed call and a ping measure the moment at which they are made.
        if not self._rows or call.prompt.timed or call.prompt.once:
            return None
        for row in self._rows.get(hash(_without_seed(stored_request(call))), []):
            key, request, reply, load_id = self._record.call_in(row)
            if not _is_request_of(call, request):
                continue
            if key.startswith(f"{RETRY}/row"):  # `Record.reopen` rejected it, and so any older reply that it copied
                return None
            if (phase_of(key) == REPLACED or phase_of(key) not in OWN_PHASES) and not (
                reply.failure or reply.details.reused
            ):
                reply = replace(reply, details=replace(reply.details, reused=True))
                self._record.add_replies([(call, reply)], load_id)
                return reply
        return None

    @cached_property
    def _rows(self) -> dict[int, list[int]]:
        """Indexes the record before the first new call, so that the order in which new calls finish changes nothing."""
        rows = defaultdict(list)
        for row, request in self._record.requests():
            rows[hash(_without_seed(request))].append(row)
        return rows


def _reply_under_own_key(record: Record, call: Call) -> Reply | None:
    stored = record.call_under(call.key)
    return stored[1] if stored and _is_request_of(call, stored[0]) else None


def _is_request_of(call: Call, stored: str) -> bool:
    request, is_greedy = stored_request(call), not call.prompt.generation.temperature
    return stored == request or (is_greedy and _without_seed(stored) == _without_seed(request))


def replay(
    method: Asking[T], seed: int, record: Record, on_event: Callable[[object], None] = lambda _: None
) -> Stepper[T]:
    """Runs a method as far as the record answers it, without a model and without writing."""
    stepper = Stepper(method, seed, partial(_reply_under_own_key, record), on_event)
    with closing(stepper), suppress(ApplianceError):  # the method may fail for lack of a usable reply
        stepper.advance({})
    record.used_keys = stepper.answered_keys if stepper.done else None
    return stepper


def failed_keys(method: Asking[Any], seed: int, record: Record) -> list[str]:
    """Returns the keys of the calls that failed, or whose reply the method could not use."""
    events: list[object] = []
    replay(method, seed, record, events.append)
    unusable = {event.key for event in events if isinstance(event, Unusable)}
    asked = (call for call in record.calls() if call.phase not in OWN_PHASES)
    return [call.key for call in asked if call.reply.failure or call.key in unusable]
