"""Intervals hold the true value about 95 times in 100, also for few and lopsided values."""

import random

import numpy as np
import pytest
from scipy import stats

from appliance.evals.battle.score import rank
from appliance.evals.battle.transcript import Challenge, Duel, Question, Transcript
from appliance.stats.intervals import bounded_interval, paired_interval, wilson_interval
from tests.support.scripted import battle_of, field


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("hits", [0, 3, 10])
def test_on_values_at_the_limits_the_bounded_interval_is_clopper_and_pearsons(hits):
    exact = stats.binomtest(hits, 10).proportion_ci()
    assert bounded_interval([1] * hits + [0] * (10 - hits), 0, 1) == pytest.approx(tuple(exact))


@pytest.mark.parametrize("count", [1, 2, 5, 20])
def test_a_mean_grade_is_covered_although_most_grades_are_alike(count):
    grades, chances = [100, 90, 50, 0], [0.7, 0.2, 0.05, 0.05]
    samples = np.random.default_rng(1).choice(grades, (400, count), p=chances).tolist()
    assert coverage((bounded_interval(each, 0, 100) for each in samples), np.dot(grades, chances)) >= 0.95


@pytest.mark.parametrize("count", [1, 2, 5, 10, 30, 150])
def test_no_share_is_covered_much_less_than_promised(count):
    shares, hits = np.linspace(0.002, 0.998, 499), np.arange(count + 1)
    low, high = np.array([wilson_interval(each, count) for each in hits]).T[:, :, None]
    covered = (stats.binom.pmf(hits[:, None], count, shares) * ((low <= shares) & (shares <= high))).sum(axis=0)
    assert covered.min() > 0.91 and covered.mean() > 0.95


@pytest.mark.parametrize(("count", "first", "second"), [(3, 0.5, 0.5), (5, 0, 0.3), (20, 0, 0.1)])
def test_a_gap_in_recall_is_covered_on_few_defects(count, first, second):
    samples = np.random.default_rng(1).multinomial(count, [first, second, 1 - first - second], 300).tolist()
    assert coverage((paired_interval(a, b, count) for a, b, _ in samples), first - second) >= 0.95


@pytest.mark.parametrize("count", [2, 6])
def test_a_score_is_covered_although_its_model_often_wins_every_question(count):
    chance, battle, questions = random.Random(1), battle_of(field(2)), [Question(f"q{n}", "?") for n in range(count)]

    def interval():
        duels = [Duel(each.id, 1, "m1", "m2", "j", "ba"[chance.random() < 0.85], 1.0) for each in questions]
        attacks = [Challenge("m1", "m2", each.id, points=10 * (chance.random() < 0.8)) for each in questions[::2]]
        return rank(Transcript({}, questions, [], [], duels, attacks, [], []), battle).scores["m1"].score_interval

    assert coverage((interval() for _ in range(150)), (0.55 * (0.85 + 0.15 * 0.1) + 0.35 * 0.8) / 0.9) >= 0.93
