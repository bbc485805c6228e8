"""The parent's side of a worker."""

import asyncio
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import IO, Any

from appliance.backends.llama.messages import LENGTH, Begun, Finished, Idle, Load, Stopped, frame
from appliance.core.backend import WorkerDied
from appliance.core.calls import Call, Reply
from appliance.core.errors import OperatorError

_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # numpy's idle threads would compete with llama.cpp's
    "GGML_NO_BACKTRACE": "1",  # on a crash it would start a debugger
}


class Worker:
    def __init__(self, process: asyncio.subprocess.Process, log: IO[bytes]) -> None:
        self.pid = process.pid
        self.facts: dict[str, Any] = {}
        self._process = process
        self._log = log

    def run(self, calls: Sequence[Call]) -> AsyncIterator[dict[str, Reply]]:
        return self.exchange(list(calls))

    async def exchange(self, request: Load | list[Call]) -> AsyncIterator[dict[str, Reply]]:
        assert self._process.stdin and self._process.stdout
        begun: set[str] = set()
        try:
            self._process.stdin.write(frame(request))
            await self._process.stdin.drain()
            while True:
                [length] = LENGTH.unpack(await self._process.stdout.readexactly(LENGTH.size))
                match pickle.loads(await self._process.stdout.readexactly(length)):
                    case Begun(key):
                        begun.add(key)
                    case Finished(replies):
                        begun -= replies.keys()
                        yield replies
                    case Idle(facts):
                        self.facts = facts
                        return
                    case Stopped(reason):
                        raise OperatorError(reason)
        except (asyncio.IncompleteReadError, ConnectionError) as error:
            raise WorkerDied(await self._cause_of_death(), begun) from error

    async def _cause_of_death(self) -> str:
        status = await self._process.wait()
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return ": ".join([signal.strsignal(-status) or "" if status < 0 else f"exit status {status}", *last_words])


@asynccontextmanager
async def start_worker(load: Load) -> AsyncIterator[Worker]:
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "appliance.backends.llama.worker"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            # By UUID, because CUDA and NVML number the cards differently.
            env=os.environ
            | _ENVIRONMENT
            | ({} if load.gpus is None else {"CUDA_VISIBLE_DEVICES": ",".join(load.gpus)}),
            process_group=0,  # Ctrl-C is for the parent, which ends the worker in its own time
        )
        try:
            worker = Worker(process, log)
            async for _ in worker.exchange(load):
                pass
            yield worker
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
