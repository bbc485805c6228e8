"""Battles through the command line with models behind a loopback server."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest

from tests.support.cli import appliance, appliance_json, start, wait_until, write_battle
from tests.support.scripted import outcome


def test_an_endpoint_is_juror_and_contestant_beside_local_files(server, tiny_field):
    price = {"input": 1.0, "output": 10.0}
    models = [*tiny_field[:2], server.model("rival", price=price), server.model("judge", role="judgeonly", price=price)]
    result = appliance_json("battle", write_battle(models, questions=["Why?", "How?"]), "--offline")

    assert {row["model"] for row in result["ranking"]} == {"llama", "gemma", "rival"}
    assert "judge" in {duel["juror"] for duel in result["duels"]}
    assert {m["name"]: m["device"] for m in result["models"]}["rival"] == "api"
    assert [row["n"] for row in result["speed"]] == [2, 2, 2]
    assert round(result["cost_usd"] / 200e-6) == len(server.requests) == result["cost"]["calls"]
    verdict = next(body for body in server.requests if "[Answer B]" in json.dumps(body))
    assert verdict["response_format"]["json_schema"]["schema"]["properties"] == {
        "winner": {"enum": ["A", "B", "tie"], "type": "string"},
        "confidence": {"minimum": 0, "maximum": 1, "type": "number"},
    }


def test_a_rejected_key_stops_the_run_names_the_variable_and_is_never_shown(server, monkeypatch):
    def echo_the_key(exchange, body):
        exchange.send(401, {"error": {"message": f"Wrong key: {exchange.headers['Authorization']}"}})
        return True

    file = write_battle([server.model(name, api_key_env="MY_KEY") for name in "abc"])
    assert "MY_KEY is not set" in appliance("battle", file, code=2).stderr
    monkeypatch.setenv("MY_KEY", "sk-very-secret")
    server.trick = echo_the_key
    said = appliance("battle", file, code=1).stderr
    assert "MY_KEY" in said and "very-secret" not in said

    server.trick = lambda *_: False
    assert appliance_json("battle", file)["cost_usd"] is None
    assert not [path for path in Path("runs").rglob("*.*") if b"very-secret" in path.read_bytes()]


def test_after_kills_at_random_points_only_calls_in_flight_are_repeated(server):
    file, chance = write_battle([server.model(name, concurrency=4) for name in "abcd"], questions=6), random.Random(4)
    clean, needed = appliance_json("battle", file, "--out", "clean"), Counter(map(json.dumps, server.asked()))
    server.requests, server.delay_s, kills = [], 0.005, 4
    for _ in range(kills):
        process, point = start("battle", file, "--out", "killed"), len(server.requests) + chance.randrange(5, 70)
        wait_until(lambda point=point: len(server.requests) >= point)
        process.kill()
        process.communicate()
    assert outcome(appliance_json("resume", "killed")) == outcome(clean)
    asked = Counter(map(json.dumps, server.asked()))
    assert asked.keys() == needed.keys() and (asked - needed).total() <= 4 * kills


def test_a_dry_run_estimates_tokens_and_cost_and_calls_nobody(server):
    models = [server.model(name, price={"input": 1.0, "output": 2.0}) for name in "abc"]
    plan = appliance_json("battle", write_battle(models, generation={"max_tokens": 1000}), "--dry-run")
    # Three answers, six repeats, two attacks and two defences each.
    assert all(13_000 < model["output_tokens"] < 14_000 for model in plan["models"])
    assert plan["cost_usd"] == pytest.approx(
        sum(m["prompt_tokens"] + 2 * m["output_tokens"] for m in plan["models"]) / 1e6
    )
    assert "Cost: unknown" in appliance("battle", write_battle([*models, server.model("d")]), "--dry-run").stdout
    assert not server.requests
