"""A recorded reply is reused whenever model and request are the same."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import pytest

from appliance.core.asking import Unusable, ask, tell, together
from appliance.core.calls import Call, Choice, Image, Message, Prompt, Reply, Scoring, cost_usd, exchange
from appliance.core.models import Generation, Price
from appliance.core.seeds import derive_seed
from appliance.scheduler.record import Record, stored_request
from appliance.scheduler.replay import ReplyCache, failed_keys
from appliance.scheduler.salvage import is_damaged, salvage
from appliance.scheduler.scheduler import run_method
from appliance.scheduler.sqlite_pages import PAGE_BYTES
from tests.support.scripted import Scripted, local, remote

RELEASED = Path(__file__).parents[1] / "formats" / "run-1" / "record.sqlite"
PRICE = Price(input=1e6, output=0)  # a dollar for each prompt token
MODEL = remote("r", price=PRICE)


def prompt(text="Why?", temperature=0.0, **fields):
    return Prompt(exchange("Be brief.", text), Generation(temperature=temperature), **fields)


async def method(prompts, model=MODEL):
    replies = await together(ask(key, model, each) for key, each in prompts.items())
    for key, reply in zip(prompts, replies, strict=True):
        if reply.text == "Hm.":
            await tell(Unusable(key))
    return [reply.text for reply in replies]


def attempt(record, prompts, text, model=MODEL, failure=None):
    """Every new reply is `text`, and costs a dollar. Returns the texts that the method got."""

    def script(call):
        return Reply(text, failure=failure, prompt_tokens=1) if call.key in prompts else Reply("Yes.")

    backend = Scripted(script)
    backend.spent = lambda usd: setattr(record, "shown_usd", usd)
    texts = run_method(method(prompts, model), 0, record, backend, backend, [model])
    record.finish(texts)
    return texts


def counted(record):
    return {call.key: call.reply.text for call in record.observations().calls}


def billed(record):
    total = sum(cost_usd(PRICE, call.reply) for call in record.calls())
    assert total == record.shown_usd
    return total


def test_a_changed_prompt_asks_only_what_changed_and_the_old_reply_counts_only_as_cost():
    attempt(record := Record(None), {"a/1": prompt("A"), "a/2": prompt("B"), "a/3": prompt("C")}, "old")
    assert attempt(record, {"a/1": prompt("A"), "a/2": prompt("B, but longer")}, "new") == ["old", "new"]
    assert counted(record) == {"a/1": "old", "a/2": "new"} and billed(record) == 4


@pytest.mark.parametrize("temperature", [0.0, 0.7])
def test_a_prompt_that_is_changed_back_gets_its_first_reply(temperature):
    record, texts = Record(None), [("A", "first"), ("B", "second"), ("A", "third")]
    got = [attempt(record, {"a/1": prompt(asked, temperature)}, text) for asked, text in texts]
    assert got == [["first"], ["second"], ["first"]] and billed(record) == 2


def test_a_greedy_request_under_another_key_is_reused_and_not_billed_again():
    attempt(record := Record(None), {"a/1": prompt()}, "old")
    assert attempt(record, {"b/1": prompt(), "b/2": prompt(shared_prefix="W")}, "new") == ["old", "old"]
    assert counted(record) == {"b/1": "old", "b/2": "old"} and billed(record) == 1


@pytest.mark.parametrize("asked", [prompt(temperature=0.7), prompt(timed=True), prompt(once=True)])
def test_a_sampled_or_timed_call_or_a_ping_is_reused_only_under_its_own_key(asked):
    attempt(record := Record(None), {"a/1": asked}, "old")
    assert attempt(record, {"a/1": asked, "a/2": asked}, "new") == ["old", "new"]


def test_another_models_reply_is_not_reused():
    attempt(record := Record(None), {"a/1": prompt()}, "old")
    assert attempt(record, {"a/1": prompt()}, "new", local("m")) == ["new"]


def test_a_failure_stands_under_its_own_key_only():
    attempt(record := Record(None), {"a/1": prompt()}, "", failure="HTTP 400")
    assert attempt(record, {"a/1": prompt(), "a/2": prompt()}, "new") == ["", "new"]


@pytest.mark.parametrize("first_key", ["a/1", "renamed/1"])
def test_a_reply_that_a_retry_set_aside_never_comes_back(first_key):
    record, prompts = Record(None), {"a/1": prompt()}
    attempt(record, {first_key: prompt()}, "Hm.")
    assert attempt(record, prompts, "unasked") == ["Hm."]
    record.reopen(failed_keys(method(prompts), 0, record))
    assert attempt(record, prompts, "good") == ["good"]
    assert attempt(record, {"b/1": prompt()}, "unasked") == ["good"]


def test_calls_that_followed_from_a_retried_reply_no_longer_count():
    prompts = {"a/1": prompt(), "fallback/1": prompt("Instead?")}
    attempt(record := Record(None), prompts, "Hm.")
    record.reopen(failed_keys(method(prompts), 0, record)[:1])
    attempt(record, {"a/1": prompt()}, "good")
    assert counted(record) == {"a/1": "good"}


def test_a_new_field_with_a_default_changes_no_request():
    @dataclass(frozen=True)
    class LaterGeneration(Generation):
        typical_p: float = 1.0

    @dataclass(frozen=True)
    class LaterPrompt(Prompt):
        tools: list[str] = field(default_factory=list)

    later = LaterPrompt(prompt().messages, LaterGeneration())
    attempt(record := Record(None), {"a/1": prompt()}, "old")
    changed = {"a/2": replace(later, tools=["x"]), "a/3": replace(later, generation=LaterGeneration(typical_p=0.5))}
    assert attempt(record, {"a/1": later} | changed, "new") == ["old", "new", "new"]


def test_every_request_of_the_released_run_is_found_again():
    with Record(Path(shutil.copy(RELEASED, "."))) as record:
        seen, cache = record.observations(), ReplyCache(record)
        calls = [Call(c.key, local(c.model), seen.prompt_of(c.key), 0) for c in seen.calls]
        assert {type(call.prompt.form) for call in calls} == {type(None), Choice, Scoring}
        assert [cache.reply_to(call) for call in calls] == [call.reply for call in seen.calls]
        assert len(record) == len(seen.all_calls)


PICTURE = Message("user", "A defect?", Image("/images/1.png", "ab" * 32))
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}, "reusable": {"type": "boolean"}}}


@pytest.mark.parametrize(
    ("asked", "hints"),
    [
        (Prompt((PICTURE,), Generation(temperature=0.5), SCHEMA), {}),
        (Prompt(exchange("Prüfe", 'it: "seed":1'), Generation(system="Prüfe", top_k=40, min_p=0.1), timed=True), {}),
        (prompt(form=Choice("Answer", (" A", " B")), shared_prefix="W"), {"stem": 1}),
        (Prompt((), Generation(0), Scoring("name", "Tides.")), {"reusable": True}),
        (Prompt((), Generation(0), Scoring("name")), {}),
    ],
)
def test_every_request_shape_of_format_1_matches_todays(asked, hints):
    call, old = Call("a/1", MODEL, asked, derive_seed(0, "a/1")), asdict(asked)
    request = {
        "model": "r",
        "seed": call.seed,
        "messages": [{key: value for key, value in message.items() if value} for message in old["messages"]],
        "generation": dict(list(old["generation"].items())[:4]) | asked.generation.extras,
        "form": old["form"],
        "timed": asked.timed,
        "reusable": False,
    } | hints
    path = Path(shutil.copy(RELEASED, "."))
    with closing(sqlite3.connect(path)) as database, database:
        row = json.dumps({"text": "old"}), json.dumps(request, separators=(",", ":"))
        database.execute("INSERT INTO calls VALUES ('a/1', 'r', 0, NULL, ?, ?)", row)
    with Record(path) as record:
        assert record.call_under("a/1") == (stored_request(call), Reply("old"))
        assert record.observations().prompt_of("a/1") == asked


@pytest.mark.parametrize("start", ["format 1", "format 2", "both"])
def test_salvage_keeps_the_calls_and_settings_of_either_format(start):
    path, prompts = Path(RELEASED.name), {"a/1": prompt(), "a/2": prompt("When?", timed=True)}
    if start != "format 2":
        shutil.copy(RELEASED, path)
    if start != "format 1":
        with Record(path) as record:
            if start == "format 2":
                record.add_notes(kind="battle", revision=2, today="2027-01-01", settings={"topic": "Tides"})
            run_method(method(prompts, local("m")), 0, record, backend := Scripted(), backend)
    with Record(path, write=False) as record:
        expected = record.calls(), record.loads(), list(record.requests()), record.note("settings")
    path.write_bytes(bytes(PAGE_BYTES) + path.read_bytes()[PAGE_BYTES:])
    assert is_damaged(path)
    salvage(path)
    with Record(path, write=False) as record:
        assert (record.calls(), record.loads(), list(record.requests()), record.note("settings")) == expected
