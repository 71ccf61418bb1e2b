"""A regression's checks: whether the sites agree, and whether hazards are proportional."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from lifelines.statistics import proportional_hazard_test
from statsmodels.stats.meta_analysis import combine_effects

import copac
from benchmarks.studies import pooled, reference_fit
from copac.common.stats.meta_analysis import random_effects
from tests.studies.test_regression import fit
from tests.studies.trial import changed, trial

FRAMES = trial(north=700, south=500, east=400)


@settings(max_examples=40, derandomize=True)
@given(st.lists(st.tuples(st.floats(-3, 3), st.floats(0.05, 2)), min_size=2, max_size=12))
def test_the_summary_equals_statsmodels(pairs):
    estimates, variances = np.array(pairs).T
    found = random_effects(estimates, variances)
    with np.errstate(all="ignore"):
        expected = combine_effects(estimates, variances)
    assert found.value == pytest.approx(expected.mean_effect_re, abs=1e-3)
    assert found.tau2 == pytest.approx(expected.tau2, abs=1e-3)
    i2 = expected.i2 if expected.q > len(pairs) - 1 else 0  # its Q can round to just under 0
    assert found.i2 == pytest.approx(i2, abs=1e-3)
    np.testing.assert_allclose((found.low, found.high), expected.conf_int()[1], atol=1e-3)
    if len(pairs) > 2:
        assert found.prediction_low < found.low and found.high < found.prediction_high


@pytest.mark.parametrize("tau2", [0.25, 0.5, 3])
def test_the_range_holds_a_new_sites_value_even_if_the_sites_differ_little(tau2):
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        variances = random.uniform(0.6, 3, 10)
        found = random_effects(random.normal(0, np.sqrt(variances + tau2)), variances)
        new = random.normal(0, np.sqrt(tau2), 20)
        covered.append((found.prediction_low < new) & (new < found.prediction_high))
    assert np.mean(covered) > 0.9


def test_where_sites_clearly_differ_the_range_is_the_usual_one():
    found = random_effects(np.array([-2.0, 0, 2]), np.ones(3))  # τ² = 3, and se² = 4 / 3
    assert found.prediction_high == pytest.approx(12.7062 * np.sqrt(3 + 4 / 3), rel=1e-5)


@pytest.mark.parametrize("family", ["logistic", "linear", "poisson", "cox"])
def test_each_sites_estimates_equal_statsmodels_on_its_rows(family, tmp_path):
    report = fit(FRAMES, family, by_site=True, out=tmp_path)
    found = report["across_sites"]
    for site, frame in FRAMES.items():
        _, expected = reference_fit(pooled({site: frame}), report)
        own = np.array([(line["value"], line["se"]) for line in found["sites"][site].values()])
        np.testing.assert_allclose(own, np.c_[expected.params, expected.bse][-5:], atol=1e-5)
    ages = np.array([(own["age"]["value"], own["age"]["se"]) for own in found["sites"].values()])
    expected = combine_effects(ages[:, 0], ages[:, 1] ** 2)
    assert found["age"]["value"] == pytest.approx(expected.mean_effect_re, abs=1e-5)
    assert "Do the sites agree?" in (tmp_path / "report.html").read_text()


def test_a_small_group_at_a_site_is_withheld_with_one_more_site():
    frames = changed(FRAMES, stage=lambda t: t.stage.fillna("I"), crp=lambda t: t.crp.fillna(1))
    east = frames["east"]
    east["stage"] = np.where(east.index < 2, "III", east.stage.replace("III", "II"))
    found = fit(frames, "linear", by_site=True)["across_sites"]
    assert [site for site, own in found["sites"].items() if own["stage=III"]] == ["north"]
    assert all(own["stage=II"] for own in found["sites"].values())
    assert found["stage=III"] is None


def test_a_site_without_the_reference_has_no_comparison_with_it():
    frames = dict(FRAMES, east=FRAMES["east"].replace({"stage": {"I": "II"}}))
    east = fit(frames, by_site=True)["across_sites"]["sites"]["east"]
    assert east["age"] and east["stage=II"] is None and east["stage=III"] is None


def test_it_is_exact_only():
    with pytest.raises(copac.InputError, match="--by-site needs --privacy exact"):
        fit(FRAMES, by_site=True, privacy="standard")


def hazard_tests(frames):
    report = fit(frames, "cox", columns=["age", "smoker"])
    return {test["term"]: test for test in report["proportional_hazards"]}


def test_the_test_of_proportional_hazards_equals_that_from_statsmodels_residuals():
    frames = changed(FRAMES, months=lambda t: t.months + t.index / 1024)
    rows = pooled(frames)
    x = rows[["age", "smoker"]]
    expected = sm.PHReg(rows.months, x, rows.died, strata=rows.SITE).fit()
    events = rows[rows.died == 1]
    by_site = events.groupby("SITE").months
    ranks = ((by_site.rank() - 0.5) / by_site.transform("size") - 0.5).to_numpy()
    covariance = np.asarray(expected.cov_params())
    scaled = len(events) * expected.schoenfeld_residuals[events.index] @ covariance
    chi2 = (ranks @ scaled) ** 2 / (len(events) * covariance.diagonal() * (ranks @ ranks))
    found = hazard_tests(frames)
    np.testing.assert_allclose([found[name]["chi2"] for name in x], chi2, rtol=1e-4)
    assert found["(all terms)"]["df"] == 2 and found["(all terms)"]["p"] > 0.01


@pytest.mark.parametrize(("sites", "has_ties"), [(1, False), (len(FRAMES), True)])
def test_the_test_of_proportional_hazards_equals_lifelines(sites, has_ties):
    frames = dict(list(FRAMES.items())[:sites])
    if not has_ties:
        frames = changed(frames, months=lambda t: t.months + t.index / 1024)
    rows = pooled(frames)[["age", "smoker", "months", "died", "SITE"]]

    def within_sites(times, events, weights):  # lifelines' own ranks run on from site to site
        by_site = times.where(events).groupby(rows.SITE)
        return (by_site.rank() - 0.5) / by_site.transform("count")

    transform = within_sites if has_ties else "rank"
    model = CoxPHFitter().fit(rows, "months", "died", strata="SITE")
    expected = proportional_hazard_test(model, rows, transform).summary
    found = hazard_tests(frames)
    for name, line in expected.iterrows():
        assert found[name]["chi2"] == pytest.approx(line.test_statistic, abs=0.003)


def test_hazards_that_cross_are_found():
    def months(frame):  # a smoker's times are spread more widely about the same median
        return np.where(frame.smoker, 10 * (frame.months / 10) ** 3, frame.months).round(3)

    found = hazard_tests(changed(FRAMES, months=months))
    assert found["smoker"]["p"] < 1e-6 and found["(all terms)"]["p"] < 1e-6
