"""Times long jobs in turns of a few seconds. A shared machine's pace drifts by more than they differ."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

_TURN_S = 4


def seconds_in_turns(jobs: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Each runs in a process of its own, which is stopped, with its children, while another has its turn."""
    spawning = multiprocessing.get_context("spawn")
    processes = {name: spawning.Process(target=_when_resumed, args=(job,)) for name, job in jobs.items()}
    spent = dict.fromkeys(jobs, 0.0)
    try:
        for process in processes.values():
            process.start()
            while process.is_alive() and psutil.Process(process.pid).status() != psutil.STATUS_STOPPED:
                time.sleep(0.01)
        while unfinished := {name: process for name, process in processes.items() if process.is_alive()}:
            for name, process in unfinished.items():
                _signal_all(process.pid, signal.SIGCONT)
                started_at = time.perf_counter()
                process.join(_TURN_S)
                spent[name] += time.perf_counter() - started_at
                _signal_all(process.pid, signal.SIGSTOP)
    finally:
        for process in processes.values():
            if process.is_alive():
                _signal_all(process.pid, signal.SIGKILL)
    assert not any(process.exitcode for process in processes.values()), "a side failed"
    return spent


def _when_resumed(job: Callable[[], object]) -> None:
    os.kill(os.getpid(), signal.SIGSTOP)
    job()


def _signal_all(pid: int, sent: signal.Signals) -> None:
    with suppress(psutil.NoSuchProcess):
        children = (process := psutil.Process(pid)).children
        if sent == signal.SIGSTOP:  # first, so that it starts no other
            process.send_signal(sent)
        for child in children():
            _signal_all(child.pid, sent)
        process.send_signal(sent)
