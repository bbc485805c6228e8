"""The parent's side of a worker process: one that holds a model, or a probe that only answers questions."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import IO, Any

from appliance.backends.llama.messages import (
    CONNECTION_LOST,
    ERRORS_HANDLED,
    LENGTH,
    OUT_OF_MEMORY,
    OUT_OF_RAM,
    Finished,
    Idle,
    Load,
    Refused,
    Started,
    Stopped,
    frame,
    is_device_fault,
)
from appliance.core.backend import WorkerDied
from appliance.core.calls import Call, Reply
from appliance.core.errors import OperatorError
from appliance.core.observations import LoadFacts

WORKER_COMMAND = (sys.executable, "-P", "-m", "appliance.backends.llama.worker")
_LAST_LINES = 6  # a backend logs its reason, then where it was, and then aborts


class DeviceFault(Exception):
    """A card is full, or another machine is gone. No call is to blame."""

    def __init__(self, reason: str) -> None:
        self.out_of_memory = not CONNECTION_LOST.search(reason)
        self.out_of_ram = bool(OUT_OF_RAM.search(reason))
        # llama.cpp logs a failed allocation once more for each function that it passes through.
        first = next(filter(OUT_OF_MEMORY.search, reason.split("; ")), reason)
        what = "RAM" if self.out_of_ram else "memory"
        super().__init__(
            f"ran out of {what} ({first})" if self.out_of_memory else "lost the connection to an rpc-server"
        )


def worker_environment() -> dict[str, str]:
    return os.environ | {
        "OPENBLAS_NUM_THREADS": "1",  # numpy's idle threads would compete with llama.cpp's
        "GGML_NO_BACKTRACE": "1",  # on a crash it would start a debugger
    }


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
                    case Started(key):
                        begun.add(key)
                    case Finished(replies):
                        begun -= replies.keys()
                        yield replies
                    case Idle(facts):
                        self.facts = facts
                        return
                    case Stopped(reason):
                        raise OperatorError(reason)
                    case Refused(reason):
                        raise DeviceFault(reason) if is_device_fault(reason) else WorkerDied(reason, begun)
        except (asyncio.IncompleteReadError, ConnectionError) as error:
            cause = cause_of_death(await self._process.wait(), self._log)
            raise (
                DeviceFault(cause.partition(": ")[2]) if is_device_fault(cause) else WorkerDied(cause, begun)
            ) from error


@asynccontextmanager
async def start_worker(load: Load) -> AsyncIterator[Worker]:
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(
            *WORKER_COMMAND,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            env=worker_environment(),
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


class NoAnswer(Exception):
    """llama.cpp refused, crashed or took too long."""


class Probe:
    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None
        self._resources = ExitStack()

    def ask(self, question: object, timeout_s: float = 120) -> Any:
        process, log = self._running = self._running or self._start()
        assert process.stdin and process.stdout
        (deadline := threading.Timer(timeout_s, process.kill)).start()
        try:
            with suppress(BrokenPipeError):  # it may have said why before it ended
                process.stdin.write(frame(question))
                process.stdin.flush()
            head = process.stdout.read(LENGTH.size)
            if len(head) < LENGTH.size:
                late = process.wait() == -signal.SIGKILL
                raise NoAnswer(f"no answer within {timeout_s:g} s" if late else cause_of_death(process.wait(), log))
            answer = pickle.loads(process.stdout.read(LENGTH.unpack(head)[0]))
        except NoAnswer:
            self.close()
            raise
        finally:
            deadline.cancel()
        if isinstance(answer, Stopped):
            self.close()
            raise OperatorError(answer.reason)
        if isinstance(answer, Refused):
            raise NoAnswer(answer.reason)
        return answer

    def _start(self) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            WORKER_COMMAND, stdin=pipe, stdout=pipe, stderr=log, env=worker_environment(), process_group=0
        )
        self._resources.callback(process.communicate)
        self._resources.callback(process.kill)
        return process, log

    def close(self) -> None:
        self._running = None
        self._resources.close()
