"""Decides when each call runs.

The record answers what it can. Calls to endpoints go out concurrently. Local calls wait for their model:
one is loaded at a time, or one for each GPU, and runs until it has no call ready. Models take turns by name,
which needs fewer loads than always taking the one with the most work, which reloads a judge for every few calls.
"""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, aclosing, suppress
from typing import Any, TypeVar

from appliance.core.asking import Asking, Checkpoint, together
from appliance.core.backend import Backend, LoadAgain, LoadedModel, WorkerDied
from appliance.core.calls import WARM_UP, Call, Reply
from appliance.core.errors import ApplianceError, OperatorError, OutOfTime, OverBudget
from appliance.core.models import Model
from appliance.core.progress import Progress
from appliance.core.wording import without_home
from appliance.scheduler.budget import Budget
from appliance.scheduler.crash_isolation import CrashIsolation
from appliance.scheduler.endpoints import Endpoints
from appliance.scheduler.own_calls import warm_up_for
from appliance.scheduler.read_write_lock import ReadWriteLock
from appliance.scheduler.record import Record
from appliance.scheduler.replay import ReplyCache
from appliance.scheduler.stepper import Stepper

T = TypeVar("T")

_SAMPLE_INTERVAL_S = 1.0


def run_method(
    method: Asking[T],
    seed: int,
    record: Record,
    backend: Backend,
    progress: Progress,
    models: Sequence[Model] = (),
    max_cost_usd: float | None = None,
    records_outages: bool = False,
    weights: dict[str, int] | None = None,  # of a rehearsal: see Stepper
    deadline: float | None = None,  # by time.monotonic
    keep: Callable[[object], None] = lambda outcome: None,  # gets the method's latest checkpoint
) -> T:
    """Runs a method to its end. It first checks the endpoints among `models`, unless the run records outages."""
    budget = Budget(max_cost_usd, record, models, progress)
    scheduler = _Scheduler(record, backend, progress, budget, records_outages, keep)
    try:
        return _run_in_own_loop(scheduler.run(method, seed, [] if records_outages else models, weights, deadline))
    except BaseExceptionGroup as group:
        raise group.exceptions[0] from None


def check_endpoints(
    models: Sequence[Model], record: Record, backend: Backend, progress: Progress, max_cost_usd: float | None = None
) -> None:
    """Makes only the checks with which every run begins."""
    run_method(together([]), 0, record, backend, progress, models, max_cost_usd)


def _run_in_own_loop(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` to its end, in a second thread if this one already runs an event loop, as a notebook's does."""
    loop = None
    with suppress(RuntimeError):
        loop = asyncio.get_running_loop()
    if loop is None:
        return asyncio.run(work)
    stop: Future[None] = Future()

    async def until_stopped() -> T:
        task = asyncio.create_task(work)
        asyncio.wrap_future(stop).add_done_callback(lambda _: task.cancel())
        return await task

    with ThreadPoolExecutor(1) as thread:  # leaving it waits until the workers are shut down
        try:
            running, caller = thread.submit(asyncio.run, until_stopped()), asyncio.current_task()
            while not wait([running], timeout=0.1).done:
                if caller and caller.cancelling():  # asyncio.run answers Ctrl-C by cancelling its task
                    raise asyncio.CancelledError
            return running.result()
        finally:
            stop.cancel()  # Ctrl-C reaches only this thread


class _Scheduler:
    def __init__(
        self,
        record: Record,
        backend: Backend,
        progress: Progress,
        budget: Budget,
        records_outages: bool,
        keep: Callable[[object], None],
    ) -> None:
        self._record = record
        self._backend = backend
        self._progress = progress
        self._cache = ReplyCache(record)
        self._tasks = asyncio.TaskGroup()
        self._changed = asyncio.Event()
        self._machine = ReadWriteLock()
        self._endpoints = Endpoints(backend, record, budget, self._machine)
        self._ready: dict[str, OrderedDict[str, Call]] = defaultdict(OrderedDict)  # local calls by model
        self._crashes = CrashIsolation(record)
        self._phases: dict[str, str] = {}  # of each model that is loaded or loading
        self._phase: str | None = None  # of the latest reply
        self._last_loaded = ""
        self._to_reload: set[str] = set()  # these load first, while their files are still in the page cache
        self._records_outages = records_outages
        self._keep = keep
        self._checkpoint: Checkpoint | None = None

    async def run(
        self,
        method: Asking[T],
        seed: int,
        models: Sequence[Model],
        weights: dict[str, int] | None,
        deadline: float | None,
    ) -> T:
        self._stepper = Stepper(method, seed, self._recorded_reply, self._on_event, self._abandon, weights)
        try:
            async with aclosing(self._backend), asyncio.timeout_at(deadline), self._tasks:
                await asyncio.gather(*(self._tasks.create_task(self._endpoints.check(model)) for model in models))
                sampling = self._tasks.create_task(self._keep_sampling())
                self._advance({})
                while not self._stepper.done or self._phases:
                    self._load_what_fits()
                    if not self._stepper.done or self._phases:
                        await self._next_change()
                sampling.cancel()
        except TimeoutError as error:
            raise OutOfTime("The time of --max-time is up.") from error
        finally:
            self._stepper.close()
        self._record.used_keys = self._stepper.answered_keys
        return self._stepper.result

    async def _next_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _on_event(self, event: object) -> None:
        if isinstance(event, Checkpoint):
            self._checkpoint = event
        else:
            self._progress.on_event(event)

    def _recorded_reply(self, call: Call) -> Reply | None:
        if (reply := self._cache.reply_to(call)) is None and (reply := self._backend.kept_reply(call)) is not None:
            self._record.add_replies([(call, reply)], None)
        if reply is not None:
            self._progress.answered(call, reused=True)
        return reply

    def _abandon(self, call: Call) -> None:
        """Withdraws a call that is still queued. One in flight finishes and is recorded."""
        self._endpoints.abandoned.add(call.key)
        self._ready[call.model.name].pop(call.key, None)

    def _advance(self, replies: dict[str, Reply]) -> None:
        for call in (calls := self._stepper.advance(replies)):
            if not call.model.is_local:
                self._tasks.create_task(self._request(call))
            else:
                self._ready[call.model.name][call.key] = call
        # A resumed run passes all its earlier checkpoints at once, and only the last is of interest.
        if self._checkpoint and not self._stepper.done:
            self._keep(self._checkpoint.outcome)
        self._checkpoint = None
        # Timed calls come first, so that a model whose batched calls want another placement changes it once.
        for call in reversed(calls):
            if call.model.is_local and call.prompt.timed:
                self._ready[call.model.name].move_to_end(call.key, last=False)
        self._changed.set()

    def _commit(self, answered: Sequence[tuple[Call, Reply]], load_id: int | None = None) -> None:
        """Records the replies before the method sees them."""
        self._record.add_replies(answered, load_id)
        for call, _ in answered:
            if call.model.is_local:
                self._ready[call.model.name].pop(call.key, None)
            self._phase = call.phase
            if call.model.name in self._phases:
                self._phases[call.model.name] = call.phase
            self._progress.answered(call, reused=False)
        self._advance({call.key: reply for call, reply in answered})

    async def _request(self, call: Call) -> None:
        try:
            if self._records_outages and not call.prompt.once:
                await self._endpoints.check(call.model)
            reply = await self._endpoints.answer(call)
        except OperatorError as outage:
            if call.key in self._endpoints.abandoned:
                return
            reply = self._as_failure(outage)
            self._endpoints.outages.setdefault(call.model.name, outage)
        self._commit([(call, reply)])

    def _as_failure(self, outage: ApplianceError) -> Reply:
        if not self._records_outages or isinstance(outage, OverBudget):
            raise outage
        return Reply(failure=without_home(str(outage)))

    def _fail_waiting(self, name: str, outage: ApplianceError) -> None:
        failure = self._as_failure(outage)
        self._fail_crashed(name)
        self._commit([(call, failure) for call in self._ready[name].values()])

    def _load_what_fits(self) -> None:
        while first := self._next_in_turn():
            name = first.model.name
            try:
                if (loading := self._backend.load(first.model, timed=first.prompt.timed)) is None:
                    return
            except OperatorError as outage:
                self._fail_waiting(name, outage)
                continue
            self._last_loaded, self._phases[name] = name, first.phase
            self._to_reload.discard(name)
            self._tasks.create_task(self._serve(first.model, loading))

    def _next_in_turn(self) -> Call | None:
        """Returns the first call of the model to load next."""
        waiting = [name for name, calls in self._ready.items() if calls and name not in self._phases]
        name = min(
            waiting, key=lambda name: (name not in self._to_reload, name <= self._last_loaded, name), default=None
        )
        return None if name is None else next(iter(self._ready[name].values()))

    async def _serve(self, model: Model, loading: AbstractAsyncContextManager[LoadedModel]) -> None:
        self._progress.loading(model)
        try:
            await self._feed(model.name, loading)
        except ApplianceError as outage:
            self._fail_waiting(model.name, outage)
        del self._phases[model.name]
        self._changed.set()

    async def _feed(self, name: str, loading: AbstractAsyncContextManager[LoadedModel]) -> None:
        """Loads the model once, and runs its calls in waves until it has none or must be loaded again."""
        ready, warm = self._ready[name], False
        wave: list[Call] = []
        try:
            async with AsyncExitStack() as stack:
                async with self._machine.hold(exclusive=False):
                    loaded = await stack.enter_async_context(loading)
                load_id = self._record.add_load(name, loaded.facts)
                if loaded.facts.setback:
                    self._progress.note(f"{name} {loaded.facts.setback}.")
                self._changed.set()  # now that its GPUs are known, another model may fit beside it
                while wave := await self._next_wave(ready):
                    if not loaded.suits(first := wave[0]):
                        self._to_reload.add(name)
                        break
                    async with self._machine.hold(exclusive=first.prompt.timed):
                        if self._crashes.awaits_control(first):
                            await self._crashes.run_control(first, ready, loaded, load_id)
                        else:
                            if first.prompt.timed and not warm:
                                warm = True
                                async for replies in loaded.run([warm_up := warm_up_for(first)]):
                                    self._record.add_own(WARM_UP, warm_up, replies[warm_up.key], load_id)
                            await self._run_wave(loaded, wave, load_id)
                        self._fail_crashed(name)
                self._record.update_load(load_id, loaded.facts)
        except LoadAgain:
            self._to_reload.add(name)
        except WorkerDied as crash:
            self._crashes.note(name, wave, ready, crash)

    async def _next_wave(self, ready: dict[str, Call]) -> list[Call]:
        # The model stays loaded while no other waits, since an endpoint's reply may bring it more calls.
        while not (ready or self._stepper.done or self._next_in_turn()):
            await self._next_change()
        alone = (c for c in ready.values() if c.prompt.timed or c.prompt.once or c.key in self._crashes.suspects)
        return [call] if (call := next(alone, None)) else list(ready.values())

    async def _run_wave(self, loaded: LoadedModel, wave: list[Call], load_id: int) -> None:
        calls = {call.key: call for call in wave}
        name = wave[0].model.name
        self._phases[name] = wave[0].phase
        with ExitStack() as stack:
            if not wave[0].prompt.timed and (following := self._next_in_turn()):
                stack.callback(self._tasks.create_task(self._backend.read_ahead(following.model)).cancel)
            async for replies in loaded.run(wave):
                self._commit([(calls[key], reply) for key, reply in replies.items()], load_id)
        self._sample()

    def _fail_crashed(self, name: str) -> None:
        if failures := self._crashes.take_failures(name):
            self._commit(failures)

    async def _keep_sampling(self) -> None:
        while True:
            await asyncio.sleep(_SAMPLE_INTERVAL_S)
            self._sample()

    def _sample(self) -> None:
        for name, readings in self._backend.sample().items():
            self._record.add_sample(name, self._phases.get(name or "", self._phase), readings)
