import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom, binomtest

from copac.common.settings.train import TrainSettings
from copac.common.stats import bounds
from copac.common.stats.schedule import paper_schedule

quick = settings(max_examples=40, deadline=None, derandomize=True)
risks = st.floats(1e-7, 0.2)


@quick
@given(st.integers(1, 5000), st.floats(0, 1), risks)
def test_bounds_are_scipys_exact_limits(rows, share, risk):
    wrong = round(share * rows)
    below = binomtest(wrong, rows, alternative="less").proportion_ci(1 - risk)
    above = binomtest(wrong, rows, alternative="greater").proportion_ci(1 - risk)
    assert bounds.upper_bound(wrong, rows, risk) == pytest.approx(below.high, abs=1e-8)
    assert bounds.lower_bound(wrong, rows, risk) == pytest.approx(above.low, abs=1e-8)


@quick
@given(st.integers(1, 200), st.floats(0.001, 0.999), risks)
def test_a_bound_is_under_the_truth_no_more_often_than_its_risk(rows, error, risk):
    under = [w for w in range(rows + 1) if bounds.upper_bound(w, rows, risk) < error]
    assert binom.pmf(under, rows, error).sum() <= risk


@quick
@given(st.floats(0.005, 0.5), st.floats(0, 0.4), risks)
def test_the_papers_tests_keep_both_promises_at_their_exact_size(epsilon, noise, risk):
    rows = bounds.rows_to_tell(epsilon, noise, risk)
    mark = (noise + 0.75 * epsilon * (1 - 2 * noise)) * rows
    assert binom.cdf(mark, rows, noise + epsilon * (1 - 2 * noise)) <= risk * (1 + 1e-6)
    assert binom.sf(mark, rows, noise + epsilon / 2 * (1 - 2 * noise)) <= risk * (1 + 1e-6)


def test_lemma_13s_size_passes_bad_models_and_the_exact_size_does_not():
    epsilon, noise, sites = 0.01, 0.2, 16
    risk = 0.05 / (2 * math.log2(sites)) / sites
    lemma = math.ceil(32 / (epsilon * (1 - 2 * noise)) * math.log(1 / risk))
    exact = bounds.rows_to_tell(epsilon, noise, risk)
    mark, error = bounds.pass_mark(epsilon, noise), bounds.recorded(epsilon, noise)
    assert binom.cdf(mark * lemma, lemma, error) == pytest.approx(0.22, abs=0.01)
    assert 0.9 * risk < binom.cdf(mark * exact, exact, error) <= risk
    mistakes = np.random.default_rng(0).binomial(exact, error, 1_000_000)
    assert binomtest(int((mistakes <= mark * exact).sum()), 10**6, risk, "greater").pvalue > 0.01


def test_under_noise_a_test_grows_as_the_square_of_one_over_epsilon():
    def growth(noise):
        return bounds.rows_to_tell(0.001, noise, 0.01) / bounds.rows_to_tell(0.01, noise, 0.01)

    assert growth(0) == pytest.approx(10, rel=0.1)
    assert growth(0.2) == pytest.approx(100, rel=0.1)


def test_a_perfect_model_needs_the_rows_that_the_closed_form_gives():
    assert bounds.rows_to_show(0, 0.05, 0.0125) == math.ceil(math.log(0.0125) / math.log(0.95))


@pytest.mark.parametrize("sites", [1, 2, 3, 4, 8, 16, 17, 1024])
def test_personalized_has_enough_rounds_to_halve_its_sites_to_none(sites):
    plan = paper_schedule(TrainSettings(epsilon=0.1), sites)
    assert sites >> plan.rounds == 0 < sites >> (plan.rounds - 1)
    assert plan.delta == 0.05 / (2 * plan.rounds)


def test_centralized_tests_at_a_sixth_of_epsilon():
    plan = paper_schedule(TrainSettings(strategy="centralized", epsilon=0.06), 16)
    assert (plan.rounds, plan.delta) == (1350, 0.05 / 5400)
    assert (plan.test_at, plan.learn_to) == pytest.approx((0.01, 0.01 / 16))
