"""An exception in a branch reaches the code that awaits it, and stops the other branches."""

import asyncio

import pytest

from appliance.core.asking import ask, begin, for_each, together
from appliance.core.calls import Prompt, exchange
from appliance.core.models import Generation
from appliance.scheduler.record import Record
from appliance.scheduler.rehearsal import rehearse
from appliance.scheduler.scheduler import run_method
from tests.support.scripted import Scripted, local, remote

pytestmark = pytest.mark.filterwarnings("error")  # such as a coroutine that was never awaited
MODEL = local("m")


async def asking(*keys, model=MODEL, error=None):
    for key in keys:
        await ask(key, model, Prompt(exchange("Be brief.", key), Generation()))
    if error:
        raise error
    return keys


async def caught(work):
    try:
        return await work
    except LookupError as error:
        return error.args[0]


def run(method, backend=None, record=None):
    backend = backend or Scripted()
    result = run_method(method, 0, Record(None) if record is None else record, backend, backend)
    return result, [call.key for call in backend.asked]


@pytest.mark.parametrize(
    "fork", [lambda items, work: together(map(work, items)), lambda *given: for_each(*given, rehearsed=1)]
)
def test_the_first_exception_is_caught_around_the_fork_and_the_siblings_ask_no_more(fork):
    def work(name):
        if name == "a":
            return asking("a1", error=KeyError("first"))
        return together(asking(f"{name}1", f"{name}2"), asking(f"{name}3", error=KeyError("second")))

    async def method():
        return await caught(fork("abc", work)), await asking("after")

    assert run(method()) == (("first", ("after",)), ["a1", "b1", "b3", "c1", "c3", "after"])


def test_an_exception_before_any_reply_asks_nothing_and_passes_through_nested_forks():
    inner = together(asking("a"), asking(error=KeyError("early")), asking("b"))
    assert run(caught(together(asking("c"), inner))) == ("early", [])


def test_a_rehearsal_catches_it_too():
    async def method():
        await caught(for_each(range(50), lambda n: asking(f"a/{n}", error=KeyError(n)), rehearsed=5))
        await asking("after/1")

    assert rehearse(method(), 0).calls_by_phase == {"a": 50, "after": 1}


def test_an_exception_that_nobody_catches_ends_the_run():
    with pytest.raises(KeyError, match="lost"):
        run(together(asking("a", "b"), asking("c", error=KeyError("lost"))))


def test_a_call_in_flight_is_recorded_and_a_queued_one_is_never_sent():
    class Slow(Scripted):
        async def request(self, call):
            await asyncio.sleep(0.05 if call.key == "slow/1" else 0.01)
            return self.reply_to(call)

    single, other = remote("r", concurrency=1), remote("s", url="http://192.0.2.2/v1")
    branches = [asking(f"slow/{n}", f"next/{n}", model=single) for n in (1, 2)]
    branches.append(asking("quick/1", model=other, error=KeyError("stop")))
    record = Record(None)
    assert run(caught(together(branches)), Slow(), record) == ("stop", ["quick/1", "slow/1"])
    assert [call.key for call in record.calls()] == ["quick/1", "slow/1"]
    record.finish(None)
    assert [call.phase for call in record.calls()] == ["quick", "replaced"]


def test_a_model_is_not_loaded_for_abandoned_calls():
    method, backend = caught(together(asking("a", error=KeyError("stop")), asking("b", model=local("z")))), Scripted()
    assert run(method, backend) == ("stop", ["a"]) and backend.loads == {"m": 1}


def test_background_work_raises_in_all_that_await_it_early_or_late():
    async def method():
        later = await begin(asking("a", error=KeyError("failed")))
        return *await together(caught(later.result()), caught(later.result())), await caught(later.result())

    assert run(method()) == (("failed",) * 3, ["a"])


def test_an_exception_in_background_work_that_nobody_awaits_is_not_lost():
    async def method():
        await begin(asking(error=KeyError("unheard")))
        await asking("a")

    with pytest.raises(KeyError, match="unheard"):
        run(method())


def test_background_work_is_abandoned_with_the_fork_that_began_it_and_only_then():
    async def method():
        outer = await begin(asking("outer1", "outer2"))
        await caught(together(begin(asking("inner1", "inner2")), outer.result(), asking("a", error=KeyError("stop"))))
        return await outer.result()

    result, asked = run(method(), Scripted())
    assert result == ("outer1", "outer2") and set(asked) == {"outer1", "outer2", "inner1", "a"}
