"""Asks llama.cpp about devices and memory, in a worker that holds no model.

A GPU backend takes memory on every card that it is asked about, and keeps it until its process ends. So the
parent never loads llama.cpp, and a probe is closed before any model is.
"""

import pickle
import signal
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from typing import IO, Any

from appliance.backends.llama.messages import LENGTH, Refused, Stopped, frame
from appliance.backends.llama.process import WORKER_COMMAND, cause_of_death, worker_environment
from appliance.core.errors import OperatorError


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
