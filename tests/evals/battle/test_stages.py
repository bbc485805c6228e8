"""Method 3.0: a battle grows until it is decided, and says what it found."""

import json
import random
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from appliance.core.calls import Reply
from appliance.core.models import WeightsFile
from appliance.core.settings import SpeedSettings
from appliance.evals.battle.pairing import ring
from appliance.stats.sequential import boundaries, share_spent
from benchmarks.simulation import World
from benchmarks.staged_errors import ending_of
from tests.support.scripted import Scripted, battle_of, field, local, passes_audit, play, remote, text_of

JUROR = local("z", role="judgeonly")
QUESTIONS = tuple(f"What is the tide number {number}?" for number in range(700))


def world(strengths, verdict=lambda lead: Reply(probabilities=((0.9, 0.1) if lead > 0 else (0.1, 0.9)))):
    """Each answer states its worth, which is its author's strength and chance. The juror sees that."""

    def script(call):
        if call.phase == "answer":
            worth = random.Random(f"{call.model.name} {text_of(call)}").gauss(strengths.get(call.model.name, 0))
            return Reply(f"It is worth {worth:.4f} to me, all in all.")
        if call.phase == "duel":
            first, second = map(float, re.findall(r"worth (\S+)", text_of(call)))
            return verdict(first - second)
        return passes_audit(call)

    return Scripted(script)


def staged(contestants, juror=JUROR, **settings):
    usual = {"questions": QUESTIONS, "max_questions": 600, "speed": SpeedSettings(runs=0)}
    return battle_of([*contestants, juror], **usual | settings)


def answerers(count):
    return field(count, role="answeronly")


def test_a_clear_winner_is_named_first_and_nothing_more_is_asked():
    result = play(staged(answerers(4)), backend := world({"m3": 3}))
    decision = result["decision"]
    assert (decision["status"], decision["model"], result["winner"]) == ("winner", "m3", "m3")
    assert result["ranking"][0]["model"] == "m3" and decision["questions"] == len(result["questions"]) <= 36
    assert sum(call.phase == "answer" for call in backend.asked) == len(result["answers"])
    assert result.summary.startswith("## Tides\n\n**m3 wins") and result["conclusion"][0] == decision["summary"]


def test_among_files_that_are_as_good_the_smallest_is_named():
    def script(call):
        return Reply("All of us write the same few words.") if call.phase == "answer" else passes_audit(call)

    sizes = {"m1": 30, "m2": 10, "m3": 20}
    files = [
        replace(m, source=replace(m.source, files=(WeightsFile(m.name, m.name * 32, sizes[m.name]),)))
        for m in answerers(3)
    ]
    result = play(staged(files), backend := Scripted(script))
    decision = result["decision"]
    assert (decision["status"], decision["model"], result["winner"]) == ("as_good", "m2", None)
    assert decision["as_good"] == ["m1", "m2", "m3"] and result["ranking"][0]["model"] == "m2"
    assert decision["questions"] > 36 and not any(call.phase == "duel" for call in backend.asked)


def test_whoever_is_behind_stops_playing_keeps_its_place_and_later_stages_hold_only_duels():
    result = play(staged(answerers(4)), backend := world({"m1": -3, "m4": -6}))
    stages, rows = result["decision"]["stages"], {row["model"]: row for row in result["ranking"]}
    assert [stage["questions"] for stage in stages][:4] == [16, 24, 36, 54]
    assert stages[-1]["contestants"] == ["m2", "m3"] and list(rows)[2:] == ["m1", "m4"]
    assert rows["m4"]["questions"] <= 24 < rows["m2"]["questions"] and rows["m4"]["score"] is not None
    first = {question["id"] for question in result["questions"][:16]}
    assert {each["question"] for part in ("challenges", "repeats", "grades") for each in result[part]} <= first
    assert backend.loads["m2"] <= 3 + len(stages) - 1 and backend.loads["z"] <= 3 + len(stages) - 1


@pytest.mark.parametrize("size", range(3, 13))
def test_every_answer_sits_twice_in_each_seat(size):
    seats = Counter(name for pair in ring([f"m{number}" for number in range(size)]) for name in pair)
    assert set(seats.values()) == {2} and len(seats) == size


def test_a_list_is_taken_in_seeded_order_and_its_end_ends_the_battle():
    one, again, other = (play(staged(answerers(2), questions=QUESTIONS[:30], seed=s), world({})) for s in (1, 1, 2))
    texts = [[question["text"] for question in each["questions"]] for each in (one, again, other)]
    assert texts[0] == texts[1] != texts[2] and sorted(texts[0]) == sorted(QUESTIONS[:30])
    decision = one["decision"]
    assert (decision["status"], decision["stopped"]) == ("undecided", "out_of_questions")
    assert decision["questions_needed"] > 30 and "Add them to your list" in decision["next_step"]


def test_without_max_questions_there_is_one_stage_and_the_command_that_would_settle_it():
    result = play(staged(answerers(3), questions=16, max_questions=None), world({}), "first")
    decision = result["decision"]
    assert len(decision["stages"]) == 1 and decision["summary"].startswith("Undecided after 16 questions: ")
    assert re.fullmatch(r"appliance battle FILE.toml --from first --max-questions \d+", decision["command"])
    assert decision["seconds_needed"] > 0 and decision["leader"] == result["ranking"][0]["model"]


def test_proposed_questions_never_repeat_and_cost_no_load_of_their_own():
    result = play(staged(answerers(3), questions=16, max_questions=54), backend := world({}))
    assert len({question["text"] for question in result["questions"]}) == len(result["questions"]) == 54
    assert max(backend.loads.values()) <= 4 + 3


def test_contestants_that_run_out_of_questions_end_the_battle_and_it_says_so():
    def script(call):
        if call.phase != "propose":
            return world({}).script(call)
        count = call.prompt.form["properties"]["questions"]["maxItems"]
        known = random.Random(call.seed).sample(range(20), count)
        return Reply(json.dumps({"questions": [f"Why does the tide{n} turn at sea{n}?" for n in known]}))

    decision = play(staged(answerers(3), questions=16), Scripted(script))["decision"]
    assert (decision["status"], decision["stopped"]) == ("undecided", "out_of_questions")
    assert decision["questions"] <= 20 and "no new questions" in decision["summary"]


def test_a_juror_who_fails_the_audit_proves_nothing_and_ends_the_battle_at_once():
    result = play(staged(answerers(3)), Scripted())
    assert (result["decision"]["status"], result["decision"]["stopped"]) == ("undecided", "jury")
    assert len(result["questions"]) == 16 and "stronger juror" in result["decision"]["summary"]


def test_a_juror_who_always_calls_a_tie_proves_no_equality():
    backend = world({"m1": 1}, lambda lead: Reply('{"winner": "tie", "confidence": 1}'))
    decision = play(staged(answerers(2), remote("z", role="judgeonly")), backend)["decision"]
    assert (decision["status"], decision["stopped"]) == ("undecided", "jury") and "tied" in decision["next_step"]


def test_an_endpoints_probabilities_decide_where_its_words_always_favour_one_seat():
    def verdict(lead):
        return Reply('{"winner": "A", "confidence": 0.9}', probabilities=(0.9, 0.1, 0) if lead > 0 else (0.7, 0.3, 0))

    result = play(staged(answerers(2), remote("z", role="judgeonly")), backend := world({"m2": 3}, verdict))
    assert result["winner"] == "m2"
    assert {call.prompt.weigh for call in backend.asked if call.phase == "duel"} == {("A", "B", "tie")}


def test_probabilities_in_only_one_order_are_not_set_against_a_stated_verdict():
    def verdict(lead):
        return Reply('{"winner": "A", "confidence": 0.9}', probabilities=(1, 0, 0) if lead > 0 else None)

    result = play(staged(answerers(2), remote("z", role="judgeonly")), world({}, verdict))
    assert {tuple(duel["margins"]) for duel in result["duels"]} == {(0.9, 0.9)}


def test_the_boundaries_spend_what_they_are_given_over_all_looks():
    sizes = (16, 24, 36, 54, 81, 122, 183, 275, 413)
    spent = [0.05 * share_spent(size, 0.05) for size in sizes]
    steps = np.random.default_rng(1).normal(size=(400_000, len(sizes))) * np.sqrt(np.diff([0, *sizes]))
    crossed = steps.cumsum(axis=1) / np.sqrt(sizes) > boundaries(tuple(zip(sizes, spent, strict=True)))
    assert np.maximum.accumulate(crossed, axis=1).mean(axis=0) == pytest.approx(spent, abs=0.001)


def test_a_contestant_that_is_worse_by_twice_the_margin_is_hardly_ever_named():
    unequal = World(contestants=3, gap=0.8, logprobs=True, margin=0.1, max_questions=600)
    assert Counter(ending_of(unequal, seed).named for seed in range(60))["m01"] >= 59


def test_a_strong_contestant_that_mostly_fails_ends_the_battle_with_the_remedy():
    def script(call):
        fails = call.phase == "answer" and call.model.name == "m1" and random.Random(call.key).random() < 0.65
        return Reply(failure="It broke.") if fails else world({"m1": 4}).script(call)

    decision = play(staged(answerers(3)), Scripted(script))["decision"]
    assert (decision["status"], decision["stopped"]) == ("undecided", "failures") and decision["questions"] < 100
    assert "m1 did best" in decision["summary"] and decision["command"].endswith("--retry-failed")


def test_three_that_beat_each_other_in_a_circle_are_not_called_equal():
    def script(call):
        if call.phase == "answer":
            return Reply(f"I am of the kind {call.model.name[1]}, as {text_of(call)[-5:]} shows.")
        if call.phase == "duel":
            first, second = map(int, re.findall(r"kind (\d)", text_of(call)))
            return Reply(probabilities=(0.9, 0.1) if (first - second) % 3 == 1 else (0.1, 0.9))
        return passes_audit(call)

    assert (
        play(staged(answerers(3), max_questions=240, margin=0.1), Scripted(script))["decision"]["status"] == "undecided"
    )
