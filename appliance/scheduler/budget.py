"""Keeps a run under its budget. A call in flight, or cut off by a stop, counts at the most that it can cost."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from appliance.core.calls import Reply, cost_usd
from appliance.core.errors import InputError, OverBudget
from appliance.core.models import Endpoint, Model
from appliance.core.progress import Progress
from appliance.core.wording import usd_text
from appliance.scheduler.record import Record


class Budget:
    def __init__(self, limit_usd: float | None, record: Record, models: Sequence[Model], progress: Progress) -> None:
        self._limit = limit_usd
        self._record = record
        self._progress = progress
        self._prices = {model.name: model.source.price for model in models if isinstance(model.source, Endpoint)}
        self._unpriced = [name for name, price in self._prices.items() if price is None]
        if limit_usd is not None and self._unpriced:
            raise InputError(
                f"A budget needs every price, and that of {self._unpriced[0]} is unknown. Add its `price`."
            )
        self._spent = 0.0
        self._lost: float = record.note("unanswered_usd") or 0.0
        self._in_flight: list[float] = []
        self._released = asyncio.Event()
        self._queue = asyncio.Lock()  # or cheap calls would starve a costly one
        for call in record.calls(*self._prices) if self._prices else []:
            self.charge(call.model, call.reply)

    def charge(self, model: str, reply: Reply) -> None:
        if model in self._prices:
            self._spent += cost_usd(self._prices[model], reply) or 0
            self._progress.spent(None if self._unpriced else self._spent)

    @asynccontextmanager
    async def reserving(self, model: str, most_tokens: tuple[int, int]) -> AsyncIterator[None]:
        """Waits until the budget covers the call, and raises if no call in flight can free enough."""
        longest = Reply(prompt_tokens=most_tokens[0], output_tokens=most_tokens[1], estimated=True)
        if self._limit is None or not (most := cost_usd(self._prices.get(model), longest)):
            yield
            return
        async with self._queue:
            while self._spent + self._lost + sum(self._in_flight) + most > self._limit:
                if not self._in_flight:
                    lost = f"interrupted calls may have cost {usd_text(self._lost)}, " if self._lost else ""
                    raise OverBudget(
                        f"The budget of {usd_text(self._limit)} is used up: {usd_text(self._spent)} is spent, {lost}"
                        f"and the next call could cost {usd_text(most)}. Raise it by adding --max-cost-usd N below."
                    )
                self._released.clear()
                await self._released.wait()
            self._in_flight.append(most)
        try:
            self._note_unanswered()  # before the call, because a killed process notes nothing
            yield
        except asyncio.CancelledError:
            self._lost += most
            raise
        finally:
            self._in_flight.remove(most)
            self._released.set()
            self._note_unanswered()

    def _note_unanswered(self) -> None:
        self._record.add_notes(unanswered_usd=self._lost + sum(self._in_flight))
