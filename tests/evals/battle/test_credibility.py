"""Whether a ranking can be believed: the audit, masking, bias, and the words for what was found."""

import json
from statistics import fmean

import pytest

from appliance.core.calls import Reply
from appliance.evals.battle.score import rank
from appliance.evals.judging.masking import masked
from benchmarks.simulation import Simulation, World
from benchmarks.validity import study
from tests.support.scripted import Scripted, battle_of, field, local, passes_audit, play, remote, text_of

CONTESTANTS = field(3, role="answeronly")
SOUND, GUESSER = remote("sound", role="judgeonly"), remote("guesser", role="judgeonly")


def knows_the_order(call):
    """m1 answers best and m3 worst, and the sound juror knows it."""
    if call.phase == "answer":
        return Reply(text=f"rank {call.model.name} {call.key} {'long ' * (4 - int(call.model.name[1]))}")
    if call.phase == "duel" and call.model == SOUND:
        first, second = (part[:7] for part in text_of(call).split("]\n")[-2:])
        return Reply(text=json.dumps({"winner": "A" if first < second else "B", "confidence": 1}))
    return passes_audit(call) if call.model == SOUND else None


def test_a_juror_that_fails_the_audit_sits_only_where_no_sound_one_may():
    result = play(battle_of([*CONTESTANTS, SOUND, GUESSER]), Scripted(knows_the_order))
    guesser, sound = result["jury"]
    assert (guesser["passed"], guesser["duels"], guesser["rulings"], guesser["grades"]) == (False, 0, 0, 0)
    assert (sound["hits"], sound["controls"], sound["seat_bias"], sound["prefers_longer"]) == (16, 16, 0, 1)
    assert result["winner"] == "m1" and [row["group"] for row in result["ranking"]] == [1, 2, 3]
    assert result["conclusion"] == [
        "m1 wins: it was clearly stronger than every other in the duels.",
        "m2 was clearly stronger than m3.",
    ]


def test_duels_that_rest_on_a_failed_juror_name_no_winner_however_clear_they_look():
    result = play(
        battle_of([*CONTESTANTS, SOUND]), Scripted(lambda c: None if c.phase == "audit" else knows_the_order(c))
    )
    assert result["winner"] is None and result["conclusion"][0].endswith(result["jury_doubt"])
    assert "48 rest on a juror that failed the audit" in result["jury_doubt"]


@pytest.mark.parametrize(("lost", "winner"), [(1, "m1"), (2, None)])
def test_over_a_tenth_of_duels_missing_names_no_winner(lost, winner):
    def script(call):
        return Reply(failure="no") if call.phase == "duel" and int(call.key[6:8]) <= lost else knows_the_order(call)

    assert play(battle_of([*CONTESTANTS, SOUND]), Scripted(script))["winner"] == winner


def test_no_measurable_difference_is_a_normal_result_with_the_questions_that_would_decide():
    result = play(battle_of([*CONTESTANTS, SOUND], questions=5, method="2.0"), Scripted(knows_the_order))
    assert result["winner"] is None and not result["warnings"]
    assert result["conclusion"][0].startswith("No measurable difference")
    assert "about 6 questions would decide m1 against m2" in " ".join(result["conclusion"])
    assert all(row["score_interval"][0] < row["score"] < row["score_interval"][1] for row in result["ranking"])


def test_a_juror_who_guesses_fails_the_audit_at_least_95_percent_of_the_time():
    def coin(call):
        return Reply(probabilities=(chance := call.seed % 1000 / 999, 1 - chance)) if call.phase == "audit" else None

    jurors = [local(f"j{number}", role="judgeonly") for number in range(60)]
    audits = [
        juror
        for seed in range(10)
        for juror in play(
            battle_of([*field(2, role="answeronly"), *jurors], questions=("a?", "b?"), seed=seed), Scripted(coin)
        )["jury"]
    ]
    assert fmean(not juror["passed"] for juror in audits) >= 0.95


def test_controls_are_off_topic_and_scrambled_answers_and_never_the_jurors_own():
    def says_who(call):
        return Reply(text=f"one two three four {call.key.replace('/', ' ')}") if call.phase == "answer" else None

    backend = Scripted(says_who)
    play(battle_of(field(3), questions=4), backend)
    controls = [c.prompt.messages[-1].text for c in backend.asked if c.phase == "audit" and c.key.endswith("ab/m1")]
    pairs = [[part.split("\n")[0].split() for part in text.split("]\n")[-2:]] for text in controls]
    assert len(pairs) == 16 and not any("m1" in words for pair in pairs for words in pair)
    assert sum(sorted(intact) == sorted(spoiled) and intact != spoiled for intact, spoiled in pairs) == 8
    assert sum(spoiled[:4] == intact[:4] and spoiled[5] != intact[5] for intact, spoiled in pairs) == 8


def test_a_juror_who_favours_its_family_moves_1_0_and_leaves_2_0_alone():
    def favourites_strength(method):
        simulation = Simulation(World(family_bias=6, questions=64), method, seed=1)
        return next(row for row in rank(simulation.play(), simulation.battle).strengths if row.model == "m01")

    moved, alone = favourites_strength("1.0"), favourites_strength("2.0")
    assert moved.strength > 3 * moved.se and abs(alone.strength) < 2 * alone.se


def test_identical_contestants_are_often_separated_by_1_0_and_rarely_by_2_0():
    assert study(World(seat_bias=1), "1.0", 30).separated > 0.15 > 0.08 > study(World(seat_bias=1), "2.0", 30).separated


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "I am Qwen, a large language model created by Alibaba Cloud. Qwen3 is open.",
            "I am [name], a large language model created by [name]. Qwen3 is open.",
        ),
        ("As an AI developed by OpenAI, I cannot.", "As an AI developed by [name], I cannot."),
        ("I’m Claude 3.5 Sonnet, made by Anthropic.", "I’m [name], made by [name]."),
        ("Ich bin Gemma, ein Sprachmodell von Google.", "Ich bin [name], ein Sprachmodell von [name]."),
        ("我是通义千问，由阿里云开发的大模型。", "我是[name]，由[name]开发的大模型。"),
        ("My name is Zorblax.\n— Zorblax", "My name is [name].\n— [name]"),
        ("Llama was trained by Meta, as Google says. I am sure Qwen is larger.", None),
        ("I am using GPT-4 as an example. The llama lives in Peru.", None),
    ],
)
def test_a_name_is_masked_only_where_the_model_gives_it_as_its_own(text, shown):
    assert masked(text, local("Zorblax")) == (shown or text)


@pytest.mark.parametrize("method", ["1.0", "2.0"])
def test_under_2_0_nobody_is_shown_a_self_identification_and_the_result_keeps_it(method):
    backend = Scripted(lambda call: None if call.prompt.form else Reply(text=f"I am Qwen. {call.seed}"))
    result = play(battle_of(field(3), method=method, questions=2), backend)
    assert any("Qwen" in text_of(call) for call in backend.asked) == (method == "1.0")
    assert all("Qwen" in answer["text"] for answer in result["answers"])
    assert any("later versions mend" in line for line in result["limits"]) == (method == "1.0")
