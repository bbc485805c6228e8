"""A run can start in a thread that already runs an event loop, as a notebook's does."""

import asyncio
import os
import signal
import threading
from contextlib import closing
from pathlib import Path

import pytest

from appliance.core.asking import ask
from appliance.core.calls import Prompt, Reply, exchange
from appliance.core.models import Generation
from appliance.scheduler.record import Record
from appliance.scheduler.scheduler import run_method
from tests.support.scripted import Killed, Scripted, local


async def three_calls():
    return [(await ask(f"a/{n}", local("m"), Prompt(exchange("Count.", str(n)), Generation()))).text for n in range(3)]


def in_a_notebook(cell):
    # Unlike asyncio.run, a notebook's kernel lets Ctrl-C raise KeyboardInterrupt within the cell.
    with closing(asyncio.new_event_loop()) as loop:
        return loop.run_until_complete(cell)


def in_a_cell(backend, record, run=in_a_notebook):
    async def cell():
        return run_method(three_calls(), 0, record, backend, backend)

    return run(cell())


def test_a_run_gives_its_result_or_its_exception(caplog):
    assert in_a_cell(Scripted(lambda call: Reply(call.key)), Record(None)) == ["a/0", "a/1", "a/2"]
    with pytest.raises(Killed):
        in_a_cell(Scripted(kill_after=1), Record(None))
    assert not caplog.records


@pytest.mark.parametrize("run", [in_a_notebook, asyncio.run])
def test_ctrl_c_unloads_the_model_and_closes_the_backend_before_it_is_raised(ctrl_c, run):
    class Interrupted(Scripted):
        closed = False

        async def run(self, calls):
            if calls[0].key == "a/1":
                await asyncio.sleep(0.05)
                os.kill(os.getpid(), signal.SIGINT)
                await asyncio.sleep(30)
            yield {call.key: self.reply_to(call) for call in calls}

        async def aclose(self):
            await asyncio.sleep(0.05)
            self.closed = True

    threads, backend = set(threading.enumerate()), Interrupted()
    with pytest.raises(KeyboardInterrupt), Record(Path("record")) as record:
        in_a_cell(backend, record, run)
    assert backend.closed and set(threading.enumerate()) <= threads
    assert backend.load(local("next"), timed=False) is not None
    with Record(Path("record")) as record:
        in_a_cell(after := Scripted(), record)
    assert [call.key for call in after.asked] == ["a/1", "a/2"]
