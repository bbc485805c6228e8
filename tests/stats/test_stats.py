import math
from collections import Counter
from itertools import combinations
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.core.models import FileRole
from appliance.evals.battle.pairing import pair_round, round_robin
from appliance.evals.judging.jury import Jury
from appliance.stats.duels import Duels
from appliance.stats.ranking import standing_of
from appliance.stats.similarity import cosine, words
from tests.support.scripted import local

# Journal citations, as fitted by the R package BradleyTerry2 (Turner and Firth).
CITATIONS = np.array([[0, 730, 498, 221], [33, 0, 68, 17], [320, 813, 0, 142], [284, 276, 325, 0]], float)


def duels_of(wins):
    winners, losers = (
        np.repeat(places, np.ravel(wins).astype(int)) for places in np.indices(np.shape(wins)).reshape(2, -1)
    )
    return Duels(len(wins), winners, losers, np.ones(len(winners)))


def between_two(*questions):
    """Each question is a list of a's shares."""
    shares = [(number, share) for number, shares in enumerate(questions) for share in shares]
    question, share = map(np.array, zip(*shares, strict=True))
    return standing_of(
        Duels(2, np.zeros_like(question), np.ones_like(question), share.astype(float), question), clustered=True
    )


@pytest.mark.parametrize("method", ["1.0", "2.0"])
def test_the_published_citation_table_is_reproduced(method):
    standing = standing_of(duels_of(CITATIONS), clustered=method == "2.0")
    assert standing.strengths == pytest.approx([0.78992, -2.15915, 0.31035, 1.05888], abs=1e-4)
    assert standing.standard_errors == pytest.approx([0.04333, 0.07258, 0.04164, 0.05305], abs=1e-4)


@pytest.mark.parametrize(("won", "lost", "separated"), [(2, 0, False), (3, 0, True), (12, 5, False), (15, 5, True)])
def test_under_1_0_two_losses_without_a_win_do_not_separate_and_three_do(won, lost, separated):
    assert standing_of(duels_of([[0, won], [lost, 0]]), clustered=False).separated[0, 1] == separated


@pytest.mark.parametrize(("chain", "separated"), [(1, False), (3, True)])
def test_the_likelihood_ratio_reaches_across_a_border_through_others(chain, separated):
    assert (
        standing_of(duels_of([[0, chain, 0], [0, 0, chain], [0, 0, 0]]), clustered=False).separated[0, 2] == separated
    )


@pytest.mark.parametrize("method", ["1.0", "2.0"])
def test_groups_that_never_met_are_not_separated_and_similar_neighbours_chain(method):
    standing = standing_of(
        duels_of([[0, 50, 0, 0], [1, 0, 0, 0], [0, 0, 0, 50], [0, 0, 1, 0]]), clustered=method == "2.0"
    )
    assert standing.separated[0, 1] and not standing.separated[0, 3] and not standing.linked[0, 3]
    assert standing.brackets([0, 2, 3, 1]) == [1, 1, 2, 2]


def test_the_clustered_error_matches_a_worked_example():
    standing = between_two(*[[1, 1]] * 6, *[[0, 0]] * 2)
    # p = 3/4; the information is 16 p (1 - p) = 3; the questions' residuals are six of 1/2 and two of -3/2.
    assert standing.differences[0, 1] == pytest.approx(math.log(3))
    assert standing.difference_errors[0, 1] == pytest.approx(math.sqrt(6 * 8 / 7) / 3)
    assert standing.needed[0, 1] == 41 and not standing.separated[0, 1]


def test_repeating_a_questions_duels_adds_no_certainty():
    once, often = (between_two(*[[1] * n] * 6, *[[0] * n] * 2) for n in (1, 50))
    assert often.difference_errors == pytest.approx(once.difference_errors)


@pytest.mark.parametrize(
    ("questions", "separated"),
    [
        ([[1] * 99] * 5, False),
        ([[1]] * 6, True),
        ([[1, 1, 0]] * 6, True),
        ([[1] * 99 + [0]], False),
        ([[0.5]] * 20, False),
    ],
    ids=["five questions", "unbeaten", "the same on each", "one question", "only ties"],
)
def test_where_the_sandwich_degenerates_a_sign_test_over_questions_decides(questions, separated):
    assert between_two(*questions).separated[0, 1] == separated


@given(st.integers(2, 6), st.sampled_from(["1.0", "2.0"]), st.booleans(), st.data())
def test_any_duels_give_a_finite_standing_that_seats_and_numbering_do_not_change(size, method, clustered, data):
    duel = st.tuples(
        st.integers(0, size - 1), st.integers(1, size - 1), st.sampled_from([1, 1, 0.5, 0]), st.integers(0, 7)
    )
    rows = data.draw(st.lists(duel, min_size=1, max_size=40)) * data.draw(st.sampled_from([1, 200]))
    a, step, share, question = map(np.array, zip(*rows, strict=True))
    b, question, last = (a + step) % size, question if clustered else None, size - 1
    standing = standing_of(Duels(size, a, b, share.astype(float), question), clustered=method == "2.0")
    mirrored = standing_of(Duels(size, last - b, last - a, 1.0 - share, question), clustered=method == "2.0")
    assert (
        np.isfinite([standing.strengths, standing.standard_errors]).all()
        and np.isfinite(standing.difference_errors).all()
    )
    assert standing.strengths.sum() == pytest.approx(0, abs=1e-8)
    assert standing.strengths == pytest.approx(mirrored.strengths[::-1], abs=1e-6)
    assert (standing.separated == standing.separated.T).all() and (standing.separated <= standing.linked).all()
    assert (standing.separated == mirrored.separated[::-1, ::-1]).all()


@given(
    st.lists(
        st.tuples(st.sampled_from("abcd"), st.sampled_from(get_args(FileRole)), st.booleans()), min_size=2, max_size=9
    ),
    st.integers(0, 99),
)
def test_the_jury_seats_no_party_no_kin_and_no_failed_juror_where_a_sound_one_may_sit(members, turn):
    models = [local(f"m{number}", family, role) for number, (family, role, _) in enumerate(members)]
    failed = {model.name for model, (*_, fails) in zip(models, members, strict=True) if fails}
    kin = {models[0].families, models[1].families}
    allowed = {model.name for model in models if model.judges and model.families not in kin}
    seated = Jury(models, 1, family_aware=True, same_family=False, failed_audit=failed).eligible(models[:2], turn)
    assert sorted(juror.name for juror in seated) == sorted(allowed - failed or allowed)


@given(st.integers(2, 20))
def test_a_round_robin_has_every_pair_once_and_nobody_twice_in_a_round(size):
    field = [str(number) for number in range(size)]
    rounds = round_robin(field)
    assert Counter(frozenset(p) for pairs in rounds for p in pairs) == Counter(map(frozenset, combinations(field, 2)))
    assert all(len({name for pair in pairs for name in pair}) == 2 * (size // 2) for pairs in rounds)


@given(st.integers(7, 64), st.randoms())
def test_swiss_rounds_seat_everyone_and_avoid_rematches(size, chance):
    field, met = [str(number) for number in range(size)], set()
    for _ in range(math.ceil(math.log2(size)) + 2):
        chance.shuffle(field)
        pairs = pair_round(field, met, field, rematches=False)
        assert len({name for pair in pairs for name in pair}) == 2 * (size // 2)
        assert met.isdisjoint(map(frozenset, pairs))
        assert all(field.index(a) < field.index(b) for a, b in pairs)
        met.update(map(frozenset, pairs))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("Die STRASSE, die Straße!", "die strasse", 1.0),
        ("cafe\u0301", "CAFÉ", 1.0),
        ("a b", "a c", 0.5),
        ("我喜欢猫", "我喜欢狗", 2 / 3),
        ("हिन्दी भाषा", "हिन्दी किताब", 0.5),
        ("", "words", 0.0),
    ],
)
def test_words_are_case_folded_and_found_in_every_script(first, second, expected):
    assert cosine(Counter(words(first)), Counter(words(second))) == pytest.approx(expected)
