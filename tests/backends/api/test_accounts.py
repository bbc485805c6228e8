"""What concerns the user's account with a provider: its bill, its rate limit and its privacy."""

import re
import threading
import time
from pathlib import Path

import pytest

from appliance.core.errors import OperatorError
from appliance.core.wording import usd_text
from appliance.evals.common.redaction import public_failure, public_model_id
from tests.support.chat import completion, delta, is_own, stream
from tests.support.cli import start, wait_until, write_battle
from tests.support.endpoints import PRICE, answer_of, battle, is_answer_of_a, sending, trio, when
from tests.support.runs import resume_here, run_here
from tests.support.scripted import outcome

pytestmark = pytest.mark.usefixtures("short_pauses")


def test_tokens_written_to_the_cache_do_not_take_the_bill_past_the_budget(server):
    def write_all_to_the_cache(exchange):
        tokens = sum(len(message["content"]) for message in exchange.body["messages"])
        billed.append(1.25 * tokens / 1e6)
        usage = {"prompt_tokens": tokens, "prompt_tokens_details": {"cache_write_tokens": tokens}}
        stream(exchange, [delta("stop", content='{"winner": "A", "confidence": 1}') | {"usage": usage}])

    billed, server.trick = [], when(bool, write_all_to_the_cache)
    models = trio(server, provider="openai", price={"input": 1.0, "output": 0.0})
    with pytest.raises(OperatorError, match="budget"):
        battle(models, questions=["Why? " * 400], max_cost_usd=0.03)
    assert 0.02 < sum(billed) <= 0.03
    assert resume_here(max_cost_usd=5)["cost_usd"] == pytest.approx(sum(billed))


def test_openrouter_is_held_to_the_price_and_to_one_host_and_both_are_recorded(server):
    def route(exchange):
        host = "Other" if is_answer_of_a(exchange.body) else "First"
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "cost": 0.0001}
        stream(exchange, [delta("stop", content="Yes") | {"provider": host, "usage": usage}])

    server.trick = when(bool, route)
    result = battle(trio(server, provider="openrouter", price=PRICE), questions=["Why?"])
    assert all(body["provider"]["max_price"] == {"prompt": 1.0, "completion": 10.0} for body in server.requests)
    assert all(body["provider"]["order"] == ["First"] for body in server.asked())
    assert [model["hosts"] for model in result["models"]] == [["First", "Other"], ["First"], ["First"]]
    assert "a ran at several hosts" in " ".join(result["warnings"])
    assert result["cost_usd"] == pytest.approx(0.0001 * len(server.requests))

    server.trick = when(bool, sending(404, {"error": {"message": "No endpoints found that satisfy the max price"}}))
    with pytest.raises(OperatorError, match="Raise its `price`"):
        battle(trio(server, provider="openrouter", price=PRICE))


def test_calls_in_flight_when_a_run_is_killed_count_against_its_budget(server):
    released = threading.Event()
    server.trick = lambda exchange, body: not is_own(body) and released.wait(60)
    models = trio(server, price={"input": 0.0, "output": 10.0}, concurrency=1)
    process = start("battle", write_battle(models, questions=["Why?"], speed={"runs": 0}, max_cost_usd=1))
    [in_flight] = wait_until(server.asked)
    process.kill()
    process.communicate()
    released.set()
    most_usd = in_flight["max_tokens"] * 10 / 1e6
    with pytest.raises(OperatorError, match=re.escape(f"interrupted calls may have cost {usd_text(most_usd)}")):
        resume_here(max_cost_usd=most_usd)


def test_a_rate_limit_that_never_lifts_stops_the_run(server):
    server.trick = when(bool, sending(429, {}))
    with pytest.raises(OperatorError, match="HTTP 429"):
        answer_of(server.model("a"))


@pytest.mark.parametrize("says_how_long", [False, True])
def test_a_run_slows_down_to_a_rate_limit_and_finishes(server, says_how_long):
    """In the test's time, a minute lasts 60 ms. Rejected requests count too."""

    def limit(exchange, body):
        with counting:
            now = time.monotonic()
            if now > window[0]:
                window[:] = now + 0.06, 0
            window[1] += 1
            if window[1] <= 3:
                return False
        rejected.append(body)
        exchange.send(429, {"error": {}}, {"retry-after-ms": 1} if says_how_long else {})
        return True

    window, rejected, counting = [0, 0], [], threading.Lock()
    clean = battle(trio(server, concurrency=8), questions=["Why?"])
    server.trick = limit
    assert outcome(battle(trio(server, concurrency=8), questions=["Why?"])) == outcome(clean) and rejected


def test_no_word_or_path_of_a_server_is_in_the_files_that_get_posted(server, capsys):
    def tell_too_much(exchange, body):
        is_ping = "pong" in body["messages"][-1]["content"]
        if is_answer_of_a(body) or (body["model"] == "down" and is_ping):
            exchange.send(400, {"error": {"message": "Not for org-SECRET"}})
        elif body["model"] == "broke" and not is_ping:
            exchange.send(402, {"error": {"message": "org-SECRET has no credit"}})
        else:
            stream(exchange, [*completion("Yes"), delta() | {"model": f"/home/SECRET/{body['model']}.gguf"}])
        return True

    server.trick = tell_too_much
    result = battle(trio(server), questions=["Why?"])
    assert result["models"][0]["served_by"] == ["a.gguf"] and "HTTP 400" in " ".join(result["warnings"])
    file = write_battle([server.model(name) for name in ("down", "broke", "up")], grade={"per_category": 1})
    run_here(file, "monitor")
    telling = [path for path in Path("runs").glob("*/*") if b"SECRET" in path.read_bytes()]
    assert [path.name for path in telling] == ["record.sqlite"] * 2
    assert "org-SECRET" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("recorded", "public"),
    [
        ("HTTP 429: Limit of org-123 (tokens)", "HTTP 429"),
        ("an error within the reply: org-123", "an error within the reply"),
        ("the reply is not in the provider's format: not 'org-123'", "the reply is not in the provider's format"),
        ("the reply ended with error: org-123", "the reply ended with error"),
        ("a at https://x.example/org-123/v1 refuses (HTTP 401: org-123). Check the key.", "a refuses (HTTP 401)"),
        ("a was left out: /srv/my models/a.gguf is missing", "a was left out: a.gguf is missing"),
        ("the model computes NaN or infinity", "the model computes NaN or infinity"),
    ],
)
def test_a_failure_is_published_in_our_own_words(recorded, public):
    assert public_failure(recorded) == public


@pytest.mark.parametrize("served", ["/srv/me/x.gguf", "C:\\Users\\me\\x.gguf", "me/x.gguf", "~/x.gguf/", "x.gguf"])
def test_a_path_is_published_without_its_folders(served):
    assert public_model_id(served) == "x.gguf" and public_model_id("openai/gpt-oss") == "openai/gpt-oss"
