"""The native boundary, on real GGUF files."""

import json
from datetime import date
from itertools import permutations

import numpy as np
import pytest
from llama_cpp import Llama

from appliance.backends.llama.messages import Load
from appliance.backends.llama.model_runner import ModelRunner
from appliance.core.calls import Call, Choice, Prompt, exchange
from appliance.core.errors import OperatorError
from appliance.core.models import Generation
from appliance.core.runtime import Runtime
from appliance.evals.battle.duels import Verdict
from appliance.evals.judging.verdicts import parse_structured, schema_of
from appliance.gguf.shape import ContextParams
from tests.support.gpus import on_first_card
from tests.support.scripted import local
from tests.support.tiny_models import ARCHITECTURES, write_tiny_model

A_OR_B = Choice("Answer", (" A", " B"))
ANSWERS = [
    "Tides come from the pull of the Moon and the Sun on the oceans.",
    "Tides are made by whales, who all breathe out at the same time.",
    "The Moon's gravity stretches the sea into two bulges, and the Earth turns under them.",
    "Bread is baked from flour, water, yeast and a little salt.",
]


def load(path, **settings):
    """On the first GPU, if there is one."""
    return ModelRunner(Load("it", path, date(2027, 1, 1), on_first_card(path), **settings))


def run(runner, prompts, seeds=None):
    calls = [Call(str(n), local("it"), prompt, seeds[n] if seeds else n) for n, prompt in enumerate(prompts)]
    replies = {key: reply for step in runner.run(calls, lambda key: None) for key, reply in step.items()}
    return [replies[call.key] for call in calls]


def duels(form=A_OR_B):
    rules = "You judge two answers to the question: what causes tides?"
    return [
        Prompt(exchange(rules, f"Answer A: {a}\nAnswer B: {b}\nWhich is better?"), Generation(64), form)
        for a, b in permutations(ANSWERS, 2)
    ]


def probabilities(replies):
    return np.array([reply.probabilities for reply in replies])


@pytest.fixture(scope="module")
def smol(real_models):
    return load(real_models["smollm2-135m:q8_0"])


def test_shared_prefixes_give_the_probabilities_of_single_calls_for_half_the_tokens(smol):
    together = run(smol, duels())
    evaluated = smol.facts.waves[-1].evaluated_tokens
    alone = [run(smol, [prompt])[0] for prompt in duels()]
    # llama.cpp rounds differently for each shape of batch.
    assert np.abs(probabilities(together) - probabilities(alone)).max() < 0.05
    assert np.ptp(probabilities(alone)[:, 0]) > 0.1
    assert evaluated < 0.55 * sum(reply.prompt_tokens for reply in alone)
    assert {reply.cached_tokens for reply in alone} == {0}


def test_batched_text_is_what_the_model_would_write_alone(smol, real_models):
    """Greedy texts part at near ties, so each token is held against the logits of a plain, serial run."""
    questions = ["What is rain?", "Name three planets.", "Why is the sky blue?", "How is bread made?"]
    replies = run(smol, [Prompt(exchange("Be brief.", question), Generation(24)) for question in questions])
    witness = Llama(str(real_models["smollm2-135m:q8_0"]), logits_all=True, verbose=False)
    for question, reply in zip(questions, replies, strict=True):
        prompt = (
            f"<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
        )
        start, written = witness.tokenize(prompt.encode(), special=True), witness.tokenize(reply.text.encode())
        witness.reset()
        witness.eval(start + written)
        logits = witness.scores[len(start) - 1 :][: len(written)]
        assert reply.prompt_tokens == len(start) and len(written) > 5
        assert (logits.max(axis=1) - logits[np.arange(len(written)), written]).max() < 0.5


def test_the_converted_model_knows_things_and_ends_its_turn(smol):
    [reply] = run(smol, [Prompt(exchange("Be brief.", "What is the capital of France?"), Generation(64))])
    assert "Paris" in reply.text and not reply.cut_off


def test_a_135m_model_fills_in_every_form(smol):
    assert all(parse_structured(Verdict, reply) for reply in run(smol, duels(schema_of(Verdict))))


@pytest.mark.parametrize("kind", ARCHITECTURES)
@pytest.mark.parametrize(
    "params",
    [None, ContextParams(1, 1024, Runtime()), ContextParams(3, 1024, Runtime()), ContextParams(16, 400, Runtime())],
    ids=str,
)
def test_forks_are_exact_for_every_kind_of_cache_however_small_the_context(tmp_path, monkeypatch, kind, params):
    path = write_tiny_model(tmp_path / "tiny.gguf", kind)
    letters = Choice("", tuple("ABCDEFGH"))
    prompts = [*duels(letters), *duels(letters)[:2], *(Prompt(p.messages, Generation(4)) for p in duels()[:3])]
    runner = load(path)
    alone = [run(runner, [prompt])[0] for prompt in prompts]
    if params:
        monkeypatch.setattr("appliance.backends.llama.model_runner._params_for", lambda *_: params)
    together = run(load(path), prompts)
    assert np.abs(np.log(probabilities(together[:-3]) / probabilities(alone[:-3]))).max() < 0.01
    assert np.ptp(np.log(probabilities(alone[:-3])), axis=0).max() > 0.05
    assert [reply.text for reply in together[-3:]] == [reply.text for reply in alone[-3:]]
    assert any(reply.cached_tokens for reply in together)


def test_a_calls_text_follows_from_its_own_seed(tmp_path):
    runner, prompt = load(write_tiny_model(tmp_path / "tiny.gguf")), Prompt(exchange("a", "b"), Generation(8, 1.0))
    first, other, again = run(runner, [prompt] * 3, seeds=[7, 8, 7])
    assert first.text == again.text == run(runner, [prompt], seeds=[7])[0].text != other.text


def test_even_random_weights_keep_to_a_schemas_bounds(tmp_path):
    text = {"type": "string", "minLength": 2, "maxLength": 5}
    properties = {"n": {"type": "integer", "minimum": 3, "maximum": 10}, "ok": {"type": "boolean"}}
    schema = {
        "type": "object",
        "properties": properties | {"texts": {"type": "array", "items": text, "minItems": 2, "maxItems": 3}},
    }
    prompts = [Prompt(exchange("a", "b"), Generation(200, 1.5), schema)] * 20
    for reply in run(load(write_tiny_model(tmp_path / "tiny.gguf")), prompts):
        value = json.loads(reply.text)
        assert 3 <= value["n"] <= 10 and isinstance(value["ok"], bool) and 2 <= len(value["texts"]) <= 3


def test_a_prompt_past_the_context_fails_with_both_sizes_and_the_others_go_on(tmp_path):
    prompts = [Prompt(exchange("a", text), Generation(4), A_OR_B) for text in ("x" * 600, "short")]
    long, short = run(
        load(write_tiny_model(tmp_path / "tiny.gguf"), largest=ContextParams(8, 4096, Runtime(context=256))), prompts
    )
    assert long.probabilities is None and "context of 256" in long.failure and "has 6" in long.failure
    assert sum(short.probabilities) == pytest.approx(1)


def test_damaged_weights_give_a_failure_and_no_number(tmp_path):
    path = write_tiny_model(tmp_path / "nan.gguf", edit=lambda tensors: tensors["output.weight"].fill(np.nan))
    replies = run(load(path), [Prompt(exchange("a", "b"), Generation(4), form) for form in (None, A_OR_B)])
    assert all("NaN" in reply.failure for reply in replies)


def test_an_unknown_architecture_names_the_engines_version(tmp_path):
    path = write_tiny_model(tmp_path / "tiny.gguf")
    path.write_bytes(path.read_bytes().replace(b"llama", b"xlama", 1))
    with pytest.raises(OperatorError, match=r"llama-cpp-python 0\.\d+.*unknown model architecture.*Upgrade"):
        load(path)
