"""Against published values, and against the `trueskill` package as a witness."""

import math

import pytest
import trueskill
from hypothesis import given
from hypothesis import strategies as st

from appliance.stats.trueskill import Rating, rate

players = st.lists(st.builds(Rating, st.floats(10, 40), st.floats(1, 8.4)), min_size=2, max_size=6)


def flat(ratings):
    return [value for rating in ratings for value in (rating.mu, rating.sigma)]


def test_published_values_for_a_win_and_a_draw():
    assert flat(rate([Rating(), Rating()], [0, 1])) == pytest.approx([29.396, 7.171, 20.604, 7.171], abs=0.002)
    assert flat(rate([Rating(), Rating()], [0, 0])) == pytest.approx([25, 6.458, 25, 6.458], abs=0.002)


@given(players.filter(lambda each: len(set(each)) == len(each)), st.booleans())
def test_a_field_is_rated_as_the_package_rates_it(ratings, won):
    ratings = [ratings[0], *sorted(ratings[1:], key=lambda each: (-each.mu, each.sigma))]
    ratings = ratings if won else sorted(ratings, key=lambda each: (-each.mu, each.sigma))
    places = [0] + [int(won)] * (len(ratings) - 1)
    theirs = trueskill.TrueSkill(backend="scipy").rate([(trueskill.Rating(*each),) for each in ratings], places)
    assert flat(rate(ratings, places)) == pytest.approx(flat(team[0] for team in theirs), abs=0.002)


@given(players, st.randoms())
def test_list_order_never_passes_for_skill(ratings, chance):
    field = list(zip([*ratings, Rating(), Rating()], [0] + [1] * (len(ratings) + 1), strict=True))
    other = chance.sample(field, len(field))
    first, second = (dict(zip(each, rate(*zip(*each, strict=True)), strict=True)) for each in (field, other))
    assert first == second


def test_equal_players_who_tie_stay_equal():
    assert len(set(rate([Rating()] * 5, [0] * 5))) == 1
    assert len(set(rate([Rating()] * 5, [1, 1, 0, 1, 1]))) == 2


@pytest.mark.parametrize("places", [[0, 1, 1], [0, 0, 0]])
def test_an_extreme_upset_stays_finite(places):
    after = rate([Rating(-500, 0.5), Rating(500, 0.5), Rating(0, 0.5)], places)
    assert all(map(math.isfinite, flat(after))) and after[0].mu > -500 and after[1].mu < 500
