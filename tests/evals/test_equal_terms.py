"""Contestants get the same samplers, the same length of a timed call and the same chance of a quiet machine."""

import time
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from appliance.backends.llama.sampling import Sampler
from appliance.core.calls import Message, Prompt, Reply, exchange
from appliance.core.models import Generation
from appliance.core.run_folder import RUNS
from appliance.core.settings import Settings, SpeedSettings
from appliance.evals.speed.result import fastest_first
from appliance.runs.reports import load_run
from tests.backends.llama.test_local_engine import load, run
from tests.support.chat import completion, stream
from tests.support.cli import appliance_json, write_battle
from tests.support.scripted import Scripted, battle_of, local, play, remote
from tests.support.tiny_models import write_tiny_model

LOGITS = np.log(np.array([0.1, 0.4, 0.3, 0.15, 0.05], np.float32))


@pytest.mark.parametrize(
    ("keys", "drawn"),
    [
        ({}, {0, 1, 2, 3, 4}),
        ({"top_k": 2}, {1, 2}),
        ({"top_p": 0.8}, {1, 2, 3}),
        ({"min_p": 0.2}, {0, 1, 2, 3}),
        ({"top_k": 3, "top_p": 0.8}, {1, 2}),  # of what top_k has left
        ({"temperature": 0, "presence_penalty": 0.5}, {2}),
        ({"temperature": 0, "repeat_penalty": 1.5}, {2}),
    ],
)
def test_each_sampler_leaves_the_tokens_that_it_should(keys, drawn):
    generation = Generation(**{"temperature": 2.0} | keys)
    assert {Sampler(generation, seed, 5, [1], []).choose(LOGITS) for seed in range(200)} == drawn


def test_the_engine_samples_as_told_and_a_timed_call_never_ends_early():
    def prefer_to_end(tensors):
        tensors["output.weight"][2] *= 20

    engine, asked = load(write_tiny_model(Path("t.gguf"), edit=prefer_to_end)), exchange("Talk.", "Why?")
    greedy = Generation(40)
    settings = greedy, replace(greedy, temperature=1.5, top_k=1)
    plain, narrowed = (run(engine, [Prompt(asked, each)])[0] for each in settings)
    timed, penalised = (
        run(engine, [Prompt(asked, each, timed=True)])[0] for each in (greedy, replace(greedy, repeat_penalty=5.0))
    )
    assert plain.text == narrowed.text and plain.output_tokens < timed.output_tokens == 40
    assert penalised.text != timed.text


def test_the_system_prompt_reaches_its_contestants_and_no_juror(server):
    models = [server.model("a"), server.model("b", system=""), server.model("j", role="judgeonly")]
    result = appliance_json("battle", write_battle(models, questions=["Why?"], generation={"system": "Be terse."}))
    told = [body for body in server.asked() if "Be terse." in str(body["messages"])]
    assert {body["model"] for body in told} == {"a"} and result["models"][0]["generation"]["system"] == "Be terse."
    assert all([message["role"] for message in body["messages"]] == ["system", "user"] for body in told)
    alone = Prompt((Message("user", "Why?"),), Generation(system="Be terse.")).with_system()
    assert alone.messages == exchange("Be terse.", "Why?")


def timed_reply(tokens, pace):
    return Reply("text", output_tokens=tokens, first_token_s=0.01, latency_s=0.01 + (tokens - 1) / pace)


def speeds(models, script):
    return load_run(
        play(Settings(models=tuple(models), speed=SpeedSettings(runs=10)), Scripted(script)).folder, RUNS
    ).speed


@pytest.mark.parametrize("kind", [local, remote])
@pytest.mark.parametrize("quick_calls", [10, 20])
def test_a_machine_that_slows_down_slows_equal_models_alike(kind, quick_calls):
    calls = count()

    def script(call):
        return timed_reply(500, 200 if call.phase != "speed" or next(calls) < quick_calls else 150)

    assert len({row.tokens_per_s for row in speeds(map(kind, "abc"), script)}) == 1


def test_a_battle_times_each_contestant_in_each_of_its_stages():
    phases = []
    play(battle_of([*map(local, "ab"), local("j", role="judgeonly")]), Scripted(lambda call: phases.append(call.key)))
    order = [key for key in phases if key.startswith("speed")]
    assert [key.split("/")[1] for key in order] == list("112233")
    assert phases.index(order[2]) > max(n for n, key in enumerate(phases) if key.startswith("answer"))


def test_the_order_follows_the_pace_and_short_replies_have_no_latency_to_compare():
    replies = {"a": timed_reply(10, 33), "b": timed_reply(100, 161), "c": timed_reply(300, 320)}
    rows = fastest_first(speeds(map(remote, "abc"), lambda call: replies[call.model.name]))
    assert [(row.model, row.other_length) for row in rows] == [("c", False), ("b", True), ("a", True)]


def test_hidden_reasoning_makes_no_model_fast_and_hides_nobody_elses_latency(server):
    def thinking(exchange, body):
        events = completion("some words")
        usage = {"prompt_tokens": 9, "completion_tokens": 400, "completion_tokens_details": {"reasoning_tokens": 390}}
        time.sleep(0.05)
        return body["model"] == "a" and not stream(exchange, [*events[:-2], {"choices": [], "usage": usage}], 0.001)

    server.trick = thinking
    thinker, plain = appliance_json("speed", write_battle([server.model(name) for name in "ab"]))["speed"]
    assert thinker["tokens_per_s"] <= 400 / 0.05 and thinker["prompt_tokens_per_s"] is None
    assert (thinker["other_length"], plain["other_length"]) == (True, False)
