"""Grading's rules, each with a value worked out by hand."""

import json
from dataclasses import replace

import pytest

from appliance.config.task_file import Task
from appliance.core.calls import Choice, Reply
from appliance.core.errors import InputError
from appliance.core.settings import SpeedSettings
from appliance.evals.grading.method import check_judges
from appliance.evals.grading.settings import Grading
from tests.support.scripted import Scripted, by_name, local, play, remote, text_of

TASKS = tuple(Task(f"t{n}", kind, f"Task {n}", f"Note {n}") for n, kind in enumerate(["sums"] * 3 + ["code"], 1))
JUDGES = (remote("j1", role="judgeonly"), remote("j2", role="judgeonly"))
MARKS = {
    "j1": {"t1": (100, "correct"), "t2": (90, "correct"), "t3": (50, "partial"), "t4": (0, "wrong")},
    "j2": {"t1": (90, "correct"), "t2": (100, "correct"), "t3": (30, "wrong"), "t4": (0, "wrong")},
}


def grading_of(*models, **settings):
    return Grading(models=by_name(*models), tasks=TASKS, speed=SpeedSettings(runs=0), **settings)


def marking(call):
    if call.phase == "answer":
        return Reply("I am Qwen, and it is 4.")
    score, verdict = MARKS[call.model.name][call.key.split("/")[1]]
    return Reply(json.dumps({"score": score, "verdict": verdict}))


def test_the_overall_value_is_the_mean_of_all_answers_and_not_of_the_categories():
    [row] = play(grading_of(local("qwen"), *JUDGES), Scripted(marking))["grading"]
    assert row["overall"] == 60 and row["categories"] == {"sums": 80, "code": 0}
    assert (row["correct"], row["partial"], row["wrong"], row["judges"]) == (2, 1, 1, ["j1"])


def test_two_perfect_grades_prove_little():
    settings = replace(grading_of(local("m"), *JUDGES), tasks=TASKS[:2])
    result = play(settings, Scripted(lambda call: Reply('{"score": 100, "verdict": "correct"}')))
    assert result["grading"][0]["overall_interval"] == pytest.approx((100 * 0.025**0.5, 100))
    assert "100.0 (16-100)" in result.summary


def test_failing_on_the_hard_prompts_lifts_nobody():
    scores = {
        "absent": [None] * 4,
        "lucky": [100, None, None, None],
        "skips": [90, 90, 90, None],
        "whole": [95] * 3 + [0],
    }

    def script(call):
        _, task, model, *_ = call.key.split("/")
        score = scores[model][int(task[1:]) - 1]
        return Reply(failure="boom") if score is None else Reply(json.dumps({"score": score, "verdict": "partial"}))

    result = play(grading_of(*(local(name, role="answeronly") for name in scores), *JUDGES), Scripted(script))
    assert [row["model"] for row in result["grading"]] == ["whole", "skips", "lucky", "absent"]
    assert "absent is unranked" in " ".join(result["warnings"]) and "| absent | unranked |" in result.summary


def test_a_prompts_own_system_text_reaches_the_contestant_and_the_judge():
    settings = replace(grading_of(local("m"), *JUDGES), tasks=(Task("t1", "sums", "Task", "Note", "Be terse."),))
    play(settings, backend := Scripted(marking))
    answer, *grades = backend.asked
    assert [(each.role, each.text) for each in answer.prompt.messages] == [("system", "Be terse."), ("user", "Task")]
    assert grades and all("Be terse." in text_of(call) for call in grades)


def test_the_cross_check_shows_how_far_the_judges_differ():
    [check] = play(grading_of(local("qwen"), *JUDGES), Scripted(marking))["cross_check"]
    assert (check["mean_difference"], check["mean_absolute_difference"], check["same_class"]) == (-5, 10, 0.75)


def test_only_the_judge_sees_the_notes_and_it_never_sees_a_name_or_its_own_family():
    play(grading_of(local("qwen"), remote("a-kin", "qwen", "judgeonly"), *JUDGES), backend := Scripted(marking))
    assert all(("Note" in text_of(call)) == (call.phase != "answer") for call in backend.asked)
    assert not any("qwen" in text_of(call).casefold() for call in backend.asked) and not backend.calls_by_model["a-kin"]
    with pytest.raises(InputError, match="No judge may grade qwen"):
        check_judges(grading_of(local("qwen"), remote("a-kin", "qwen", "judgeonly")))


def test_a_judge_that_may_grade_every_model_grades_them_all():
    models = (
        local("qwen", role="answeronly"),
        local("m", role="answeronly"),
        remote("j1", "qwen", "judgeonly"),
        JUDGES[1],
    )
    assert [row["judges"] for row in play(grading_of(*models), Scripted(marking))["grading"]] == [["j2"], ["j2"]]


def test_a_judge_that_cannot_hold_an_answer_is_refused_up_front():
    with pytest.raises(InputError, match="has a context of 2,048"):
        check_judges(grading_of(local("m"), remote("j", role="judgeonly", context=2048)))


def test_failures_are_absent_an_empty_answer_is_wrong_and_the_next_judge_stands_in():
    troubles = {
        "answer/t1/m": Reply(failure="boom"),
        "answer/t2/m": Reply(""),
        "grade/t3/m/j1": Reply('{"score": 101}'),
    }
    troubles |= {f"grade/t4/m/{judge}": Reply("No idea") for judge in MARKS}
    result = play(grading_of(local("m"), *JUDGES), Scripted(lambda call: troubles.get(call.key) or marking(call)))
    assert [each["mark"] and each["mark"]["score"] for each in result["answers"]] == [None, 0, 30, None]
    assert (result["grading"][0]["overall"], result["grading"][0]["n"]) == (15, 2)
    assert any("1 answer got no value" in line for line in result["warnings"])


def test_a_local_judge_is_read_and_one_that_contradicts_itself_is_called_weak():
    def script(call):
        if isinstance(form := call.prompt.form, Choice):
            return Reply(probabilities=(0.6, 0.3, 0.1) if len(form.options) == 3 else (0, 0, 0, 0.5, 0.5, *[0] * 6))
        return None

    result = play(grading_of(local("m"), local("j", role="judgeonly")), Scripted(script))
    assert result["answers"][0]["mark"] == {"judge": "j", "score": 35, "verdict": "correct"}
    assert any("class contradicts the value for 4 of 4" in line for line in result["warnings"])
