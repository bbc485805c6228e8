"""Gets a call through to its endpoint: within its limits, past passing faults, and never calling an outage a result."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Iterator

from appliance.core.backend import Backend, PassingFault
from appliance.core.calls import CHECK, RETRY, WARM_UP, Call, Probe, Reply
from appliance.core.errors import OperatorError
from appliance.core.models import Endpoint, Model
from appliance.engine.budget import Budget
from appliance.engine.gate import Gate
from appliance.engine.own_calls import checks_for, warm_up_for
from appliance.engine.record import Record

OUTAGE_PAUSES_S: tuple[float, ...] = (0.25, 0.5, 1, 2, 4, 8, 16)
STRIKE_PAUSE_S = 0.1
_MOST_STRIKES = 8  # faults of one call while its endpoint answers others
_LONGEST_WAIT_S = 600


class _Line:
    """What all the models behind one base URL share."""

    def __init__(self, concurrency: int) -> None:
        self.seats = asyncio.Semaphore(concurrency)
        self.closed_until = 0.0  # by Retry-After


class Endpoints:
    def __init__(self, backend: Backend, record: Record, budget: Budget, this_machine: Gate) -> None:
        self._backend = backend
        self._record = record
        self._budget = budget
        self._this_machine = this_machine
        self._other_machines: dict[str, Gate] = defaultdict(Gate)
        self._lines: dict[str, _Line] = {}
        self._warm: set[str] = set()
        self._checks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._checked: set[str] = set()
        self._given_up: dict[str, OperatorError] = {}

    async def check(self, model: Model) -> None:
        """A wrong key or a server that is down shows now, and not after hours of local work."""
        async with self._checks[model.name]:
            for call in [] if model.is_local or model.name in self._checked else checks_for(model):
                async with self._line(call).seats:
                    await self._confirm_health(call, iter(OUTAGE_PAUSES_S))
            self._checked.add(model.name)

    def give_up(self, model: Model, outage: OperatorError) -> None:
        """Its waiting calls then fail at once, and do not each sit out the same pauses."""
        self._given_up.setdefault(model.name, outage)

    async def answer(self, call: Call) -> Reply:
        endpoint = _endpoint_of(call)
        # An endpoint on loopback may share our GPU and cores, so timed calls on either side exclude the other.
        gate = self._this_machine if endpoint.on_this_machine else self._other_machines[endpoint.host]
        # A call keeps its seat while it backs off, so an endpoint in trouble gets fewer requests.
        async with self._line(call).seats, gate.alone() if call.prompt.timed else gate.shared():
            if isinstance(call.prompt, Probe):
                return await self._attempt(call)
            if call.prompt.timed and call.model.name not in self._warm:
                self._warm.add(call.model.name)
                self._record.add_own(WARM_UP, warm_up := warm_up_for(call), await self._persist(warm_up))
            return await self._persist(call)

    def _line(self, call: Call) -> _Line:
        endpoint = _endpoint_of(call)
        if endpoint.base_url not in self._lines:
            self._lines[endpoint.base_url] = _Line(endpoint.concurrency)
        return self._lines[endpoint.base_url]

    async def _persist(self, call: Call) -> Reply:
        """A failure is returned only when the endpoint has just shown that it answers other calls."""
        pauses, strikes = iter(OUTAGE_PAUSES_S), 0
        while True:
            try:
                if (reply := await self._attempt(call)).failure:
                    await self._confirm_health(checks_for(call.model)[0], pauses)
                return reply
            except PassingFault as fault:
                strikes += 0 if fault.busy else fault.strikes
                if strikes >= _MOST_STRIKES:
                    return fault.reply
                self._record.add_own(RETRY, call, fault.reply)
                if fault.busy:
                    await self._back_off(call, fault, pauses)
                    continue
                if (
                    strikes > 1
                    and fault.reply.failure
                    and await self._confirm_health(checks_for(call.model)[0], pauses)
                ):
                    strikes = 0  # it was an outage, and is over
                await asyncio.sleep(STRIKE_PAUSE_S * strikes)

    async def _confirm_health(self, check: Call, pauses: Iterator[float]) -> bool:
        """Waits until the endpoint answers, and says whether that took more than one try."""
        waited = False
        while True:
            try:
                reply = await self._attempt(check)
            except PassingFault as fault:
                if fault.reply.failure:
                    self._record.add_own(CHECK, check, fault.reply)
                    await self._back_off(check, fault, pauses)
                    waited = True
                    continue
                reply = fault.reply
            self._record.add_own(CHECK, check, reply)
            if reply.failure:
                raise _outage(check, reply.failure)
            return waited

    async def _attempt(self, call: Call) -> Reply:
        if outage := self._given_up.get(call.model.name):
            raise outage
        line = self._line(call)
        while (wait_s := line.closed_until - time.monotonic()) > 0:
            await asyncio.sleep(wait_s)
        async with self._budget.reserving(call.model.name, self._backend.most_tokens(call)):
            try:
                reply = await self._backend.request(call)
            except PassingFault as fault:
                self._budget.charge(call.model.name, fault.reply)
                raise
            self._budget.charge(call.model.name, reply)
            return reply

    async def _back_off(self, call: Call, fault: PassingFault, pauses: Iterator[float]) -> None:
        if fault.retry_after_s > _LONGEST_WAIT_S:
            raise _outage(call, f"{fault}; it asks to wait {fault.retry_after_s / 60:.0f} minutes")
        if (pause_s := next(pauses, None)) is None:
            raise _outage(call, str(fault))
        line = self._line(call)
        line.closed_until = max(line.closed_until, time.monotonic() + fault.retry_after_s)
        await asyncio.sleep(pause_s * random.uniform(0.75, 1.25))


def _endpoint_of(call: Call) -> Endpoint:
    assert isinstance(call.model.source, Endpoint)
    return call.model.source


def _outage(call: Call, cause: str) -> OperatorError:
    return OperatorError(
        f"{call.model.name} at {_endpoint_of(call).base_url} does not answer ({cause}). Check the server."
    )
