"""A model behind an API answers on the terms of a local one: the same length, samplers and whole prompt."""

import pytest

from appliance.core.errors import InputError, OperatorError
from tests.support.chat import completion, delta, is_own, stream
from tests.support.endpoints import answer_of, battle, sending, streaming, when, writing
from tests.support.ollama import CONTEXT, Ollama
from tests.support.providers import HostedProvider, message_events

pytestmark = pytest.mark.usefixtures("short_pauses")

NEUTRAL = {"top_k": 0, "top_p": 1.0, "min_p": 0.0, "presence_penalty": 0.0, "repeat_penalty": 1.0}


def rejecting(field, message=None):
    return when(lambda body: field in body, sending(400, {"error": {"message": message or f"Unknown: {field}"}}))


def either(*tricks):
    return lambda exchange, body: any(trick(exchange, body) for trick in tricks)


def is_asked(body):
    return not is_own(body)


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize(
    ("provider", "field"), [("openai", "reasoning_effort"), ("openai-compatible", "chat_template_kwargs")]
)
def test_a_model_that_does_not_reason_gets_no_room_for_it(server, provider, field, thinking):
    server.trick = either(rejecting(field), when(bool, writing(100)))
    reply = answer_of(server.model("a", provider=provider, thinking=thinking))
    assert len(reply.text.split()) == reply.output_tokens == 16 and reply.cut_off
    assert reply.details.sent["temperature"] == 0


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize(
    ("shown", "per_piece"), [("apart", 1), ("inline", 1), ("counted", 1), ("counted", 7), ("hidden", 1)]
)
def test_reasoning_gets_room_and_what_it_leaves_does_not_go_to_the_answer(server, thinking, shown, per_piece):
    model = server.model("a", thinking=thinking)
    server.trick = when(bool, writing(100, 40, shown=shown, per_piece=per_piece))
    reply = answer_of(model)
    assert reply.cut_off and reply.text.split()[:12] == ["word"] * 12 and len(reply.text.split()) <= 16
    assert len(reply.text.split()) == 16 or shown == "hidden"
    assert len(server.asked()) == 1
    server.trick = when(bool, writing(12, 40, shown=shown, per_piece=per_piece))
    reply = answer_of(model)
    assert (len(reply.text.split()), reply.cut_off) == (12, False)


def test_a_model_that_thinks_only_about_real_questions_is_asked_again_with_room(server):
    server.trick = when(is_asked, writing(3, 40))
    assert answer_of(server.model("a")).text == "word word word"
    assert [body["max_tokens"] for body in server.asked()] == [16, 16 + 2048]


def test_a_summary_of_reasoning_does_not_shorten_the_answer():
    *events, end, stop = message_events("Two words")
    with HostedProvider("anthropic", "") as host:
        host.trick = when(is_asked, streaming(*events, end | {"usage": {"output_tokens": 900}}, stop))
        assert answer_of(host.model("a", provider="anthropic", thinking=True)).text == "Two words"


def test_a_model_on_ollama_that_ignores_thinking_off_thinks_least_and_answers():
    with Ollama(always_thinks=True) as ollama:
        assert answer_of(ollama.model("a", provider="ollama")).text == "Yes"
    assert [body["think"] for body in ollama.asked()] == ["low"]


@pytest.mark.parametrize(
    ("thinking", "events", "text"),
    [
        (True, completion("hm, so far and no", "length"), ""),
        (False, completion("So far and no", "length"), "So far and no"),
        (True, completion("hm </think> 42"), "42"),
        (True, [delta(reasoning="hm"), *completion("Cut </think> off", "length")], "Cut </think> off"),
    ],
)
def test_reasoning_without_tags_is_no_answer(server, thinking, events, text):
    server.trick = when(is_asked, streaming(*events))
    assert answer_of(server.model("a", thinking=thinking)).text == text


@pytest.mark.parametrize(("budget", "effort"), [(2048, "low"), (8192, "medium"), (30_000, "high")])
@pytest.mark.parametrize("provider", ["anthropic", "openai", "gemini"])
def test_the_thinking_budget_sets_the_effort(provider, budget, effort):
    with HostedProvider(provider, "") as host:
        answer_of(host.model("current", provider=provider, thinking=True, thinking_budget=budget))
    [asked] = host.asked()
    assert (asked.get("reasoning_effort") or asked["output_config"]["effort"]) == effort
    assert provider != "anthropic" or {"effort", "format"} in [set(b.get("output_config", ())) for b in host.requests]


@pytest.mark.parametrize("stated", [{}, {"top_k": 20, "min_p": 0.05, "repeat_penalty": 1.1}])
def test_every_sampler_is_sent_and_recorded(server, stated):
    wanted = NEUTRAL | {"temperature": 0.6} | stated
    with Ollama() as ollama:
        for host, provider in ((server, "openai-compatible"), (ollama, "ollama")):
            reply = answer_of(host.model("a", provider=provider, temperature=0.6, **stated))
            [body] = host.asked()
            assert wanted.items() <= body.get("options", body).items()
            assert wanted.items() <= reply.details.sent.items()


def test_a_sampler_that_a_server_does_not_take_is_refused_if_set_and_named_if_not(server):
    server.trick = rejecting("min_p")
    with pytest.raises(InputError, match=r"takes no min_p\. Set min_p = 0\.0"):
        answer_of(server.model("a", min_p=0.1))
    with pytest.raises(InputError, match="takes no top_k"):
        answer_of(server.model("a", provider="openai", top_k=20))
    assert not server.asked()
    result = battle([server.model(name, temperature=0.6) for name in "abc"], questions=["Why?"])
    assert result["models"][0]["not_sent"] == ["min_p"] and "a takes no min_p" in " ".join(result["warnings"])


@pytest.mark.parametrize("cut_to", [CONTEXT, CONTEXT - 1, CONTEXT // 2 + 2])
@pytest.mark.parametrize(
    ("provider", "version"),
    [("ollama", {}), ("ollama", {"obeys": False}), ("ollama", {"has_own_api": False}), ("openai-compatible", {})],
)
def test_no_reply_comes_from_a_prompt_that_ollama_cut(provider, version, cut_to):
    with Ollama(cut_to, **version) as ollama:
        model = ollama.model("a", provider=provider)
        for turns in (["why " * 300], ["why " * 200, "so " * 100, "And?"]):
            assert "does not fit the context of 256" in answer_of(model, *turns).failure
        for turns in (["why " * (CONTEXT // 2 + 2)], ["why " * 200, "so " * 50, "And?"]):
            assert answer_of(model, *turns).text == "Yes"


def test_ollama_is_asked_for_the_stated_context():
    with Ollama() as ollama:
        answer_of(ollama.model("a", provider="ollama", context=8192))
    assert {body["options"]["num_ctx"] for body in ollama.requests} == {8192}


def test_two_names_for_what_one_server_serves_are_refused(server):
    def one_file(exchange):
        stream(exchange, [*completion("Yes"), delta() | {"model": "only.gguf"}])

    pair = [server.model("a"), server.model("b", base_url=f"http://localhost:{server.server_port}")]
    judge = server.model("a", name="judge", family="other", role="judgeonly")
    server.trick = when(bool, one_file)
    with pytest.raises(InputError, match=r"b (and judge )?are one model: .* serves only\.gguf"):
        battle([*pair, judge])
    assert not server.asked()
    on_purpose = [server.model("a", name=name, temperature=heat) for name, heat in (("cold", 0.0), ("hot", 1.0))]
    assert battle([*on_purpose, judge], questions=["Why?"])["answers"]

    server.trick, server.pages["/v1/models"] = lambda *_: False, {"data": [{"id": "echo.gguf", "owned_by": "llamacpp"}]}
    with pytest.raises(InputError, match=r"serves echo\.gguf"):
        battle([server.model(name) for name in "abc"])
    with Ollama() as ollama, pytest.raises(InputError, match="a and alias are one model"):
        battle([judge, *(ollama.model(name, provider="ollama") for name in ("a", "alias"))])


def test_fields_that_are_rejected_without_a_name_are_found_and_all_others_kept(server):
    bare = sending(400, [{"error": {"code": 400, "message": "Request contains an invalid argument."}}])
    server.trick = when(lambda body: body.get("reasoning_effort") == "none" or "presence_penalty" in body, bare)
    sent = answer_of(server.model("a", provider="gemini")).details.sent
    assert sent.keys() == {"max_tokens", "reasoning_effort", "top_p", "stream_options"}
    assert sent["reasoning_effort"] == "minimal" and "response_format" in server.requests[-2]


def test_a_hosts_reason_behind_openrouter_is_read(server):
    error = {"message": "Provider returned error", "metadata": {"raw": '{"message": "Reasoning is mandatory"}'}}
    server.trick = when(lambda body: body["reasoning"] == {"effort": "none"}, sending(400, {"error": error}))
    assert answer_of(server.model("a", provider="openrouter")).details.sent["reasoning"] == {"effort": "low"}
    assert server.requests[1]["reasoning"] == {"effort": "low"}


@pytest.mark.parametrize(
    "answer",
    [streaming(*completion("")), streaming(*completion(" ", "length")), streaming(delta("content_filter"))],
)
def test_a_server_that_gives_no_text_to_anyone_is_down(server, answer):
    server.trick = when(lambda body: server.asked(), answer)
    with pytest.raises(OperatorError, match="the reply is empty"):
        answer_of(server.model("a"))


def test_content_may_come_as_chunks(server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    server.trick = when(bool, streaming(delta(content=[thought, {"type": "text", "text": "4"}]), *completion("2")))
    reply = answer_of(server.model("a"))
    assert (reply.reasoning, reply.text) == ("hm", "42")
