"""A staged battle that is stopped reports its stages, and `resume` and `--from` go on with it."""

import json
import random
import re
import signal
import time
from pathlib import Path

import pytest

import appliance
from tests.support.chat import ChatServer, completion, is_own, stream
from tests.support.cli import appliance as command
from tests.support.cli import appliance_json, start, wait_until, write_battle

QUESTIONS = [f"What is tide{number}?" for number in range(600)]
_ANSWER = re.compile(r"My answer on (\w+) is worth (\S+) to me")


def sensible(exchange, body):
    """Contestants are equal, except for "strong", and jurors see what an answer is worth."""
    text = body["messages"][-1]["content"]
    if text in QUESTIONS:
        worth = random.Random(body["model"] + text).gauss(4 * (body["model"] == "strong"))
        reply = f"My answer on {text[8:-1]} is worth {worth:.3f} to me"
    elif "[Answer B]" in text:
        question, *answers = (part.strip() for part in re.split(r"\[Answer [AB]\]", text))
        found = [_ANSWER.fullmatch(answer) for answer in answers]
        first, second = (float(each[2]) if each and f"{each[1]}?" in question else -99 for each in found)
        reply = json.dumps({"winner": "A" if first > second else "B", "confidence": 0.9})
    else:
        return False
    stream(exchange, completion(reply))
    return True


@pytest.fixture
def server():
    with ChatServer(sensible) as running:
        yield running


def battle(server, contestants="ab", jurors="j", keys=None, **settings):
    models = [server.model(name, role="answeronly", **keys or {}) for name in contestants]
    models += [server.model(name, role="judgeonly", **keys or {}) for name in jurors]
    return write_battle(models, **{"questions": QUESTIONS, "max_questions": 16, "speed": {"runs": 0}} | settings)


def asked_since(server, start=0):
    return [json.dumps([body["model"], body["messages"]]) for body in server.requests[start:] if not is_own(body)]


def slow_down_after(server, questions):
    """Returns the questions seen, and holds back the answers to any further one."""
    seen = set()

    def trick(exchange, body):
        if (text := body["messages"][-1]["content"]) in QUESTIONS:
            seen.add(text)
        while len(seen) > questions and server.trick is trick:
            time.sleep(0.01)
        return sensible(exchange, body)

    server.trick = trick
    return seen


def test_the_first_line_is_the_decision_and_its_command_settles_an_undecided_battle(server):
    lines = command("battle", battle(server, margin=0.1), "--out", "one").stdout.splitlines()
    assert lines[0].startswith("Undecided after 16 questions")
    [settling] = (line for line in lines if line.startswith("To go on: appliance battle battle.toml --from one"))
    before, count = asked_since(server), len(server.requests)
    decision = appliance_json(*settling.split()[4:])["decision"]
    assert decision["status"] == "as_good" and decision["questions"] > 16
    assert not set(before) & set(asked_since(server, count))
    assert decision["error_left"] < appliance.load("one").decision.error_left < 0.5


@pytest.mark.parametrize("more", [{"contestants": ["a", "b", "strong"]}, {"jurors": "jk"}])
def test_another_contestant_or_juror_pays_for_nothing_twice(server, more):
    first = appliance.run(battle(server))
    before, count = asked_since(server), len(server.requests)
    second = appliance.run(battle(server, **more), from_run=first.folder)
    assert second.questions == first.questions and set(first.answers) <= set(second.answers)
    assert (after := asked_since(server, count)) and not set(before) & set(after)
    assert second.winner == ("strong" if "contestants" in more else None)


@pytest.mark.parametrize("method", ["2.0", "3.0"])
def test_all_questions_of_a_run_without_stages_stay_one_stage(server, method):
    models = [
        server.model("a", role="answeronly"),
        server.model("b", role="answeronly"),
        server.model("j", role="judgeonly"),
    ]
    first = appliance.run(write_battle(models, questions=QUESTIONS[:30], method=method, speed={"runs": 0}))
    count = len(server.requests)
    second = appliance.run(battle(server, max_questions=40), from_run=first.folder)
    assert [stage.questions for stage in second.decision.stages] == [30, 40] and second.challenges == first.challenges
    assert sum(body["messages"][-1]["content"] in QUESTIONS for body in server.requests[count:]) == 2 * 10


def test_another_topic_reuses_nothing(server):
    first = appliance.run(battle(server))
    count = len(server.requests)
    second = appliance.run(battle(server, topic="Moons"), from_run=first.folder)
    assert len(asked_since(server, count)) == second.calls and second.decision.error_left == first.decision.error_left


def test_an_endpoint_that_now_serves_another_model_is_asked_again(server):
    first = appliance.run(battle(server))

    def swapped(exchange, body):
        if body["model"] == "b":
            exchange.body = {**body, "model": "new-b"}
        return sensible(exchange, body)

    server.trick, count = swapped, len(server.requests)
    assert "b now serves another model" in command("battle", "battle.toml", "--from", first.folder).stderr
    answering = {body["model"] for body in server.requests[count:] if body["messages"][-1]["content"] in QUESTIONS}
    assert answering == {"b"}


def test_reused_replies_cost_nothing_and_the_leaderboard_counts_them_once(server):
    file = battle(server, keys={"price": {"input": 1, "output": 1}}, speed={"runs": 2, "max_tokens": 10})
    first = appliance.run(file)
    second = appliance.run(file, from_run=first.folder)
    assert second.duels == first.duels and second.cost_usd < first.cost_usd / 10
    assert [row.latencies_s for row in second.speed] != [row.latencies_s for row in first.speed]
    board = appliance_json("leaderboard")
    assert {model["speed_n"] for model in board["models"]} - {None} == {4}


def test_a_run_that_is_missing_or_of_another_kind_is_refused(server):
    file = battle(server)
    assert "no run folder" in command("battle", file, "--from", "nowhere", code=2).stderr
    folder = appliance.run(file, kind="ping").folder
    assert "is one of ping" in command("battle", file, "--from", folder, code=2).stderr


def goes_on_to_the_end(server, stopped, *options):
    decision = json.loads(Path("run/result.json").read_text())["decision"]
    assert (decision["status"], decision["stopped"], decision["questions"]) == ("undecided", stopped, 24)
    assert (
        decision["command"].startswith("appliance resume run")
        and decision["summary"] in Path("run/report.html").read_text()
    )
    assert appliance_json("report", "run")["decision"] == decision
    server.trick = sensible
    resumed = appliance_json("resume", "run", *options)
    assert resumed["decision"]["stopped"] == "max_questions" and len(resumed["questions"]) == 54
    assert resumed["duels"] == json.loads(appliance.run(battle(server, max_questions=54)).to_json())["duels"]


def test_ctrl_c_reports_the_completed_stages(server, ctrl_c):
    seen = slow_down_after(server, 24)
    running = start("battle", battle(server, max_questions=54), "--out", "run")
    wait_until(lambda: len(seen) > 24)
    running.send_signal(signal.SIGINT)
    out, err = running.communicate(timeout=60)
    assert running.returncode == 130 and out.startswith("Undecided after 24 questions")
    assert "After 16 questions" in err and "After 24 questions" in err
    goes_on_to_the_end(server, "interrupted")


def test_max_time_reports_the_completed_stages(server):
    seen = slow_down_after(server, 24)
    running = start("battle", battle(server, max_questions=54), "--out", "run")
    wait_until(lambda: len(seen) > 24)
    running.kill()
    running.communicate()
    assert "The time was up" in " ".join(command("resume", "run", "--max-time", "4s").stdout.split())
    goes_on_to_the_end(server, "time")


def test_the_budget_reports_the_completed_stages(server):
    keys = {"price": {"input": 1, "output": 1}}
    two_stages, three = (appliance.run(battle(server, keys=keys, max_questions=n)).cost_usd for n in (24, 36))
    file = battle(server, keys=keys, max_questions=54, max_cost_usd=(two_stages + 3 * three) / 4)
    assert command("battle", file, "--out", "run", code=1).stdout.startswith("Undecided after 24 questions")
    goes_on_to_the_end(server, "budget", "--max-cost-usd", "9")


def test_a_dry_run_gives_the_first_stage_and_the_most(server):
    plan = appliance.plan(file := battle(server, max_questions=54))
    assert plan.first_stage.calls == appliance.run(file, max_questions=16).calls
    assert plan.calls == appliance.run(file).calls and "The first stage" in command("battle", file, "--dry-run").stdout


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"method": "2.0"}, [], "needs method 3.0"),
        ({"questions": 20}, [], "larger than `max_questions`"),
        ({"margin": 5}, [], "`margin`"),
        ({}, ["--max-time", "90"], "with its unit"),
    ],
)
def test_wrong_limits_are_refused(server, settings, options, message):
    assert message in command("battle", battle(server, **settings), *options, code=2).stderr
