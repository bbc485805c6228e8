"""Each provider's dialect and faults, over real HTTP on loopback."""

import itertools
import json
import random
import threading
import time
from email.utils import formatdate
from pathlib import Path

import pytest

from appliance.backends.api.faults import fault_of_response
from appliance.core.errors import InputError, OperatorError
from tests.support.chat import ChatServer, completion, delta, is_own, stream
from tests.support.cli import write_battle
from tests.support.endpoints import PRICE, battle, is_answer_of_a, sending, streaming, trio, when
from tests.support.providers import RULES, HostedProvider, message_events
from tests.support.runs import resume_here, settings_in
from tests.support.scripted import outcome

pytestmark = pytest.mark.usefixtures("short_pauses")


def hang_up(exchange):
    exchange.close_connection = True


PASSING = [
    sending(429, {"error": {"code": "rate_limit_exceeded"}}, {"retry-after-ms": "1"}),
    sending(500, b"<html>oops</html>"),
    sending(503, [{"error": {"message": "overloaded"}}]),
    sending(529, {"error": {"type": "overloaded_error"}}),
    sending(402, {"error": {"message": "too much in flight"}}, {"Retry-After": "0"}),
    sending(200, {"error": {"code": 502, "message": "provider failed"}}),
    sending(200, b"<html>proxy</html>"),
    streaming(delta(content="half a"), {"error": {"message": "lost"}}),
    streaming(delta(content="half a"), b"data: [DONE]\n\n"),
    streaming(delta(content="half a"), delta("insufficient_system_resource")),
    streaming(b"data: {broken\n\n"),
    streaming(*completion("")),
    hang_up,
]


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("provider", RULES)
def test_every_provider_gets_through_a_battle_in_its_own_dialect(provider, thinking, monkeypatch):
    monkeypatch.setenv("THE_KEY", "sk-0123456789")
    with HostedProvider(provider, "sk-0123456789") as host:
        result = battle(trio(host, provider=provider, api_key_env="THE_KEY", price=PRICE, thinking=thinking))
    assert all(duel["winner"] for duel in result["duels"]) and all(answer["text"] for answer in result["answers"])
    rejected = [body for body in host.rejected if "logprobs" not in body]  # those are asked again without
    assert all(map(is_own, rejected)) and bool(rejected) == (provider == "openai-compatible")
    each_usd = 0.000205 if provider == "anthropic" else 0.0002  # its stand-in reports 20 tokens written to the cache
    assert result["cost_usd"] == pytest.approx(each_usd * (len(host.requests) - len(host.rejected)))
    [model, *_] = result["models"]
    assert model["served_by"] == ["a-1"]
    sent = {key for body in host.asked() if body not in host.rejected for key in body} - {
        "model",
        "messages",
        "system",
        "stream",
    }
    assert {key for settings in model["sent"] for key in settings} == sent


def test_a_model_that_cannot_stop_reasoning_gets_room_for_it_and_no_temperature(monkeypatch):
    monkeypatch.setenv("THE_KEY", "k")
    with HostedProvider("openai", "k") as host:
        keys = {"provider": "openai", "api_key_env": "THE_KEY"}
        result = battle([*trio(host, **keys), host.model("gpt-always-reasons", **keys)])
    sent = result["models"][-1]["sent"]
    assert {each["reasoning_effort"] for each in sent} == {"minimal"}
    assert min(each["max_completion_tokens"] for each in sent) == 16 + 2048
    assert [warning for warning in result["warnings"] if "takes no temperature" in warning and "gpt-always" in warning]


def test_with_a_fifth_of_all_replies_failing_in_passing_the_result_is_the_clean_one(server):
    models, chance = [server.model(name) for name in "abcd"], random.Random(1)
    clean = battle(models, questions=6)
    server.trick = lambda exchange, body: chance.random() < 0.2 and (chance.choice(PASSING)(exchange) or True)
    shaken = battle(models, questions=6)
    assert outcome(shaken) == outcome(clean) and shaken["warnings"] == clean["warnings"]
    assert shaken["cost"]["calls"] > 1.15 * clean["cost"]["calls"]


@pytest.mark.parametrize(
    ("answer", "text", "warning"),
    [
        (
            sending(400, {"error": {"type": "exceed_context_size_error", "message": "9000 > 4096"}}),
            None,
            "does not fit",
        ),
        (sending(500, {"error": {"message": "this one always"}}), None, "HTTP 500"),
        (streaming(delta(content="x" * 2_000_000)), None, "larger than the limit"),
        (lambda exchange: stream(exchange, itertools.repeat(b"x" * 65536)), None, "larger than the limit"),
        (lambda exchange: stream(exchange, itertools.repeat(b": alive\n\n"), 0.01), None, "timeout_s"),
        (streaming(delta(refusal="No."), delta("stop")), "", "refused 1 call"),
        (streaming(delta(reasoning_content="hm"), delta("length")), "", "Answers empty"),
        (streaming(*completion("")), "", "Answers empty"),
    ],
)
def test_a_fault_of_one_call_is_recorded_and_the_run_goes_on(server, answer, text, warning):
    server.trick = when(is_answer_of_a, answer)
    result = battle(trio(server, timeout_s=0.3), questions=["Why?"])
    assert result["answers"][0]["text"] == text and warning in " ".join(result["warnings"])


@pytest.mark.parametrize(
    ("stop", "text"), [("refusal", ""), ("max_tokens", "words"), ("schema_enforcement_failed", None)]
)
def test_anthropics_non_answers_are_not_taken_for_whole_answers(stop, text):
    with HostedProvider("anthropic", "") as host:
        host.trick = when(
            lambda body: "Answer the question" in body["system"], streaming(*message_events("words", stop))
        )
        answer = battle(trio(host, provider="anthropic"), questions=["Why?"])["answers"][0]
    assert (answer["text"], answer["cut_off"]) == (text, stop == "max_tokens")


@pytest.mark.parametrize(
    ("answer", "remedy"),
    [
        (hang_up, "does not answer"),
        (sending(500, {}), "does not answer"),
        (sending(503, {}), "does not answer"),
        (streaming(*completion("")), "the reply is empty"),
        (sending(400, {"error": {"message": "account closed"}}), "account closed"),
        (sending(429, {"error": {}}, {"Retry-After": "86400"}), "wait 1440 minutes"),
        (sending(429, {"error": {"type": "insufficient_quota"}}), "Add credit"),
        (sending(429, {"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}), "Add credit"),
        (sending(402, {"error": {"message": "Insufficient Balance"}}), "Add credit"),
        (sending(307, {}, {"Location": "/elsewhere"}), "Check `base_url`"),
    ],
)
def test_an_outage_stops_the_run_and_never_becomes_a_result(server, answer, remedy):
    clean, before = battle(trio(server)), len(server.requests)
    server.trick = when(lambda body: len(server.requests) > before + 60, answer)
    with pytest.raises(OperatorError, match=remedy):
        battle(trio(server))
    server.trick = lambda *_: False
    assert outcome(resume_here()) == outcome(clean)


def test_endpoints_are_checked_before_any_model_is_loaded(server, tiny_field, capsys):
    server.trick = when(bool, sending(404, {"error": {"message": "no such model"}}))
    with pytest.raises(OperatorError, match="no such model"):
        battle([*tiny_field, server.model("judge", role="judgeonly")])
    assert "loading" not in capsys.readouterr().err


def test_retry_after_holds_back_the_whole_endpoint(server):
    times, once = [], iter([True])

    def limit_once(exchange, body):
        times.append(time.monotonic())
        return len(times) > 5 and next(once, False) and (exchange.send(429, {}, {"Retry-After": "1"}) or True)

    server.trick = limit_once
    battle(trio(server, concurrency=1), questions=["Why?"])
    assert times[6] - times[5] >= 1


def test_retry_after_may_be_a_date_or_stand_in_the_body():
    assert (
        28 < fault_of_response(429, {"retry-after": formatdate(time.time() + 30, usegmt=True)}, "").retry_after_s <= 30
    )
    assert fault_of_response(429, {}, '[{"error": {"details": [{"retryDelay": "7s"}]}}]').retry_after_s == 7


def test_models_behind_one_endpoint_share_its_concurrency():
    with ChatServer(delay_s=0.01) as slow:
        battle([slow.model("a", concurrency=3), slow.model("b"), slow.model("c")], questions=2)
    assert slow.most_in_flight == 3


def test_the_budget_counts_calls_in_flight_and_resume_raises_it():
    def bill_the_most(exchange, body):
        with billing:
            billed.append((50 + 10 * body["max_tokens"]) / 1e6)
        usage = {"choices": [], "usage": {"prompt_tokens": 50, "completion_tokens": body["max_tokens"]}}
        stream(exchange, [delta(content='{"winner": "A", "confidence": 1}'), delta("stop"), usage])
        return True

    billed, billing = [], threading.Lock()
    with ChatServer(bill_the_most, delay_s=0.005) as server:
        with pytest.raises(OperatorError, match=r"budget of \$0.0500 is used up.*--max-cost-usd"):
            battle(trio(server, price=PRICE, concurrency=32), questions=["Why?", "How?"], max_cost_usd=0.05)
        assert 0.04 < sum(billed) <= 0.05
        with pytest.raises(OperatorError, match="budget"):
            resume_here()
        assert sum(billed) <= 0.05
        result = resume_here(max_cost_usd=5)
    assert result["cost_usd"] == pytest.approx(sum(billed))
    assert sum(phase["usd"] for model in result["cost"]["models"] for phase in model["phases"]) == pytest.approx(
        sum(billed)
    )


def test_an_unknown_price_is_unknown_and_no_budget_can_be_set_without_it(server):
    models = [server.model("a", price=PRICE), server.model("b"), server.model("c")]
    result = battle(models, questions=["Why?"])
    assert result["cost_usd"] is None and [bool(model["usd"]) for model in result["cost"]["models"]] == [
        True,
        False,
        False,
    ]
    with pytest.raises(InputError, match="price of b is unknown"):
        battle(models, max_cost_usd=1)


def test_retry_failed_asks_the_failures_again_and_all_that_followed_from_them(server):
    models = [server.model(name) for name in "abcdefg"]
    clean = battle(models, questions=["Why?"], seed=1)
    server.trick = when(is_answer_of_a, sending(400, {}))
    assert outcome(battle(models, questions=["Why?"])) != outcome(clean)
    server.trick, server.requests = lambda *_: False, []
    mended = resume_here(retry_failed=True)
    assert outcome(mended) == outcome(clean) and mended["warnings"] == clean["warnings"]
    assert sum("Answer the question" in json.dumps(body) for body in server.requests) == 1


def test_a_providers_key_goes_to_that_provider_only(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    battle(trio(server, provider="openai"), questions=["Why?"])
    assert server.keys == {None}
    hosted = [
        {"provider": "openrouter", "model": name} for name in ("deepseek/deepseek-r1-distill-qwen-32b", "openai/o3")
    ]
    first, second = settings_in(write_battle(hosted)).models
    assert (first.families, second.families) == (("deepseek", "qwen"), ("gpt",))
    assert first.source.api_key_env == "OPENROUTER_API_KEY"


def test_a_key_that_a_server_echoes_in_an_answer_or_an_error_is_kept_out_of_the_run(server, monkeypatch):
    def echo(exchange, body):
        key = exchange.headers["Authorization"]
        if is_answer_of_a(body):
            exchange.send(400, {"error": {"message": key}})
        else:
            stream(exchange, [*completion(f"{key} {key}"), {**delta(reasoning=key), "model": key + body["model"]}])
        return True

    monkeypatch.setenv("THE_KEY", "sk-0123456789")
    server.trick = echo
    assert "[key]" in json.dumps(battle(trio(server, api_key_env="THE_KEY"), questions=["Why?"]))
    assert not [path for path in Path("runs").glob("*/*") if b"0123456789" in path.read_bytes()]
