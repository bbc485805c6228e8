"""Lets batched calls share a machine, while a timed call has it alone."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class ReadWriteLock:
    def __init__(self) -> None:
        self._entry = asyncio.Lock()  # a writer holds it throughout, so new readers wait
        self._readers = 0
        self._idle = asyncio.Event()

    @asynccontextmanager
    async def hold(self, *, exclusive: bool) -> AsyncIterator[None]:
        async with self._entry:
            if exclusive:
                while self._readers:
                    self._idle.clear()
                    await self._idle.wait()
                yield
                return
            self._readers += 1
        try:
            yield
        finally:
            self._readers -= 1
            self._idle.set()
