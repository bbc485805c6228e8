"""Sends calls to endpoints within their limits, and retries transient errors. An outage never becomes a reply."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import urlsplit

from appliance.core.backend import AskAgain, Backend, RateLimited, TransientError
from appliance.core.calls import CHECK, RETRY, WARM_UP, Call, Details, Reply
from appliance.core.errors import InputError, OperatorError
from appliance.core.models import Endpoint, Model
from appliance.scheduler.budget import Budget
from appliance.scheduler.own_calls import checks_for, warm_up_for
from appliance.scheduler.read_write_lock import ReadWriteLock
from appliance.scheduler.record import Record

OUTAGE_PAUSES_S: tuple[float, ...] = (0.25, 0.5, 1, 2, 4, 8, 16)
RETRY_PAUSE_S = 0.1
_RETRY_BUDGET = 8  # of one call, while its endpoint answers others
_LONGEST_WAIT_S = 600
_FURTHER_PAUSES = 8  # repeats of the longest pause at a rate limit, to outlast a window of two minutes


class _Limits:
    """The limits that all models behind one base URL share."""

    def __init__(self, concurrency: int) -> None:
        self.semaphore = asyncio.Semaphore(concurrency)
        self.not_before = 0.0  # from Retry-After
        self.rate_limit = asyncio.Lock()  # held by the one call that keeps trying


class Endpoints:
    def __init__(self, backend: Backend, record: Record, budget: Budget, this_machine: ReadWriteLock) -> None:
        self.abandoned: set[str] = set()  # keys of calls that are no longer to be sent
        self.outages: dict[str, OperatorError] = {}  # by model; its waiting calls fail without backing off again
        self._backend = backend
        self._record = record
        self._budget = budget
        self._machines = defaultdict(ReadWriteLock, {"": this_machine})
        self._by_url: dict[str, _Limits] = {}
        self._warm: set[str] = set()
        self._checks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._checked: set[str] = set()
        self._served: dict[tuple[object, ...], Model] = {}

    async def check(self, model: Model) -> None:
        """Finds a wrong key or a server that is down now, and not after hours of local work."""
        async with self._checks[model.name]:
            for call in [] if model.is_local or model.name in self._checked else checks_for(model):
                async with self._limits(call).semaphore:
                    reply, _ = await self._confirm_health(call, iter(OUTAGE_PAUSES_S))
                self._refuse_duplicate(model, reply.details)
            self._checked.add(model.name)

    async def answer(self, call: Call) -> Reply:
        machine = self._machines[_machine_of(call.model)]
        # A call holds the semaphore while it backs off, so an endpoint in trouble gets fewer requests.
        async with self._limits(call).semaphore, machine.hold(exclusive=call.prompt.timed):
            self._refuse_abandoned(call)
            if call.prompt.once:
                return await self._try(call)
            if call.prompt.timed and call.model.name not in self._warm:
                self._warm.add(call.model.name)
                self._record.add_own(WARM_UP, warm_up := warm_up_for(call), await self._with_retries(warm_up))
            return await self._with_retries(call)

    def _limits(self, call: Call) -> _Limits:
        url = (endpoint := _endpoint_of(call.model)).base_url
        return self._by_url.get(url) or self._by_url.setdefault(url, _Limits(endpoint.concurrency))

    def _refuse_duplicate(self, model: Model, check: Details) -> None:
        """Refuses two ids for one model, since llama-server serves its file under any id that it is asked for."""
        url = urlsplit((endpoint := _endpoint_of(model)).base_url)
        served = _machine_of(model), url.port, url.path.removesuffix("/v1"), check.digest or check.served_by
        if check.served_by and _endpoint_of(other := self._served.setdefault(served, model)).model != endpoint.model:
            raise InputError(
                f"{' and '.join(sorted([other.name, model.name]))} are one model: {endpoint.base_url} serves "
                f"{check.served_by} for both. Start a server for each file, and give each its `base_url`. "
                "To compare settings of one model, give both the same `model`, and each a `name`."
            )

    def _refuse_abandoned(self, call: Call) -> None:
        if call.key in self.abandoned:
            raise OperatorError(f"{call.key} is no longer needed.")

    async def _with_retries(self, call: Call) -> Reply:
        """Returns a failure or an empty reply only if the endpoint has just answered a check."""
        pauses, spent = iter(OUTAGE_PAUSES_S), 0
        while True:
            try:
                reply = await self._try(call)
            except TransientError as error:
                if error.busy:
                    self._set_aside(call, error.reply)
                    await self._back_off(call, error, pauses)
                    continue
                reply, spent = error.reply, spent + error.retry_cost
            else:
                if reply.text:
                    return reply
                spent = _RETRY_BUDGET
            is_final = False
            try:
                if spent > 1 and (await self._confirm_health(checks_for(call.model)[0], pauses))[1]:
                    spent = 0  # it was an outage, and is over
                is_final = spent >= _RETRY_BUDGET
            finally:
                if not is_final:  # it was billed, even if the run stops here
                    self._set_aside(call, reply)
            if is_final:
                return reply
            await asyncio.sleep(RETRY_PAUSE_S * spent)

    async def _confirm_health(self, check: Call, pauses: Iterator[float]) -> tuple[Reply, bool]:
        """Waits until the endpoint answers. Returns its reply, and whether that took more than one try."""
        waited = False
        while True:
            try:
                reply = await self._try(check)
            except TransientError as error:
                self._set_aside(check, error.reply)
                await self._back_off(check, error, pauses)
                waited = True
                continue
            self._set_aside(check, reply)
            if reply.failure:
                raise _outage(check, reply.failure)
            return reply, waited

    async def _try(self, call: Call) -> Reply:
        """Under a rate limit one call keeps asking, ever more slowly, and the others wait until it gets through."""
        rate_limit = self._limits(call).rate_limit
        while True:
            async with rate_limit:
                pass
            try:
                return await self._send(call)
            except RateLimited as limit:
                if not rate_limit.locked():
                    async with rate_limit:
                        return await self._wait_out(call, limit)

    async def _wait_out(self, call: Call, limit: RateLimited) -> Reply:
        pauses = iter(OUTAGE_PAUSES_S + OUTAGE_PAUSES_S[-1:] * _FURTHER_PAUSES)
        deadline = time.monotonic() + _LONGEST_WAIT_S
        while time.monotonic() < deadline:
            await self._back_off(call, limit, pauses)
            try:
                return await self._send(call)
            except RateLimited as again:
                limit = again
        raise _outage(call, limit.cause)

    async def _send(self, call: Call) -> Reply:
        while call.model.name not in self.outages:
            while (wait_s := self._limits(call).not_before - time.monotonic()) > 0:
                await asyncio.sleep(wait_s)
            most_tokens = self._backend.most_tokens(call)
            async with self._budget.reserving(call.model.name, most_tokens):
                self._refuse_abandoned(call)
                if self._backend.most_tokens(call) != most_tokens:  # it got a thinking budget while this call waited
                    continue
                try:
                    reply = await self._backend.request(call)
                except (TransientError, AskAgain) as error:
                    self._budget.charge(call.model.name, error.reply)
                    if isinstance(error, AskAgain | RateLimited):
                        self._set_aside(call, error.reply)
                    if isinstance(error, AskAgain):
                        continue
                    raise
                self._budget.charge(call.model.name, reply)
                return reply
        raise self.outages[call.model.name]

    def _set_aside(self, call: Call, reply: Reply) -> None:
        self._record.add_own(CHECK if call.phase == CHECK else RETRY, call, reply)

    async def _back_off(self, call: Call, error: TransientError, pauses: Iterator[float]) -> None:
        if error.retry_after_s > _LONGEST_WAIT_S:
            raise _outage(call, f"{error.cause}; it asks to wait {error.retry_after_s / 60:.0f} minutes")
        if (pause_s := next(pauses, None)) is None:
            raise _outage(call, error.cause)
        limits = self._limits(call)
        limits.not_before = max(limits.not_before, time.monotonic() + error.retry_after_s)
        await asyncio.sleep(pause_s * random.uniform(0.75, 1.25))


def _endpoint_of(model: Model) -> Endpoint:
    assert isinstance(model.source, Endpoint)
    return model.source


def _machine_of(model: Model) -> str:
    """Returns the host, or "" for loopback: such a server may share the GPU and cores with the local models."""
    return "" if (endpoint := _endpoint_of(model)).on_this_machine else endpoint.host


def _outage(call: Call, cause: str) -> OperatorError:
    url = _endpoint_of(call.model).base_url
    return OperatorError(f"{call.model.name} at {url} does not answer ({cause}). Check the server.")
