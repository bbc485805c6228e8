"""`ping` and `monitor`, as users run them."""

import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest

from appliance.core.errors import OperatorError
from appliance.core.progress import Progress
from appliance.runs import monitoring as monitor
from appliance.scheduler import endpoints
from tests.support.chat import ChatServer, completion, stream
from tests.support.cli import appliance, appliance_json, start, wait_until, write_battle
from tests.support.runs import run_here

FEW = {"grade": {"per_category": 1}}


def is_ping(body):
    return "pong" in body["messages"][-1]["content"]


def by_status(exchange, body):
    """A model called "http-503" answers with that."""
    if body["model"].startswith("http-"):
        exchange.send(int(body["model"][5:]), {"error": {"message": "not today"}})
    elif is_ping(body):
        stream(exchange, completion("Pong!"))
    return body["model"].startswith("http-") or is_ping(body)


def test_ping_records_status_error_and_time_and_never_retries(server):
    server.trick, server.delay_s = by_status, 0.02
    with ChatServer() as closed:
        gone = closed.model("gone")
    file = write_battle([*map(server.model, ["up", "http-401", "http-429", "http-500"]), gone])
    result = appliance_json("ping", file, code=1)
    rows = {row["model"]: row for row in result["availability"]}
    assert [row["status"] for row in rows.values()] == [None, 401, 429, 500, 200]
    assert len(server.requests) == 4 and result["error_count"] == 4 and rows["up"]["echoed"]
    assert (rows["http-500"]["error"], rows["gone"]["error"]) == ("HTTP 500", "no connection")
    assert rows["http-500"]["response_s"] >= 0.02
    assert "what it measured" in appliance("resume", "--retry-failed", code=2).stderr
    assert "answered" in appliance("ping", write_battle([server.model("up")])).stdout


def test_one_failing_model_does_not_stop_a_cycle(server, tiny_field):
    server.trick = by_status
    broken = Path(tiny_field[1]["model"])
    broken.write_bytes(broken.read_bytes().replace(b"blk.0.attn_q.weight", b"blk.0.attn_x.weight"))
    models = [
        *tiny_field[:2],
        {"model": "missing.gguf"},
        server.model("up", role="answeronly"),
        server.model("keyless", api_key_env="NO_SUCH_KEY"),
        server.model("http-503", role="judgeonly"),
        server.model("judge", role="judgeonly"),
    ]
    result = appliance_json("monitor", write_battle(models, **FEW), "--once")
    assert [row["model"] for row in result["availability"] if row["error"]] == ["gemma", "http-503"]
    assert [line.split()[0] for line in result["left_out"]] == ["missing", "keyless"]
    assert {row["model"]: row["n"] for row in result["speed"]} == {"gemma": 0, "llama": 2, "up": 2}
    assert {row["model"] for row in result["grading"] if row["n"] == 6} == {"llama", "up"}
    assert sum(body["model"] == "http-503" for body in server.requests) == 1


def test_an_endpoint_that_dies_after_its_ping_fails_alone_but_a_spent_budget_stops_the_cycle(server, monkeypatch):
    monkeypatch.setattr(endpoints, "OUTAGE_PAUSES_S", (0.01, 0.01))
    server.trick = lambda ex, body: body["model"] == "flaky" and not is_ping(body) and not ex.send(503, {})

    def cycle(**settings):
        price = {"input": 1, "output": 1}
        models = [server.model(name, price=price, role="answeronly") for name in ("flaky", "up")]
        file = write_battle([*models, server.model("judge", role="judgeonly", price=price)], **FEW, **settings)
        return run_here(file, "monitor")

    assert {row["model"]: row["n"] for row in cycle()["grading"]} == {"up": 6, "flaky": 0}
    assert sum(body["model"] == "flaky" for body in server.requests) < 10
    with pytest.raises(OperatorError, match="budget"):
        cycle(max_cost_usd=0.001)


def test_cycles_never_overlap(server):
    go_on = threading.Event()
    server.trick = lambda exchange, body: not go_on.wait(60)
    file, other = (write_battle([server.model(name)], f"{name}.toml") for name in ("first", "second"))
    first = start("monitor", file, "--once")
    wait_until(lambda: server.requests)
    second = start("monitor", other, "--once")
    assert "cycles never overlap" in appliance("monitor", file, "--once", code=1).stderr
    go_on.set()
    assert first.communicate()[0] and second.communicate()[0] and (first.returncode, second.returncode) == (0, 0)
    asked = [body["model"] for body in server.requests]
    assert asked == sorted(asked) and len(list(Path("runs").iterdir())) == 2


def test_cycles_recur_every_six_hours_utc_and_outlive_a_failure(monkeypatch):
    clock, began = [datetime(2027, 1, 1, 4, 30, tzinfo=UTC).timestamp()], []
    monkeypatch.setattr(monitor.time, "time", lambda: clock[0])
    monkeypatch.setattr(monitor.time, "sleep", lambda seconds: clock.__setitem__(0, clock[0] + seconds))

    def cycle():
        began.append(f"{datetime.fromtimestamp(clock[0], UTC):%H:%M}")
        clock[0] += 7 * 3600 if len(began) == 2 else 60
        raise KeyboardInterrupt if len(began) == 4 else OperatorError("the disk is full")

    with pytest.raises(KeyboardInterrupt):
        monitor.keep_monitoring(cycle, Progress())
    assert began == ["04:30", "06:00", "18:00", "00:00"]
