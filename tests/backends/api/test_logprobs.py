"""The probabilities of a verdict: how they are read, and how an endpoint is asked for them."""

import json
import math

import pytest

from appliance.backends.api.logprobs import probabilities_of
from appliance.backends.api.wire import Collected
from appliance.core.errors import OperatorError
from appliance.scheduler.budget import Budget
from tests.support.chat import completion, delta, stream, token, with_logprobs
from tests.support.endpoints import PRICE, sending, streaming, when
from tests.support.ollama import Ollama
from tests.support.providers import LOGPROBS, RULES, HostedProvider
from tests.support.weighing import OPTIONS, weighed

pytestmark = pytest.mark.usefixtures("short_pauses")

TEXT = '{"winner": "A"}'
SHARES = pytest.approx((0.75, 0.25, 0))
END = delta("stop") | {"usage": {"prompt_tokens": 100, "completion_tokens": 10}}


def verdict(entry=None):
    return [token('{"winner": "'), entry or token("A", {"A": 0.6, "B": 0.2, "Answer": 0.1}), token('"}')]


DRAFT = verdict(token("A", {"A": 0.5, "tie": 0.5}))


def read(entries, text=TEXT, options=OPTIONS):
    return probabilities_of(options, text, Collected([text], logprobs=entries))


def listing(chosen, **top):
    return {"token": "A", "logprob": chosen, "top_logprobs": [{"token": t, "logprob": v} for t, v in top.items()]}


def asks(body):
    return "logprobs" in body


def offering(exchange):
    stream(exchange, [*with_logprobs(verdict()), END])


@pytest.mark.parametrize(
    ("before", "top", "after"),
    [
        ('{"winner": "', ("A", "B", "tie"), '"}'),
        ('{"winner": ', ('"A', '"B', '"t'), '"}'),
        ('{"winner": "', ('A"', 'B",', "ti"), "}"),
        ('{"winner', ('":"A', '": "B', '":"tie"}'), '"}'),
        ('```json\n{\n "winner":', (' "A', '"B', ' "t'), '", "confidence": 0.9}\n```'),
    ],
)
def test_a_verdict_is_read_however_its_tokens_are_split(before, top, after):
    entry = token(top[0], dict(zip([*top, '"', "the"], (0.4, 0.3, 0.1, 0.1, 0.1), strict=True)))
    entries = [token(before), entry, token(after), token("<|im_end|>")]
    assert read(entries, before + top[0] + after) == pytest.approx((0.5, 0.375, 0.125))


def test_the_tokens_that_begin_one_option_add_up():
    entries = [token('{"winner": "'), token("t", {"t": 0.5, "tie": 0.3, "B": 0.2}), token("ie"), token('"}')]
    assert read(entries, '{"winner": "tie"}') == pytest.approx((0, 0.2, 0.8))


def test_a_certain_verdict_with_real_alternatives_counts():
    assert read(verdict(listing(0.0, A=0.0, B=-20.0, tie=-9999))) == pytest.approx((1, math.exp(-20), 0))


def test_a_sampled_token_that_is_not_listed_has_its_own_probability():
    assert read(verdict(listing(math.log(0.1), B=math.log(0.9)))) == pytest.approx((0.1, 0.9, 0))


def test_garbled_characters_after_the_verdict_do_no_harm():
    entries = [*verdict()[:2], token('", "why": "'), token("\\xc3"), token("\\xa9"), token('"}')]
    assert read(entries, '{"winner": "A", "why": "é"}') == SHARES


@pytest.mark.parametrize(
    "entries",
    [
        [],
        verdict(listing(0.0)),
        verdict(listing(-0.1, A=-0.1)),
        verdict(listing(0.0, A=0.0, B=-9999, tie=-9999)),
        verdict(listing(0.0, A=0.0, B=-3.4e38)),
        verdict(listing(0.0, A=0.0, B=0.0)),
        verdict(listing(-9999, B=-0.1, tie=-3)),
        *(verdict(listing(-0.1, A=-0.1, B=-3, tie=bad)) for bad in (math.nan, -math.inf, None, "low", 1e9)),
        verdict(token("A", {"A": 0.2, "B": 0.1, "Both": 0.7})),
        verdict(token("B", {"A": 0.4, "B": 0.6})),
        verdict({"token": "A"}),
        verdict()[1:],
        verdict()[:2],
        [None, 3],
    ],
)
def test_absent_or_unreal_figures_give_none(entries):
    assert read(entries) is None


def test_an_unclear_verdict_has_no_probabilities():
    assert read([*DRAFT, *verdict()], TEXT * 2) is None
    assert read(verdict(), options=("B", "tie")) is None
    assert read(verdict(), options=("A", "AB")) is None


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([*with_logprobs(DRAFT, "reasoning_content"), *with_logprobs(verdict())], SHARES),
        (with_logprobs([token("<think>"), *DRAFT, token("</think>"), *verdict()]), SHARES),
        ([*with_logprobs(DRAFT, "reasoning_content"), delta(content=TEXT)], None),
        ([*with_logprobs([token("<think>"), *DRAFT, token("</think>")]), delta(content=TEXT)], None),
        ([{"choices": [{"delta": {"content": TEXT}, "logprobs": "none"}]}], None),
    ],
)
def test_a_draft_in_the_reasoning_is_never_read(server, events, expected):
    server.trick = when(asks, streaming(*events, END))
    [reply] = weighed(server.model("a"))
    assert (reply.text, reply.probabilities) == (TEXT, expected)


def test_a_reply_that_is_not_streamed_is_read(server):
    message = {"content": TEXT, "reasoning_content": TEXT}
    choice = {"message": message, "logprobs": {"content": [*DRAFT, *verdict()]}, "finish_reason": "stop"}
    server.trick = when(asks, sending(200, {"choices": [choice]}))
    assert weighed(server.model("a"))[0].probabilities == SHARES


def test_ollamas_own_api_is_asked_beside_its_options():
    lines = [{"message": {"thinking": each["token"]}, "logprobs": [each]} for each in DRAFT]
    lines += [{"message": {"content": each["token"]}, "logprobs": [each]} for each in verdict()]
    data = "\n".join(map(json.dumps, [*lines, {"done": True, "done_reason": "stop"}])).encode()
    with Ollama() as ollama:
        ollama.trick = when(asks, sending(200, data, {"Content-Type": "application/x-ndjson"}))
        assert weighed(ollama.model("a", provider="ollama"))[0].probabilities == SHARES
    assert ollama.requests[-1]["top_logprobs"] == 5


def test_weighing_adds_two_fields_to_one_call_and_changes_nothing_else(server):
    weighed(server.model("a"), weigh=())
    plain, server.requests = server.requests, []
    weighed(server.model("a"))
    assert not any(map(asks, plain))
    assert server.requests == [*plain[:-1], plain[-1] | {"logprobs": True, "top_logprobs": 5}]


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("provider", [name for name in RULES if name != "openrouter"])
def test_a_provider_rejects_the_fields_once_at_most(provider, thinking):
    with HostedProvider(provider, "") as host:
        replies = weighed(host.model("a", provider=provider, thinking=thinking), calls=3)
    assert all(reply.text and reply.probabilities is None for reply in replies)
    expected = 0 if provider == "anthropic" else 3 if provider in ("openai", "deepseek") and not thinking else 1
    assert sum(map(asks, host.requests)) == expected


@pytest.mark.parametrize(
    ("status", "message", "tries"),
    [
        (403, "You are not allowed to request logprobs from this model", 1),
        (500, "logprobs is not supported for models created with logits_all=False", 1),
        (422, "Extra inputs are not permitted", 1),
        (500, "Internal Server Error", 3),
    ],
)
def test_a_rejection_fails_no_call_costs_nothing_and_is_remembered(server, monkeypatch, status, message, tries):
    charged, charge = [], Budget.charge
    monkeypatch.setattr(Budget, "charge", lambda *args: charged.append(args[-1]) or charge(*args))
    server.trick = when(asks, sending(status, {"error": {"message": message}}))
    assert all(reply.text for reply in weighed(server.model("a", price=PRICE), calls=3))
    assert sum(map(asks, server.requests)) == tries
    assert sum(reply.prompt_tokens or 0 for reply in charged) == 100 * (len(server.requests) - tries)
    assert not any(field in server.requests[-1] for field in LOGPROBS)


@pytest.mark.parametrize(("status", "faults", "first"), [(400, 2, None), (500, 2, SHARES), (429, 4, SHARES)])
def test_a_fault_with_another_cause_does_not_end_the_asking(server, status, faults, first):
    failing = when(lambda body: body in server.asked() and len(server.asked()) <= faults, sending(status, {}))
    server.trick = lambda *request: failing(*request) or when(asks, offering)(*request)
    assert [reply.probabilities for reply in weighed(server.model("a"), calls=2)] == [first, SHARES]


def test_a_revoked_key_still_stops_the_run(server):
    server.trick = when(lambda body: server.asked(), sending(401, {}))
    with pytest.raises(OperatorError, match="key"):
        weighed(server.model("a"))


NO_HOST = sending(404, {"error": {"message": "No endpoints found that can handle the requested parameters."}})


@pytest.mark.parametrize(
    ("first_host", "asked", "expected"),
    [
        (offering, 2, SHARES),
        (NO_HOST, 1, None),
        (sending(404, {"error": {"message": "No endpoints found for a."}}), 1, None),
        (sending(429, {}), 2, None),
        (sending(502, {}), 2, None),
    ],
)
def test_openrouter_keeps_its_host_and_its_fallbacks(server, first_host, asked, expected):
    def route(exchange, body):
        if asks(body):
            first_host(exchange)
        else:
            stream(exchange, [delta() | {"provider": "First"}, *completion(TEXT)])
        return True

    server.trick = route
    replies = weighed(server.model("a", provider="openrouter"), calls=2)
    assert [(reply.text, reply.probabilities) for reply in replies] == [(TEXT, expected)] * 2
    assert sum(map(asks, server.requests)) == asked
    for body in server.asked():
        bound = {"allow_fallbacks": False} if asks(body) else {}
        assert body["provider"] == {"require_parameters": True, "order": ["First"], **bound}
