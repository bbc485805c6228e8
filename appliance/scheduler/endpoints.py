"""Gets a call through to its endpoint: within its limits, past passing faults, and never calling an outage a result."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Iterator

from appliance.core.backend import AskAgain, Backend, PassingFault, RateLimited
from appliance.core.calls import CHECK, RETRY, WARM_UP, Call, Reply
from appliance.core.errors import OperatorError
from appliance.core.models import Endpoint, Model
from appliance.scheduler.budget import Budget
from appliance.scheduler.gate import Gate
from appliance.scheduler.own_calls import checks_for, warm_up_for
from appliance.scheduler.record import Record
from appliance.scheduler.served import ServedModels

OUTAGE_PAUSES_S: tuple[float, ...] = (0.25, 0.5, 1, 2, 4, 8, 16)
STRIKE_PAUSE_S = 0.1
_MOST_STRIKES = 8  # faults of one call while its endpoint answers others
_LONGEST_WAIT_S = 600
_FURTHER_PAUSES = 8  # of the longest, at a rate limit: together they outlast a window of two minutes


class _Line:
    """What all the models behind one base URL share."""

    def __init__(self, concurrency: int) -> None:
        self.seats = asyncio.Semaphore(concurrency)
        self.closed_until = 0.0  # by Retry-After
        self.at_limit = asyncio.Lock()  # held by the one call that waits out a rate limit for all


class Endpoints:
    def __init__(self, backend: Backend, record: Record, budget: Budget, this_machine: Gate) -> None:
        self.abandoned: set[str] = set()  # keys of calls that are no longer to be sent
        self._backend = backend
        self._record = record
        self._budget = budget
        self._this_machine = this_machine
        self._other_machines: dict[str, Gate] = defaultdict(Gate)
        self._lines: dict[str, _Line] = {}
        self._warm: set[str] = set()
        self._checks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._checked: set[str] = set()
        self._served = ServedModels()
        self._given_up: dict[str, OperatorError] = {}

    async def check(self, model: Model) -> None:
        """A wrong key or a server that is down shows now, and not after hours of local work."""
        async with self._checks[model.name]:
            for call in [] if model.is_local or model.name in self._checked else checks_for(model):
                async with self._line(call).seats:
                    reply, _ = await self._confirm_health(call, iter(OUTAGE_PAUSES_S))
                self._served.add(model, reply)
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
            self._refuse_if_abandoned(call)
            if call.prompt.once:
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
        """A failure or an empty reply is returned only when the endpoint has just shown that it answers other calls."""
        pauses, strikes = iter(OUTAGE_PAUSES_S), 0
        while True:
            try:
                reply = await self._attempt(call)
            except PassingFault as fault:
                if fault.busy:
                    self._set_aside(call, fault.reply)
                    await self._back_off(call, fault, pauses)
                    continue
                reply, strikes = fault.reply, strikes + fault.strikes
            else:
                if reply.text:
                    return reply
                strikes = _MOST_STRIKES
            stands = False
            try:
                if strikes > 1 and (await self._confirm_health(checks_for(call.model)[0], pauses))[1]:
                    strikes = 0  # it was an outage, and is over
                stands = strikes >= _MOST_STRIKES
            finally:
                if not stands:  # it was billed, also if the run stops here
                    self._set_aside(call, reply)
            if stands:
                return reply
            await asyncio.sleep(STRIKE_PAUSE_S * strikes)

    async def _confirm_health(self, check: Call, pauses: Iterator[float]) -> tuple[Reply, bool]:
        """Waits until the endpoint answers. Returns its reply, and whether that took more than one try."""
        waited = False
        while True:
            try:
                reply = await self._attempt(check)
            except PassingFault as fault:
                self._set_aside(check, fault.reply)
                await self._back_off(check, fault, pauses)
                waited = True
                continue
            self._set_aside(check, reply)
            if reply.failure:
                raise _outage(check, reply.failure)
            return reply, waited

    async def _attempt(self, call: Call) -> Reply:
        """Under a rate limit one call keeps asking, ever more slowly, and the others wait until it gets through."""
        at_limit = self._line(call).at_limit
        while True:
            async with at_limit:
                pass
            try:
                return await self._send(call)
            except RateLimited as limit:
                self._set_aside(call, limit.reply)
                if not at_limit.locked():
                    async with at_limit:
                        return await self._outwait(call, limit)

    async def _outwait(self, call: Call, limit: RateLimited) -> Reply:
        pauses = iter(OUTAGE_PAUSES_S + OUTAGE_PAUSES_S[-1:] * _FURTHER_PAUSES)
        deadline = time.monotonic() + _LONGEST_WAIT_S
        while time.monotonic() < deadline:
            await self._back_off(call, limit, pauses)
            try:
                return await self._send(call)
            except RateLimited as again:
                self._set_aside(call, (limit := again).reply)
        raise _outage(call, str(limit))

    async def _send(self, call: Call) -> Reply:
        line = self._line(call)
        while True:
            if outage := self._given_up.get(call.model.name):
                raise outage
            while (wait_s := line.closed_until - time.monotonic()) > 0:
                await asyncio.sleep(wait_s)
            try:
                return await self._billed(call)
            except AskAgain as again:
                self._set_aside(call, again.reply)

    async def _billed(self, call: Call) -> Reply:
        most_tokens = self._backend.most_tokens(call)
        async with self._budget.reserving(call.model.name, most_tokens):
            self._refuse_if_abandoned(call)
            if self._backend.most_tokens(call) != most_tokens:  # the model got room to think while this call waited
                raise AskAgain(Reply())
            try:
                reply = await self._backend.request(call)
            except (PassingFault, AskAgain) as fault:
                self._budget.charge(call.model.name, fault.reply)
                raise
            self._budget.charge(call.model.name, reply)
            return reply

    def _refuse_if_abandoned(self, call: Call) -> None:
        if call.key in self.abandoned:
            raise OperatorError(f"{call.key} is no longer needed.")

    def _set_aside(self, call: Call, reply: Reply) -> None:
        self._record.add_own(CHECK if call.phase == CHECK else RETRY, call, reply)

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
