"""Battles through the command line with models behind a loopback server."""

import json
from pathlib import Path

from tests.support.cli import appliance, appliance_json, write_battle


def test_an_endpoint_is_juror_and_contestant_beside_local_files(server, tiny_field):
    price = {"input": 1.0, "output": 10.0}
    models = [*tiny_field[:2], server.model("rival", price=price), server.model("judge", role="judgeonly", price=price)]
    result = appliance_json("battle", write_battle(models, questions=["Why?", "How?"]), "--offline")

    assert {row["model"] for row in result["ranking"]} == {"llama", "gemma", "rival"}
    assert "judge" in {duel["juror"] for duel in result["duels"]}
    assert {m["name"]: m["device"] for m in result["models"]}["rival"] == "api"
    assert [row["n"] for row in result["speed"]] == [2, 2, 2]
    assert round(result["cost_usd"] / 200e-6) == len(server.requests)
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
