"""The parent's side of a worker process: one that holds a model, or a probe that only answers questions."""

import asyncio
import os
import pickle
import re
import signal
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from subprocess import PIPE, Popen
from typing import IO, Any

from appliance.backends.llama.messages import (
    CONNECTION_LOST,
    ERRORS_HANDLED,
    LENGTH,
    OUT_OF_MEMORY,
    Load,
    Refused,
    Started,
    frame,
    is_device_fault,
    read_frame,
)
from appliance.core.backend import WorkerDied
from appliance.core.calls import Call, Reply
from appliance.core.errors import OperatorError
from appliance.core.observations import LoadFacts

_COMMAND = (sys.executable, "-P", "-m", "appliance.backends.llama.worker")
_OUT_OF_RAM = re.compile(r"OutOfHostMemory|bad_alloc|insufficient memory|allocate (CPU|\w+_Host)\w* buffer")
_LAST_LINES = 6  # a backend logs its reason, then where it was, and then aborts


class DeviceFault(Exception):
    """A card is full, or an rpc-server is gone. No call is to blame."""

    def __init__(self, reason: str) -> None:
        self.out_of_memory = not CONNECTION_LOST.search(reason)
        self.out_of_ram = bool(_OUT_OF_RAM.search(reason))
        # llama.cpp logs a failed allocation once more for each function that it passes through.
        first = next(filter(OUT_OF_MEMORY.search, reason.split("; ")), reason)
        what = "RAM" if self.out_of_ram else "memory"
        super().__init__(
            f"ran out of {what} ({first})" if self.out_of_memory else "lost the connection to an rpc-server"
        )


def _process_options(log: IO[bytes]) -> dict[str, Any]:
    environment = os.environ | {
        "OPENBLAS_NUM_THREADS": "1",  # numpy's idle threads would compete with llama.cpp's
        "GGML_NO_BACKTRACE": "1",  # on a crash it would start a debugger
    }
    # In a process group of its own it gets no Ctrl-C, and the parent decides when it ends.
    return {"stdin": PIPE, "stdout": PIPE, "stderr": log, "env": environment, "process_group": 0}


def cause_of_death(status: int, log: IO[bytes]) -> str:
    log.seek(0)
    lines = log.read().decode(errors="replace").rpartition(ERRORS_HANDLED)[2].strip().splitlines()[-_LAST_LINES:]
    last_words = [line for line in lines if is_device_fault(line)][:1] or lines[-1:]
    return ": ".join([signal.strsignal(-status) or "" if status < 0 else f"exit status {status}", *last_words])


class Worker:
    def __init__(self, process: asyncio.subprocess.Process, log: IO[bytes]) -> None:
        self.pid = process.pid
        self.facts = LoadFacts()
        self._process = process
        self._log = log

    async def run(self, request: Load | Sequence[Call]) -> AsyncIterator[dict[str, Reply]]:
        assert self._process.stdin and self._process.stdout
        begun: set[str] = set()
        try:
            self._process.stdin.write(frame(request if isinstance(request, Load) else list(request)))
            await self._process.stdin.drain()
            while True:
                [length] = LENGTH.unpack(await self._process.stdout.readexactly(LENGTH.size))
                match pickle.loads(await self._process.stdout.readexactly(length)):
                    case Started(key):
                        begun.add(key)
                    case dict() as replies:
                        begun -= replies.keys()
                        yield replies
                    case LoadFacts() as facts:
                        self.facts = facts
                        return
                    case OperatorError() as problem:
                        raise problem
                    case Refused(reason):
                        raise DeviceFault(reason) if is_device_fault(reason) else WorkerDied(reason, begun)
        except (asyncio.IncompleteReadError, ConnectionError) as error:
            cause = cause_of_death(await self._process.wait(), self._log)
            if is_device_fault(cause):
                raise DeviceFault(cause.partition(": ")[2]) from error
            raise WorkerDied(cause, begun) from error


@asynccontextmanager
async def start_worker(load: Load) -> AsyncIterator[Worker]:
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(*_COMMAND, **_process_options(log))
        try:
            worker = Worker(process, log)
            async for _ in worker.run(load):
                pass
            yield worker
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


class NoAnswer(Exception):
    """llama.cpp refused, crashed or took too long."""


class Probe:
    """Asks llama.cpp about devices and memory, in a worker that holds no model.

    A GPU backend takes memory on every card that it is asked about, until its process ends. So the parent never loads
    llama.cpp, and a probe is closed before any model is loaded.
    """

    def __init__(self) -> None:
        self._process: Popen[bytes] | None = None

    def ask(self, question: object, timeout_s: float = 120) -> Any:
        if not self._process:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            self._process = Popen(_COMMAND, **_process_options(self._log))
        process = self._process
        assert process.stdin and process.stdout
        (deadline := threading.Timer(timeout_s, process.kill)).start()
        try:
            with suppress(BrokenPipeError):  # it may have said why before it ended
                process.stdin.write(frame(question))
                process.stdin.flush()
            if (answer := read_frame(process.stdout)) is None:
                late = process.wait() == -signal.SIGKILL
                cause = f"no answer within {timeout_s:g} s" if late else cause_of_death(process.wait(), self._log)
                answer = NoAnswer(cause)
        finally:
            deadline.cancel()
        if isinstance(answer, Exception):
            self.close()
            raise answer
        if isinstance(answer, Refused):
            raise NoAnswer(answer.reason)
        return answer

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._log.close()
            self._process = None
