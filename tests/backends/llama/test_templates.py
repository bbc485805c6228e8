"""Where reasoning and answer start is learnt from the template. The markers here are made up, so no list has them."""

import re
from dataclasses import dataclass

import pytest

from appliance.core.calls import Choice, Message
from appliance.core.errors import OperatorError
from appliance.core.models import Generation
from tests.conftest import ROOT
from tests.support.sequences import THINKING, formatter_with, generate, sequence_of

HELLO = [Message("user", "Hi")]
REAL_TEMPLATES = sorted((ROOT / ".engine_cache/source/vendor/llama.cpp/models/templates").glob("*.jinja"))


def template(reply, prompt, preamble=""):
    """`reply` writes the model's message `m`, and `prompt` is the generation prompt."""
    return (
        preamble + "{% for m in messages %}{% if m.role == 'assistant' %}" + reply + "{% else %}"
        "<|from|>{{ m.role }}<|says|>{{ m.content }}<|over|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}" + prompt + "{% endif %}"
    )


def formatter_for(source):
    return formatter_with(source, markers=re.findall(r"<[^<>\s{}'\"]+>", source), add_space=False)


@dataclass(frozen=True)
class Shape:
    source: str
    to_answer: str  # all that follows the user's message with thinking off
    to_reasoning: str  # and with thinking on
    closer: str
    between: str  # the closer and the answer
    end: str = "<|over|>"  # what the model writes after its answer


SHAPES = {
    "a header that names the recipient": Shape(
        template(
            "{% if m.reasoning_content %}<|from|>bot for=me<|says|>{{ m.reasoning_content }}<|more|>{% endif %}"
            "<|from|>bot for=you<|says|>{{ m.content }}<|over|>",
            "<|from|>bot",
        ),
        "<|from|>bot for=you<|says|>",
        "<|from|>bot for=me<|says|>",
        "<|more|>",
        "<|from|>bot for=you<|says|>",
    ),
    "a header, and empty reasoning at a low effort": Shape(
        template(
            "{% if m.reasoning %}<|from|>bot<|muses|>{{ m.reasoning }}<|over|>{% endif %}"
            "<|from|>bot<|says|>{{ m.content }}<|over|>",
            "{% if reasoning_effort == 'low' %}<|from|>bot<|muses|><|over|>{% endif %}<|from|>bot",
        ),
        "<|from|>bot<|muses|><|over|><|from|>bot<|says|>",
        "<|from|>bot<|muses|>",
        "<|over|>",
        "<|from|>bot<|says|>",
        "<|over|><|from|>bot<|says|>And again.",
    ),
    "channels, whose closer ends a turn": Shape(
        template(
            "{% if m.thinking %}<|from|>bot<|lane|>draft<|says|>{{ m.thinking }}<|im_end|>{% endif %}"
            "<|from|>bot<|lane|>fair<|says|>{{ m.content }}<|over|>",
            "<|from|>bot",
        ),
        "<|from|>bot<|lane|>fair<|says|>",
        "<|from|>bot<|lane|>draft<|says|>",
        "<|im_end|>",
        "<|from|>bot<|lane|>fair<|says|>",
    ),
    "an open tag for each effort, and replies that must have reasoning": Shape(
        template(
            "{% if m.reasoning is undefined %}{{ raise_exception('No reasoning') }}{% endif %}"
            "<|bot|><a|mull>{{ m.reasoning }}</a|mull>{{ m.content }}<|over|>",
            "<|bot|>{{ '<a|mull_less>' if reasoning_effort == 'low' else '<a|mull>' }}",
        ),
        "<|bot|><a|mull></a|mull>",
        "<|bot|><a|mull>",
        "</a|mull>",
        "",
    ),
    "an open tag that replies drop": Shape(
        template("<|bot|>{{ m.content.split('</mull>')[-1] }}<|over|>", "<|bot|><mull>"),
        "<|bot|><mull></mull>\n\n",
        "<|bot|><mull>",
        "</mull>",
        "\n\n",
    ),
    "blocks that are named in plain text": Shape(
        template(
            "{% if thinking %}<|in|>mull<|:|>{{ m.reasoning }}<|out|>mull<|:|>{% endif %}"
            "<|in|>reply<|:|>{{ m.content }}<|out|>reply<|:|>",
            "<|in|>{{ 'mull' if thinking else 'reply' }}<|:|>",
        ),
        "<|in|>reply<|:|>",
        "<|in|>mull<|:|>",
        "<|out|>",
        "mull<|:|><|in|>reply<|:|>",
        "<|out|>reply<|:|>",
    ),
    "no reasoning unless an effort is set": Shape(
        template(
            "<|bot|><mull>{{ m.reasoning }}</mull>{{ m.content }}<|over|>",
            "<|bot|><mull>{% if reasoning_effort != 'high' %}</mull>{% endif %}",
        ),
        "<|bot|><mull></mull>",
        "<|bot|><mull>",
        "</mull>",
        "",
    ),
    "no generation prompt": Shape(
        template(
            "{% if m.reasoning %}<|bot|><|muses|>{{ m.reasoning }}<|over|>{% endif %}"
            "<|bot|><|says|>{{ m.content }}<|over|>",
            "",
        ),
        "<|bot|><|says|>",
        "<|bot|><|muses|>",
        "<|over|>",
        "<|bot|><|says|>",
    ),
}
each_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


@each_shape
def test_a_prompt_ends_where_the_answer_starts_or_else_the_reasoning(shape):
    formatter = formatter_for(shape.source)
    endings = [formatter.render(HELLO, thinking=thinking).partition("Hi<|over|>")[2] for thinking in (False, True)]
    assert endings == [shape.to_answer, shape.to_reasoning] and formatter.on


@each_shape
def test_an_answer_holds_neither_reasoning_nor_what_follows_its_end(shape):
    formatter = formatter_for(shape.source)
    plain, _ = generate(sequence_of(formatter), formatter.vocabulary, "Yes" + shape.end)
    assert (plain.text, plain.reasoning, plain.cut_off) == ("Yes", "", False)
    reply, fed = generate(
        sequence_of(formatter, generation=THINKING), formatter.vocabulary, "hm" + shape.closer, "Yes" + shape.end
    )
    assert (reply.text, reply.reasoning, fed) == ("Yes", "hm", f"hm{shape.closer}{shape.between}Yes")


@each_shape
def test_a_thinking_juror_is_read_or_held_to_its_form_only_once_the_answer_starts(shape):
    formatter, reasoning = formatter_for(shape.source), "hm" + shape.closer
    sequence = sequence_of(formatter, generation=THINKING, form=Choice("Answer", (" A", " B")))
    reply, fed = generate(sequence, formatter.vocabulary, reasoning, "B")
    assert fed.rstrip() == f"{reasoning}{shape.between}Answer" and reply.probabilities[1] == pytest.approx(1)
    sequence = sequence_of(formatter, generation=THINKING, form={"type": "boolean"})
    reply, _ = generate(sequence, formatter.vocabulary, reasoning, "true" + shape.end)
    assert (reply.text, reply.reasoning) == ("true", "hm")


@each_shape
def test_a_spent_budget_leads_to_the_answer_within_the_tokens_that_were_reserved(shape):
    formatter = formatter_with(shape.source, add_space=False)  # no marker is a token, so each takes many
    sequence = sequence_of(formatter, generation=Generation(3, thinking=True, thinking_budget=10))
    reply, fed = generate(sequence, formatter.vocabulary, "x" * 99, "Yes, and more")
    assert (reply.text, fed) == ("Yes", f"{'x' * 10}{shape.closer}{shape.between}Ye")
    assert len(sequence.tokens) + len(formatter.vocabulary.encode_continuation(fed)) <= sequence.most_tokens


@each_shape
def test_earlier_replies_reach_the_model_and_their_markers_stay_text(shape):
    formatter = formatter_for(shape.source)

    def markers_after(reply):
        prompt = formatter.render([*HELLO, Message("assistant", reply), Message("user", "Why?")], thinking=False)
        spelt = [
            formatter.vocabulary.detokenize([token]).decode() for token in formatter.vocabulary.encode_prompt(prompt)
        ]
        assert reply in "".join(spelt)
        return [text for text in spelt if text in formatter.vocabulary.markers]

    assert markers_after(f"a{shape.closer}{shape.between}b{shape.end}") == markers_after("ab")


@pytest.mark.parametrize(
    ("setting", "off", "on"),
    [
        ("{{ reasoning_effort | default('medium') }}", "low", "medium"),
        ("{{ reasoning_strength | default('high') }}", "low", "high"),
        ("{{ {'none': 0, 'low': 2, 'high': 9}[reasoning_effort | default('high')] + 0 }}", "0", "9"),
        ("{{ thinking_mode | default('adaptive') }}", "disabled", "enabled"),
        ("{{ thinking_budget | default(-1) }}", "0", "-1"),
    ],
)
def test_a_model_that_may_not_reason_is_told_the_least_effort_that_it_knows(setting, off, on):
    formatter = formatter_for(f"Effort: {setting}." + SHAPES["channels, whose closer ends a turn"].source)
    told = [formatter.render(HELLO, thinking=thinking).partition(".")[0] for thinking in (False, True)]
    assert told == [f"Effort: {off}", f"Effort: {on}"]


def test_an_answer_gets_its_header_also_from_a_model_that_cannot_reason():
    formatter = formatter_for(template("<|bot|>to all:<|says|>{{ m.content }}<|over|>", "<|bot|>"))
    assert formatter.on is None
    assert all(formatter.render(HELLO, thinking=each).endswith("<|bot|>to all:<|says|>") for each in (False, True))


def test_empty_reasoning_that_only_the_last_reply_gets_is_not_put_into_the_prompt():
    reply = "<|bot|>{% if loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|over|>"
    assert formatter_for(template(reply, "<|bot|>")).render(HELLO, thinking=False).endswith("<|bot|>")


def test_a_model_that_is_always_told_to_reason_is_led_past_it_and_its_sign_off_is_dropped():
    orders = "Reason, then answer between [BEGIN FINAL RESPONSE] and [END FINAL RESPONSE]."
    formatter = formatter_for(template("<|bot|>{{ m.content }}<|over|>", "<|bot|>", orders))
    assert formatter.render(HELLO, thinking=False).endswith("[BEGIN FINAL RESPONSE]\n")
    assert generate(sequence_of(formatter), formatter.vocabulary, "Yes\n[END FINAL RESPONSE]")[0].text == "Yes"


# Speech synthesis, a translator, and a template that needs a list of functions: none takes a plain question.
NOT_FOR_CHAT = re.compile("-tts$|translategemma|firefunction")
# As llama-server's own parsers start an answer and reasoning.
ENDINGS = {
    "muse-glimmer": ("<|start|>assistant to=user<|message|>", "<|start|>assistant to=self<|message|>"),
    "upstage-Solar-Open-100B": ("<|begin|>assistant<|content|>", "<|begin|>assistant<|think|>"),
    "IFM-K2-Horizon": ("<ifm|think>\n</ifm|think>", "<ifm|think>\n"),
    "openai-gpt-oss-120b": ("assistant<|channel|>final<|message|>", "assistant<|channel|>analysis<|message|>"),
    "thinkingmachines-Inkling": ("<|message_model|><|content_text|>", "<|message_model|><|content_thinking|>"),
    "Cohere2MoE": ("<|END_THINKING|><|START_TEXT|>", "<|START_THINKING|>"),
    "Kimi-K3": ("<|open|>response<|sep|>", "<|open|>think<|sep|>"),
    "Qwen3.5-4B": ("<think>\n\n</think>\n\n", "<think>\n"),
    "google-gemma-4-31B-it": ("<|channel>thought\n<channel|>", "model\n<|channel>thought\n"),
}


@pytest.mark.parametrize("path", REAL_TEMPLATES, ids=lambda path: path.stem)
def test_every_template_in_llama_cpps_source_works_or_is_refused_by_name(path):
    """Skipped unless scripts/build-engine has left that source in .engine_cache."""
    if NOT_FOR_CHAT.search(path.stem):
        with pytest.raises(OperatorError, match="template of it cannot be used"):
            formatter_for(path.read_text())
        return
    formatter = formatter_for(path.read_text())
    talk = [Message("system", "Rules."), *HELLO, Message("assistant", "Good day."), Message("user", "Why?")]
    off, (on, reasons) = formatter.render(talk, thinking=False), formatter.prompt(talk, thinking=True, insist=True)
    assert all(message.text in off and message.text in on for message in talk)
    assert all(map(str.endswith, (off, on), ENDINGS.get(path.stem, ())))
    assert not re.search(r"Reasoning( strength)?: (medium|high)", off)
    assert reasons == (formatter.on is not None)
    if formatter.on:
        style = formatter.style
        assert on.rstrip().endswith(style.opener.strip()) and not off.rstrip().endswith(style.opener.strip())
        sequence = sequence_of(formatter, generation=Generation(9, thinking=True), form={"type": "boolean"})
        reply, _ = generate(sequence, formatter.vocabulary, "hm" + style.closer, "true")
        assert (reply.text, reply.reasoning) == ("true", "hm")
