import json
import re
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.calls import Choice, Reply
from appliance.core.errors import ApplianceError, InputError
from appliance.core.models import Generation, Weights
from appliance.core.runtime import Runtime
from appliance.evals.battle.questions import quotas
from appliance.evals.battle.rules import juror_coverage
from tests.support.scripted import Scripted, battle_of, field, local, outcome, passes_audit, play, remote, text_of

OUTSIDER = remote("outsider", role="judgeonly")


def verdict(winner, confidence):
    return Reply(text=json.dumps({"winner": winner, "confidence": confidence}))


def in_phase(phase, reply):
    return lambda call: (reply(call) if callable(reply) else reply) if call.phase == phase else None


def test_eight_contestants_under_1_0_give_the_published_counts():
    result = play(battle_of(field(8), method="1.0"))
    assert Counter(q["difficulty"] for q in result["questions"]) == {"easy": 3, "medium": 5, "hard": 8}
    assert (len(result["duels"]), len(result["challenges"])) == (320, 56)
    pairs = Counter((duel["question"], frozenset((duel["a"], duel["b"]))) for duel in result["duels"])
    assert len(pairs) == 16 * 20
    assert len(result["repeats"]) == 8 * 2 * 3
    assert len(result["grades"]) == 8 * 16 * 3


@given(st.integers(1, 1000))
def test_quotas_add_up_and_follow_the_shares(count):
    shares = quotas(count)
    assert sum(shares.values()) == count
    assert abs(shares["easy"] - 0.2 * count) <= 0.5 and abs(shares["medium"] - 0.3 * count) <= 0.5


@pytest.mark.parametrize("method", ["1.0", "2.0"])
def test_nobody_judges_their_own_work_nor_under_2_0_their_familys(method):
    models = [local("a1", "a"), local("a2", "a"), local("b", "b"), local("ab", ("a", "b")), local("c"), remote("d")]
    models.append(local("e"))
    families = {model.name: set(model.families) for model in models}
    backend = Scripted()
    result = play(battle_of(models, method=method), backend)
    judged = [(d["juror"], d[side]) for d in result["duels"] for side in "ab"]
    judged += [(c["referee"], c[side]) for c in result["challenges"] for side in ("attacker", "defender")]
    judged += [(grade["juror"], grade["model"]) for grade in result["grades"]]
    authors = {
        text: call.model.name
        for call in backend.asked
        if call.phase == "propose"
        for text in json.loads(Scripted().reply_to(call).text)["questions"]
    }
    judged += [
        (c.model.name, authors[text_of(c).split("]\n")[1].split("\n")[0]]) for c in backend.asked if c.phase == "vote"
    ]
    assert all(juror != author for juror, author in judged)
    assert any(families[juror] & families[author] for juror, author in judged) == (method == "1.0")


@pytest.mark.parametrize("method", ["1.0", "2.0"])
def test_where_files_of_one_model_compete_their_family_judges_nothing(method):
    models = [
        local("q4", "qwen", base="q"),
        local("q8", "qwen", base="q"),
        local("small", "qwen"),
        local("x"),
        local("y"),
    ]
    result = play(battle_of([*models, OUTSIDER], method=method, questions=4))
    assert {duel["juror"] for duel in result["duels"]} == {"x", "y", "outsider"}


def test_no_prompt_carries_a_models_name():
    backend = Scripted()
    play(battle_of([local(f"secret-{n}") for n in range(4)], questions=3), backend)
    assert not [call.key for call in backend.asked if "secret" in text_of(call)]


def test_roles_decide_who_answers_and_who_judges():
    backend = Scripted()
    result = play(battle_of([*field(3, role="answeronly"), OUTSIDER], questions=3), backend)
    phases = {role: {c.phase for c in backend.asked if c.model.role == role} for role in ("answeronly", "judgeonly")}
    assert phases["judgeonly"] == {"vote", "audit", "duel", "ruling", "grade"}
    assert not phases["answeronly"] & phases["judgeonly"]
    assert {row["model"] for row in result["ranking"]} == {"m1", "m2", "m3"}


def test_the_score_matches_a_worked_example():
    def script(call):
        text, mine = text_of(call), call.model.name
        match call.phase:
            case "answer":
                return Reply(text="red red blue" if mine == "m1" else "green")
            case "consistency":
                return Reply(text="red red blue" if mine == "m1" else "green white black pink")
            case "duel":
                return verdict("A" if "[Answer A]\nred" in text else "B", 0.8)
            case "attack":
                return Reply(text=f"attack by {mine}")
            case "ruling":
                return Reply(text=json.dumps({"points": 7 if "by m1" in text else 2, "justified": "by m1" in text}))
        return None

    first, second = play(battle_of([*field(2), OUTSIDER], questions=("Why?", "How?")), Scripted(script))["ranking"]
    # m1: 5.5 + 4.5 x 0.8 = 9.1 a duel. m2: 1.9 a duel; of six pairs of answers three have cosine 1/2, three 1.
    assert [first[part] for part in ("peer", "challenge", "consistency")] == pytest.approx([0.91, 0.7, 1.0])
    assert [second[part] for part in ("peer", "challenge", "consistency")] == pytest.approx([0.19, 0.2, 0.75])
    assert (first["score"], second["score"]) == pytest.approx((0.8455, 0.2495))


def test_an_unmeasured_part_is_absent_and_its_weight_moves_to_the_others():
    result = play(battle_of(field(3), questions=3), Scripted(in_phase("ruling", Reply(failure="no"))))
    for row in result["ranking"]:
        assert row["challenge"] is None
        assert row["score"] == pytest.approx((0.55 * row["peer"] + 0.1 * row["consistency"]) / 0.65)


@pytest.mark.parametrize("method", ["1.0", "2.0"])
def test_the_order_in_which_calls_finish_changes_nothing(method):
    battle = battle_of([*field(4), remote("r1"), remote("r2"), remote("r3")], method=method, questions=5)
    orders, outcomes = set(), []
    for shuffle in range(4):
        backend = Scripted(shuffle=shuffle)
        outcomes.append(outcome(play(battle, backend)))
        orders.add(tuple(call.key for call in backend.asked))
    assert len(orders) == 4
    assert all(each == outcomes[0] for each in outcomes)


def test_a_juror_who_always_prefers_the_first_seat_yields_only_ties():
    def first_seat(call):
        return Reply(probabilities=(0.9, 0.1)) if isinstance(call.prompt.form, Choice) else verdict("A", 0.9)

    result = play(battle_of([*field(3), OUTSIDER], questions=4), Scripted(in_phase("duel", first_seat)))
    assert {duel["winner"] for duel in result["duels"]} == {"tie"}
    assert {row["group"] for row in result["ranking"]} == {1}


@pytest.mark.parametrize(
    ("forward", "backward", "winner", "confidence"),
    [(0.9, 0.3, "a", 0.6), (0.52, 0.48, "tie", 0.04), (0.6, 0.7, "b", 0.1)],
)
def test_a_read_duel_is_the_mean_of_both_margins(forward, backward, winner, confidence):
    def reading(call):
        chance = forward if "/ab/" in call.key else backward
        return Reply(probabilities=(chance, 1 - chance))

    duel = play(battle_of(field(3), questions=1, method="2.0"), Scripted(in_phase("duel", reading)))["duels"][0]
    assert (duel["winner"], duel["confidence"]) == (winner, pytest.approx(confidence))


@pytest.mark.parametrize(("size", "duels"), [(2, 1), (3, 3), (5, 10), (6, 15), (7, 15), (8, 20), (13, 36)])
def test_2_0_has_no_rematches(size, duels):
    result = play(battle_of([*field(size), OUTSIDER], questions=3, method="2.0"))
    assert (
        len({(d["question"], frozenset((d["a"], d["b"]))) for d in result["duels"]})
        == len(result["duels"])
        == 3 * duels
    )


def test_the_bye_rotates():
    result = play(battle_of(field(5), method="1.0", questions=2))
    assert set(Counter(duel[side] for duel in result["duels"] for side in "ab").values()) == {8}


def test_under_1_0_the_better_record_sits_in_seat_a():
    record = Counter()
    for duel in play(battle_of(field(8), method="1.0", questions=1))["duels"]:
        assert record[duel["a"]] >= record[duel["b"]]
        share = {"a": 1, "tie": 0.5, "b": 0}[duel["winner"]]
        record.update({duel["a"]: share, duel["b"]: 1 - share})


@pytest.mark.parametrize("reply", [Reply(failure="down"), Reply(text=""), Reply(text="A!"), verdict("A", 7)])
def test_the_next_juror_takes_over_and_without_one_the_duel_is_missing(reply):
    contestants, script = (
        field(2, role="answeronly"),
        lambda call: reply if call.model == OUTSIDER and call.phase != "check" else None,
    )
    result = play(battle_of([*contestants, OUTSIDER, remote("spare", role="judgeonly")], questions=4), Scripted(script))
    assert {duel["juror"] for duel in result["duels"]} == {c["referee"] for c in result["challenges"]} == {"spare"}
    result = play(battle_of([*contestants, OUTSIDER], questions=4), Scripted(script))
    assert {(duel["winner"], duel["confidence"]) for duel in result["duels"]} == {(None, None)}
    assert {(row["peer"], row["strength"]) for row in result["ranking"]} == {(None, None)}
    assert any("4 of 4 duels" in warning for warning in result["warnings"])


def test_a_failed_answer_has_no_duels_an_empty_one_forfeits_and_a_cut_one_is_judged():
    answers = {"m1": Reply(failure="crash"), "m2": Reply(text=""), "m3": Reply(text="half a", cut_off=True)}
    result = play(
        battle_of([*field(4), OUTSIDER], questions=2), Scripted(in_phase("answer", lambda c: answers.get(c.model.name)))
    )
    rows = {row["model"]: row for row in result["ranking"]}
    assert rows["m1"]["peer"] is None and rows["m2"]["peer"] == pytest.approx(0.1)
    assert all(bool(duel["juror"]) == ("m2" not in (duel["a"], duel["b"])) for duel in result["duels"])
    assert (rows["m1"]["answers"]["failed"], rows["m2"]["answers"]["empty"], rows["m3"]["answers"]["cut_off"]) == (
        2,
        2,
        2,
    )
    assert any("cut off" in warning and "m3 2 of 2" in warning for warning in result["warnings"])


@pytest.mark.parametrize("method", ["1.0", "2.0"])
def test_a_contestant_without_duels_is_unranked(method):
    def script(call):
        if call.model.name == "m1" and call.phase in ("answer", "consistency"):
            return Reply(failure="crash") if call.phase == "answer" else Reply("always the same")
        return None

    result = play(battle_of([*field(3, role="answeronly"), OUTSIDER], questions=4, method=method), Scripted(script))
    *ranked, last = result["ranking"]
    assert (last["model"], last["consistency"]) == ("m1", pytest.approx(1)) and all(row["group"] for row in ranked)
    assert {last[key] for key in ("score", "score_interval", "peer", "strength", "group")} == {None}
    assert "m1 is unranked: it has no judged duel." in result["conclusion"] and "Unranked" in result.page


def test_where_no_duel_could_be_held_the_one_that_failed_is_not_even_listed_first():
    script = in_phase("answer", lambda call: Reply(failure="crash") if call.model.name == "m1" else None)
    result = play(battle_of([*field(2), OUTSIDER], questions=2), Scripted(script))
    assert [(row["model"], row["score"]) for row in result["ranking"]] == [("m2", None), ("m1", None)]


def test_all_attackers_of_a_model_get_one_answer_and_the_question_rotates():
    targets = {(c["defender"], c["question"]) for c in play(battle_of(field(4), method="1.0"))["challenges"]}
    assert len(targets) == len({question for _, question in targets}) == 4


@pytest.mark.parametrize(
    ("size", "settings", "attacks"), [(2, {}, 8), (4, {}, 9), (9, {}, 8), (2, {"min_attacks": 3}, 3)]
)
def test_under_2_0_each_contestant_makes_half_as_many_attacks_as_there_are_questions(size, settings, attacks):
    result = play(battle_of([*field(size), OUTSIDER], **settings))
    assert {row["attacks"] for row in result["ranking"]} == {attacks}
    assert len({(c["attacker"], c["defender"], c["question"]) for c in result["challenges"]}) == size * attacks


def test_too_few_proposals_are_asked_for_again_and_never_padded():
    same = Reply(text=json.dumps({"questions": ["What is a tide?", "what is a TIDE"]}))
    backend = Scripted(in_phase("propose", same))
    result = play(battle_of([*field(3), OUTSIDER]), backend)
    assert [question["text"] for question in result["questions"]] == ["What is a tide?"]
    assert len({re.search(r"/(\d)\.", call.key)[1] for call in backend.asked if call.phase == "propose"}) == 3
    assert any("1 of 16 questions" in warning for warning in result["warnings"])
    with pytest.raises(ApplianceError, match="Give your own"):
        play(battle_of(field(3)), Scripted(in_phase("propose", Reply(text="no"))))


def test_the_best_voted_proposals_are_chosen():
    def script(call):
        if call.phase == "propose":
            return Reply(text=json.dumps({"questions": [f"{call.key} dull?", f"{call.key} fine?"]}))
        return Reply(text=json.dumps({"grade": 9 if "fine?" in text_of(call) else 2})) if call.phase == "vote" else None

    hard = [
        q
        for q in play(battle_of(field(3, remote), questions=6), Scripted(script))["questions"]
        if q["difficulty"] == "hard"
    ]
    assert [question["text"].split()[-1] for question in hard] == ["fine?"] * 3


def test_own_questions_replace_phase_one_and_the_language_is_named():
    backend = Scripted()
    result = play(battle_of(field(3), questions=("Wann ist Ebbe?",), language="de"), backend)
    assert result["questions"] == [{"id": "q01", "text": "Wann ist Ebbe?", "difficulty": None, "author": None}]
    assert not {"propose", "vote"} & {call.phase for call in backend.asked}
    assert all("in German" in text_of(call) for call in backend.asked if call.phase in ("answer", "attack", "defence"))


def test_quants_without_an_outside_juror_are_refused_unless_the_rule_is_lifted():
    quants = field(3, family="qwen", base="qwen")
    with pytest.raises(InputError, match=r"family rule bars m3.*outside juror"):
        juror_coverage(battle_of(quants))
    assert "same_family_jury" in play(battle_of(quants, same_family_jury=True, questions=1))["warnings"][0]


def test_a_juror_whose_context_cannot_hold_two_answers_is_refused_with_both_sizes():
    juror = replace(local("juror", role="judgeonly"), source=Weights("juror", (), True, runtime=Runtime(context=2048)))
    with pytest.raises(InputError, match=r"2,400 tokens.*context of 2,048"):
        juror_coverage(battle_of([*field(2, generation=Generation(1000)), juror]))


@pytest.mark.parametrize(
    "junk", ["Why can two knights not mate?", '{ "questions": [ one two', "Why ...?", "long " * 100]
)
def test_a_copy_of_the_example_or_a_scrap_never_becomes_a_question(junk):
    proposed = Reply(text=json.dumps({"questions": [junk, "What is a tide?"]}))
    result = play(battle_of([*field(3), OUTSIDER]), Scripted(in_phase("propose", proposed)))
    assert [question["text"] for question in result["questions"]] == ["What is a tide?"]


def test_a_local_juror_s_grades_and_later_rounds_begin_as_its_duels_do():
    play(
        battle_of([*field(8, role="answeronly"), local("j", role="judgeonly")], questions=("Why?",), method="2.0"),
        backend := Scripted(),
    )
    duels, grades = ([call for call in backend.asked if call.phase == phase] for phase in ("duel", "grade"))
    stems = {(call.prompt.messages[0], call.prompt.shared_prefix) for call in duels}
    assert len(duels) == 40 and len(stems) == len(grades) == 8
    assert all(
        any(c.prompt.messages[0] == rules and c.prompt.messages[1].text.startswith(stem) for c in grades)
        for rules, stem in stems
    )


def test_identical_answers_tie_before_a_local_juror_without_a_call():
    backend = Scripted(lambda call: Reply("The Moon does it.") if call.phase == "answer" else None)
    duels = play(battle_of(field(3), questions=("Why?",)), backend)["duels"]
    assert [duel["winner"] for duel in duels] == ["tie"] * 3 and not backend.calls_by_phase["duel"]


def test_controls_that_fail_are_no_misses_in_a_jurors_audit():
    def script(call):
        return Reply(failure="crashed") if re.match(r"audit/c[0-4]\b", call.key) else passes_audit(call)

    [juror] = play(battle_of([*field(2, role="answeronly"), remote("j", role="judgeonly")]), Scripted(script))["jury"]
    assert (juror["hits"], juror["controls"], juror["passed"]) == (11, 11, True)
