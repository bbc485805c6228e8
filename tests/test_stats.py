import math
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from appliance.methods.battle.swiss import pair_round, round_robin
from appliance.stats.bradley_terry import bradley_terry, finite_fit
from appliance.stats.gaps import brackets, is_separated
from appliance.stats.similarity import cosine, words

# Journal citations, as fitted by the R package BradleyTerry2 (Turner and Firth).
CITATIONS = np.array([[0, 730, 498, 221], [33, 0, 68, 17], [320, 813, 0, 142], [284, 276, 325, 0]], float)


def test_the_published_citation_table_is_reproduced():
    fit = bradley_terry(CITATIONS)
    assert fit.strengths == pytest.approx([0.78992, -2.15915, 0.31035, 1.05888], abs=1e-4)
    assert fit.standard_errors == pytest.approx([0.04333, 0.07258, 0.04164, 0.05305], abs=1e-4)


@pytest.mark.parametrize(
    ("won", "lost", "separated"), [(0, 0, False), (2, 0, False), (3, 0, True), (12, 5, False), (15, 5, True)]
)
def test_a_gap_needs_evidence(won, lost, separated):
    assert is_separated(np.array([[0, won], [lost, 0]], float), 0, 1) == separated


def test_groups_that_never_met_are_not_separated():
    wins = np.array([[0, 50, 0, 0], [1, 0, 0, 0], [0, 0, 0, 50], [0, 0, 1, 0]], float)
    assert is_separated(wins, 0, 1) and not is_separated(wins, 0, 3)


def test_similar_neighbours_chain():
    assert brackets([False, False, True, False]) == [1, 1, 1, 2, 2]


@given(st.integers(2, 7).flatmap(lambda n: arrays(float, (n, n), elements=st.sampled_from([0, 0, 1, 3, 5000]))))
def test_any_table_gives_a_finite_fit(wins):
    np.fill_diagonal(wins, 0)
    fit = finite_fit(wins)
    assert fit.converged and np.isfinite(fit.standard_errors).all()
    assert fit.strengths.sum() == pytest.approx(0, abs=1e-8)
    assert is_separated(wins, 0, 1) == is_separated(wins, 1, 0)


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
