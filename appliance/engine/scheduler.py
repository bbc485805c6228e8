"""Decides when each call runs. Sees calls, never their meaning.

The record answers what it can. Calls to endpoints go out concurrently. Local calls wait for their model:
one is loaded at a time and fed until it has nothing ready. Models take turns by name, which needs fewer loads
than always taking the one with the most work: that keeps returning to a juror for each few new calls.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from typing import Generic, TypeVar

from appliance.core.asking import Asking
from appliance.core.backend import Backend, LoadedModel, WorkerDied
from appliance.core.calls import Call, Prompt, Reply, exchange
from appliance.core.errors import OperatorError
from appliance.core.models import Endpoint, Generation, Model
from appliance.engine.gate import Gate
from appliance.engine.record import Record
from appliance.engine.stepper import Stepper

T = TypeVar("T")

WARM_UP = "warm-up"
_WARM_UP_PROMPT = Prompt(exchange("Be brief.", "Count from one to twenty in words."), Generation(max_tokens=16))
_SAMPLE_INTERVAL_S = 1.0
_THIS_MACHINE = ""
_MOST_DEATHS_IN_A_ROW = 3


class Watcher:
    """Hears how a run is going."""

    def answered(self, call: Call, *, recalled: bool) -> None: ...

    def loading(self, model: Model) -> None: ...


def run_method(method: Asking[T], seed: int, record: Record, backend: Backend, watcher: Watcher) -> T:
    try:
        return asyncio.run(_Scheduler(method, seed, record, backend, watcher).run())
    except BaseExceptionGroup as group:
        raise group.exceptions[0] from None


class _Scheduler(Generic[T]):
    def __init__(self, method: Asking[T], seed: int, record: Record, backend: Backend, watcher: Watcher) -> None:
        self._record = record
        self._backend = backend
        self._watcher = watcher
        self._stepper = Stepper(method, seed, self._recall)
        self._tasks = asyncio.TaskGroup()
        self._changed = asyncio.Event()
        self._gates: dict[str, Gate] = defaultdict(Gate)
        self._seats: dict[str, asyncio.Semaphore] = {}
        self._warm: set[str] = set()
        self._ready: dict[str, dict[str, Call]] = {}  # local calls by model
        self._suspects: set[str] = set()  # calls that were running when a worker died
        self._deadly: list[tuple[Call, Reply]] = []  # calls that killed it again, alone
        self._resident: str | None = None
        self._phase: str | None = None

    async def run(self) -> T:
        try:
            async with aclosing(self._backend), self._tasks:
                sampling = self._tasks.create_task(self._keep_sampling())
                self._advance({})
                last = ""
                while not self._stepper.done:
                    if self._ready:
                        last = min(self._ready, key=lambda name: (name <= last, name))
                        await self._serve(last)
                    else:
                        self._changed.clear()
                        await self._changed.wait()
                sampling.cancel()
        finally:
            self._stepper.close()
        return self._stepper.result

    def _recall(self, call: Call) -> Reply | None:
        if (reply := self._record.recall(call)) is not None:
            self._watcher.answered(call, recalled=True)
        return reply

    def _advance(self, replies: dict[str, Reply]) -> None:
        for call in self._stepper.advance(replies):
            if isinstance(call.model.source, Endpoint):
                self._tasks.create_task(self._request(call, call.model.source))
            else:
                self._ready.setdefault(call.model.name, {})[call.key] = call
        self._changed.set()

    def _commit(self, answered: Sequence[tuple[Call, Reply]], load_id: int | None = None) -> None:
        """The record has a reply before the method sees it."""
        self._record.add_replies(answered, load_id)
        asked = [(call, reply) for call, reply in answered if call.phase != WARM_UP]
        for call, _ in asked:
            self._ready.get(call.model.name, {}).pop(call.key, None)
            self._phase = call.phase
            self._watcher.answered(call, recalled=False)
        self._advance({call.key: reply for call, reply in asked})

    def _with_warm_up(self, call: Call) -> list[Call]:
        """A timed call needs a warm model, also when a run resumes in the middle of a cycle."""
        if call.model.name in self._warm:
            return [call]
        self._warm.add(call.model.name)
        return [replace(call, key=f"{WARM_UP}/{len(self._record)}/{call.key}", prompt=_WARM_UP_PROMPT), call]

    async def _request(self, call: Call, endpoint: Endpoint) -> None:
        # An endpoint on loopback may share our GPU and cores, so timed calls on either side exclude the other.
        gate = self._gates[_THIS_MACHINE if endpoint.on_this_machine else endpoint.host]
        seats = self._seats.setdefault(endpoint.base_url, asyncio.Semaphore(endpoint.concurrency))
        async with seats, gate.alone() if call.prompt.timed else gate.shared():
            for each in self._with_warm_up(call) if call.prompt.timed else [call]:
                self._commit([(each, await self._backend.request(each))])

    async def _serve(self, name: str) -> None:
        """One load of one model."""
        ready, gate = self._ready[name], self._gates[_THIS_MACHINE]
        model = next(iter(ready.values())).model
        self._watcher.loading(model)
        wave: list[Call] = []
        try:
            async with AsyncExitStack() as residence:
                async with gate.shared():
                    loaded = await residence.enter_async_context(self._backend.load(model))
                self._resident = name
                self._warm.discard(name)
                load_id = self._record.add_load(name, loaded.facts)
                while wave := self._next_wave(ready):
                    timed = wave[0].prompt.timed
                    async with gate.alone() if timed else gate.shared():
                        for calls in [[each] for each in self._with_warm_up(wave[0])] if timed else [wave]:
                            await self._run_wave(loaded, calls, load_id)
                self._record.update_load(load_id, loaded.facts)
        except WorkerDied as death:
            self._after_death(model, wave, death)
        self._resident = None
        if not ready:
            del self._ready[name]

    def _next_wave(self, ready: dict[str, Call]) -> list[Call]:
        alone = (call for call in ready.values() if call.prompt.timed or call.key in self._suspects)
        return [call] if (call := next(alone, None)) else list(ready.values())

    async def _run_wave(self, loaded: LoadedModel, wave: list[Call], load_id: int) -> None:
        calls = {call.key: call for call in wave}
        self._phase = wave[0].phase
        async for replies in loaded.run(wave):
            self._commit([(calls[key], reply) for key, reply in replies.items()], load_id)
        self._sample()
        self._settle_deaths()

    def _after_death(self, model: Model, wave: list[Call], death: WorkerDied) -> None:
        """Reload, and try its calls singly, so that only a call that kills it again fails."""
        ready = self._ready[model.name]
        if len(wave) == 1 and wave[0].key in self._suspects and wave[0].key in ready:
            self._deadly.append((ready.pop(wave[0].key), Reply(failure=f"the engine crashed on it ({death})")))
        self._suspects |= (death.begun & ready.keys()) or {call.key for call in wave}
        if not wave or len(self._deadly) >= _MOST_DEATHS_IN_A_ROW:
            raise OperatorError(
                f"The process that holds {model.name} dies whatever it is asked ({death}). "
                "Check that there is enough memory, and that llama.cpp can run this file."
            ) from death
        if not ready:
            self._settle_deaths()

    def _settle_deaths(self) -> None:
        """A failure waits until the worker has shown that the call was at fault, and not the machine."""
        if self._deadly:
            deadly, self._deadly = self._deadly, []
            self._commit(deadly)

    async def _keep_sampling(self) -> None:
        while True:
            await asyncio.sleep(_SAMPLE_INTERVAL_S)
            self._sample()

    def _sample(self) -> None:
        self._record.add_sample(self._resident, self._phase, self._backend.sample())
