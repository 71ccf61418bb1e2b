"""`regression` under noise. The players' secrets are fixed, so each test gives one result."""

import numpy as np
import pytest

import copac
from benchmarks import noised_regression as simulation
from copac.center.jobs.regression.sizes import SizeCounts
from copac.common.protocol.sizes import EDGES, size_bins
from copac.player.privacy.policy import Policy
from tests import harness
from tests.studies.trial import changed, trial

FRAMES = trial(north=2500, south=2000, east=1500)
FAMILIES = {
    "logistic": ("died", {}),
    "linear": ("change", {}),
    "poisson": ("visits", {"exposure": "years"}),
}


def run(frames, group=None, policy=harness.LOCAL, dictionary=None, **settings):
    options = {"policy": policy, "group": group, "label": "", "dictionary": dictionary}
    players = [harness.player(site, frame, **options) for site, frame in frames.items()]
    return harness.run(players, kind="regression", **{"privacy": "standard", **settings})


def fit(right, family="logistic", frames=FRAMES, **settings):
    label, more = FAMILIES[family]
    return run(frames, family=family, formula=f"{label} ~ {right}", **more, **settings)


def column(report, key):
    return np.array([line[key] for line in report["coefficients"]], float)


def assert_near_the_exact_fit(right, family, frames=FRAMES, widest=1.3, **settings):
    noised = fit(right, family, frames, **settings)
    exact = fit(right, family, frames, **{**settings, "privacy": "exact"})
    assert [c["term"] for c in noised["coefficients"]] == [c["term"] for c in exact["coefficients"]]
    gaps = (column(noised, "estimate") - column(exact, "estimate")) / column(noised, "se")
    ratios = column(noised, "se") / column(exact, "se")
    assert 0 < np.nanmax(np.abs(gaps)) < 2
    assert np.nanmin(ratios) > 0.85 and np.nanmax(ratios) < widest
    return noised, exact


@pytest.mark.parametrize("family", FAMILIES)
def test_it_is_near_the_exact_fit(family):
    right = "factor(stage, ref='II') * arm + spline(age, knots=[45, 62, 80]) + smoker"
    noised, exact = assert_near_the_exact_fit(right, family)
    assert [(t["term"], t["df"]) for t in noised["tests"]] == [
        (t["term"], t["df"]) for t in exact["tests"]
    ]
    assert noised["log_likelihood"] is None and noised["privacy"]["differential"]
    assert abs(noised["rows_left_out"] - exact["rows_left_out"]) < 2 * noised["rows_margin"]
    if family != "logistic":
        assert noised["dispersion"] == pytest.approx(exact["dispersion"], rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "family", "settings"),
    [
        ("age + stage + crp", "logistic", {"missing": "indicator", "widest": 1.5}),
        ("age + arm", "poisson", {"site_intercepts": True}),
        ("age + arm", "linear", {"privacy": "strict"}),
        ("year * arm", "linear", {}),
        ("stage:arm + age", "logistic", {}),
    ],
)
def test_other_options_and_awkward_terms(right, family, settings):
    frames = changed(FRAMES, year=lambda t: 2010 + t.index % 8)
    assert_near_the_exact_fit(right, family, frames, **settings)


def test_it_needs_no_approval_and_its_counts_are_noised():
    policies = [Policy(bytes([secret] * 32), approve="routine") for secret in range(2)]
    one, other = (fit("spline(age, 3) + crp", policy=policy) for policy in policies)
    assert one["rows_left_out"] != other["rows_left_out"] and one["events"] != other["events"]


def test_the_page_says_that_the_figures_have_noise(tmp_path):
    options = {"formula": "visits ~ age + arm", "privacy": "standard", "in_process": True}
    copac.regression(FRAMES, family="poisson", out=tmp_path, **options)
    assert "their intervals allow for the noise" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_subjects_rows_are_not_taken_for_independent():
    once = {s: t.assign(patient=[f"{s}{i}" for i in t.index]) for s, t in FRAMES.items()}
    thrice = {site: frame.loc[frame.index.repeat(3)] for site, frame in once.items()}
    for family in FAMILIES:
        noised, exact = assert_near_the_exact_fit("age + arm", family, thrice, group="patient")
        assert noised["subjects"] == pytest.approx(exact["subjects"], rel=0.02)
        assert noised["rows_used"] == pytest.approx(exact["rows_used"], rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["logistic", "lognormal", "negative-binomial"])
def test_the_intervals_cover_the_truth(outcome, tmp_path):
    dictionary = tmp_path / "dictionary.toml"
    dictionary.write_text("[y]\nmissing = []\n")  # a lone count such as 99 would stop the job
    truth, errors = simulation.SIMULATED, []
    for seed in range(12):
        random = np.random.default_rng(seed)
        frame = simulation.draw_rows(outcome, 6000, simulation.simulated_columns, truth, random)
        frame["y"] = simulation.draw_outcome(outcome, frame, truth, random)
        report = run(
            {f"site{i}": frame[i::3] for i in range(3)},
            family=simulation.FAMILIES[outcome],
            label="y",
            dictionary=dictionary,
            exposure="years" if "years" in frame else None,
        )
        errors.append(
            [(c["estimate"] - truth[c["term"]]) / c["se"] for c in report["coefficients"]]
        )
    assert np.mean(np.abs(errors) < 1.96) > 0.9
    assert 0.8 < np.std(errors) < 1.15
    assert np.abs(np.mean(errors, axis=0)).max() < 1


@pytest.mark.parametrize(
    ("change", "right", "family", "message"),
    [
        ({"died": lambda t: t.died * (t.index < 4)}, "age * stage", "logistic", "with an event"),
        ({"twice": lambda t: 2 * t.age}, "age + twice + arm", "linear", "'age', 'twice' under"),
        ({"years": lambda t: t.years - 1}, "age", "poisson", "negative values in .* 'years'"),
        ({"age": lambda t: t.age.where(t.index < 30)}, "age * stage", "linear", "too few"),
        ({"mark": lambda t: 1 * (t.index == 0)}, "age + mark", "linear", "'mark' under noise"),
        ({"mark": lambda t: t.died + t.years / 9}, "age + mark", "logistic", "too few"),
    ],
)
def test_it_refuses_where_no_true_interval_can_be_had(change, right, family, message):
    with pytest.raises(copac.InputError, match=message):
        fit(right, family, changed(FRAMES, **change))


@pytest.mark.parametrize("shape", ["normal", "lognormal", "a far cluster"])
def test_hardly_any_size_lies_beyond_the_end_of_a_tail(shape):
    random = np.random.default_rng(0)
    sizes = np.abs(random.normal(size=5000))
    if shape == "lognormal":
        sizes = np.exp(1.5 * sizes)
    if shape == "a far cluster":
        sizes[:50] = 300
    counts = np.bincount(size_bins(sizes), minlength=len(EDGES))
    end = SizeCounts(counts + random.normal(0, 3, len(counts)), 3).end_of_tail()
    assert np.sum(sizes > end) <= 8 and end < 8 * sizes.max()
