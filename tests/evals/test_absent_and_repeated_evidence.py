"""Evidence that is absent lifts nobody, and evidence that is repeated counts once."""

import json

import pytest

from appliance.core.calls import Reply
from appliance.core.run_folder import DIGEST
from appliance.core.settings import Settings, SpeedSettings
from appliance.evals.battle.score import rank
from appliance.evals.battle.transcript import Answer, Challenge, Duel, Question, Transcript
from appliance.evals.common.digest import parse_digest
from appliance.leaderboard.reading import Runs
from appliance.leaderboard.site import Site
from appliance.leaderboard.tables import board_summary
from tests.evals.grading.test_grading import JUDGES, grading_of
from tests.support.arenas import arena_of, worth
from tests.support.scripted import Scripted, battle_of, field, play, remote

QUESTIONS = [Question(f"q{number}", "Why?") for number in range(8)]


def digest(settings, script):
    return parse_digest((play(settings, Scripted(script)).folder / DIGEST).read_bytes())


def board_in(shown):
    return json.loads(shown.board.to_json())


def site(*digests):
    return Site(Runs({f"run{n}": each._replace(started_at=n) for n, each in enumerate(digests)}, {}))


def table(name, *digests):
    return [{key: row[key] for key in row if key != "last_at"} for row in board_in(site(*digests))[name]]


def arena(names="ab", seed=1, shift=0):
    script = worth(lambda call: 90 - 20 * "abcd".index(call.model.name) + shift)
    return digest(arena_of([remote(name, role="answeronly") for name in names], rounds=3, seed=seed), script)


def grading(text="An answer", **scores):
    def script(call):
        if call.phase == "check":
            return None
        _, task, model, *_ = call.key.split("/")
        if (score := scores[model][int(task[1:]) - 1]) is None:
            return Reply(failure="boom")
        return Reply(text if call.phase == "answer" else json.dumps({"score": score, "verdict": "partial"}))

    return digest(grading_of(*(remote(name, role="answeronly") for name in scores), *JUDGES), script)


def test_lacking_a_part_that_is_low_for_all_does_not_lift_the_loser_of_the_duels():
    duels = [Duel(question.id, 1, "m1", "m2", "j", "a", 0.2) for question in QUESTIONS]
    challenges = [Challenge("m1", "m2", "q0", points=1), Challenge("m2", "m1", "q0")]
    repeats = [Answer(model, "q0", "The same") for model in ("m1", "m2")] * 2
    ranking = rank(Transcript({}, QUESTIONS, [], repeats, duels, challenges, [], []), battle_of(field(2)))
    assert ranking.scores["m2"].score > ranking.scores["m1"].score
    assert [row.model for row in ranking.strengths] == ["m1", "m2"] and ranking.uneven_parts == ["challenge"]


def test_one_lucky_question_does_not_lead_a_battle():
    duels = [Duel(question.id, 1, "m2", "m3", "j", "a", 0.9) for question in QUESTIONS]
    duels += [Duel("q0", 2, "m1", rival, "j", "a", 0.9) for rival in ("m2", "m3")]
    ranking = rank(Transcript({}, QUESTIONS, [], [], duels, [], [], []), battle_of(field(3)))
    assert [row.model for row in ranking.strengths] == ["m2", "m3", "m1"] and ranking.thin == ["m1"]


def test_a_contestant_without_a_round_is_last_even_when_all_rounds_are_drawn_at_zero():
    def script(call):
        return Reply(failure="boom") if (call.phase, call.model.name) == ("turn", "a") else worth(lambda call: 0)(call)

    result = play(arena_of([remote(name, role="answeronly") for name in "abc"]), Scripted(script))
    assert [row["model"] for row in result["standings"]] == ["b", "c", "a"]
    assert "a is unranked: it has no judged round." in result["warnings"]


def test_an_arena_counts_once_for_the_same_seed_or_the_same_replies():
    once = table("arena", first := arena())
    assert table("arena", first, arena()) == table("arena", first, arena(seed=2)) == once
    assert table("arena", first, reworded := arena(shift=1)) == table("arena", reworded)
    fresh = table("arena", first, arena(seed=2, shift=1))
    assert fresh[0]["games"] == 6 and fresh[0]["sigma"] < once[0]["sigma"]


def test_a_changed_field_counts_only_its_new_meetings():
    three = arena("abc")
    assert table("arena", arena(), three) == table("arena", three, arena()) == table("arena", three)
    # b has already lost to a, and only ties with the newcomer.
    before, after = ({row["name"]: row for row in table("arena", three, *more)} for more in ([], [arena("abd")]))
    assert after["b"]["mu"] >= before["b"]["mu"] - 0.01 and after["d"]["games"] == 3


def test_a_grade_counts_once_for_each_different_answer_and_each_prompt_weighs_the_same():
    first = grading(m=[100, 100, 100, 0])
    assert table("grading", first, grading(m=[100, 100, 100, 0])) == table("grading", first)
    assert table("grading", grading(m=[100, None, None, None]), first)[0]["n"] == 4
    [row] = table("grading", first, grading("Another", m=[None, None, None, 40]))
    assert (row["overall"], row["n"], row["prompts"], row["runs"]) == (80, 5, 4, 2)
    assert row["categories"] == {"code": 20, "sums": 100}


def test_failing_on_the_hard_prompts_leads_no_pool():
    board = board_in(site(grading(lucky=[100, None, None, None], skips=[90, 90, 90, None], whole=[95, 95, 95, 0])))
    for rows in (board["grading"], board["models"][:3]):
        assert [row["name"] for row in rows] == ["whole", "skips", "lucky"]


@pytest.mark.parametrize("asked", [300, 500])
def test_a_speed_pool_follows_the_pace_and_has_only_latencies_of_its_length(asked):
    replies = {"slow": (10, 33), "middle": (100, 161), "fast": (300, 320)}

    def script(call):
        tokens, pace = replies[call.model.name]
        return Reply("words", output_tokens=tokens, first_token_s=0.01, latency_s=0.01 + (tokens - 1) / pace)

    shown = site(digest(Settings(models=tuple(map(remote, replies)), speed=SpeedSettings(max_tokens=asked)), script))
    for rows in (board_in(shown)["speed"], board_in(shown)["models"]):
        assert [row["name"] for row in rows] == ["fast", "middle", "slow"]
    assert [row["p50_s"] is not None for row in board_in(shown)["speed"]] == [asked == 300, False, False]
    assert board_summary(shown.board) and all(file() for file in shown.files.values())
