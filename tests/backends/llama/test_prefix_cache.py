"""What the prefix cache keeps from one wave for the next."""

from pathlib import Path

import pytest

from appliance.core.calls import Choice, Message, Prompt, exchange
from appliance.core.models import Generation
from appliance.core.runtime import Runtime
from appliance.gguf.shape import ContextParams
from tests.backends.llama.test_local_engine import load, run
from tests.support.tiny_models import ARCHITECTURES, write_tiny_model


@pytest.mark.parametrize("params", [ContextParams(1, 4096, Runtime()), ContextParams(8, 8192, Runtime())])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_later_turn_takes_up_the_evaluated_conversation_and_gives_the_same_logits(kind, params):
    runner = load(write_tiny_model(Path("tiny.gguf"), kind), largest=params)
    talks = [[Message("system", f"{subject} " * 12), Message("user", "Go on. " * 6)] for subject in ("Tides", "Bread")]
    for _ in range(2):
        replies = run(runner, [Prompt(tuple(talk), Generation(8), continued=True) for talk in talks])
        for talk, reply in zip(talks, replies, strict=True):
            talk += [Message("assistant", reply.text), Message("user", "And then?")]
    asked = [(tuple(talk), Generation(8), Choice("Answer", (" A", " B"))) for talk in talks]
    resumed = run(runner, [Prompt(*each, continued=True) for each in asked])
    for before, after, each in zip(replies, resumed, asked, strict=True):
        assert after.cached_tokens >= before.prompt_tokens - 2
        assert after.probabilities == pytest.approx(run(runner, [Prompt(*each)])[0].probabilities, abs=0.005)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_later_round_takes_up_a_saved_prefix_and_gives_the_same_logits(kind):
    runner = load(write_tiny_model(Path("tiny.gguf"), kind))
    prefixes = [f"Answer A: {subject * 20}\n[" for subject in ("tides ", "bread ")]

    def duels(rival):
        return [(exchange("Judge.", f"{a}Answer B] {rival}"), Generation(8), Choice("", ("A", "B"))) for a in prefixes]

    for rival in ("the Moon", "whales"):
        kept = run(runner, [Prompt(*each, shared_prefix=each[0][-1].text[: len(prefixes[0])]) for each in duels(rival)])
    for reply, each in zip(kept, duels("whales"), strict=True):
        assert reply.cached_tokens > 0.6 * reply.prompt_tokens
        assert reply.probabilities == pytest.approx(run(runner, [Prompt(*each)])[0].probabilities, abs=0.005)
