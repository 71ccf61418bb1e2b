"""Under noise, bounds stay true, intervals cover, and no figure is impossible."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, norm

import copac
from benchmarks.evidence import JOB, cost_of_noise, patients, reported_faults, tables
from copac.common import pb
from copac.common.errors import InputError
from copac.common.stats import bounds
from copac.common.stats.noised_errors import NoisedErrors
from copac.common.stats.scoring import RESIDUALS, QuantityScoring
from copac.player.jobs.handlers import HANDLERS
from tests import harness

QUICK = JOB | {"model": "linear", "steps": 2}


@pytest.mark.parametrize(("wrong", "rows", "noise"), [(40.3, 500, 1), (0.2, 30, 4), (90, 200, 0.3)])
def test_the_noised_bound_inverts_the_exact_distribution(wrong, rows, noise):
    bound, counts = bounds.noised_upper_bound(wrong, rows, noise, 0.01), np.arange(rows + 1)
    chance = binom.pmf(counts, rows, bound) @ norm.cdf((wrong - counts) / noise)
    assert chance == pytest.approx(0.01, rel=1e-4)


@pytest.mark.parametrize(("noise", "copies"), [(1, 0), (8, 0), (1, 40)])
def test_the_bound_holds_with_noised_rows_and_memorised_copies(noise, copies):
    random = np.random.default_rng(0)
    wrong = random.binomial(100, 0.3, 150)
    counts = np.c_[wrong, 100 - wrong + copies] + random.normal(0, noise, (150, 2))
    found = [NoisedErrors(*pair, noise, copies).bound(0.1) for pair in counts]
    assert np.mean(np.array(found) < 0.3) <= 0.15


@pytest.mark.parametrize(("wrong", "rows"), [(0, 25), (6, 60), (30, 200)])
def test_a_bound_with_room_holds_a_model_that_errs_so_much_more(wrong, rows):
    reported = NoisedErrors(wrong, rows - wrong, noise=0.1, spare=2).bound(0.01)
    assert bounds.upper_bound(wrong + 2, rows, 0.02) < reported
    assert reported < bounds.upper_bound(wrong + 3, rows, 0.01)


def test_noise_in_an_empty_bin_seldom_widens_the_clipping_of_residuals():
    scoring = QuantityScoring(1, -np.inf, np.ones_like)
    random = np.random.default_rng(0)
    counts = np.bincount(RESIDUALS.searchsorted(np.linspace(0.01, 1, 600)), minlength=27)
    noised = counts + random.normal(0, 3, (2000, len(counts)))
    assert np.mean([scoring.clipping_unit(each, 3) > 2 for each in noised]) < 0.002
    counts[RESIDUALS.searchsorted(7.9)] = 30  # far rows that are really there
    assert scoring.clipping_unit(counts, 3) > 8


def test_a_sites_own_model_is_within_the_reported_bound():
    frames = tables(0, 600, "amount") | {"d": patients(9, 1500, 1.5).drop(columns="amount")}
    result = copac.train(frames, "event", **QUICK)
    for name, own in result.site_reports.items():
        reported = result.report["sites"][name]
        assert own["chosen"] == "shared" or own["error_bound"] <= reported["error_bound"]
        assert own["error_bound"] == result.models[name].certificate["error_bound"]
    assert result.site_reports["d"]["chosen"] != "shared"


def test_a_model_of_a_sites_own_has_no_figure_in_the_consortiums_report():
    result = copac.train(tables(0, 200, "amount"), "event", strategy="local", **QUICK)
    site = result.report["sites"]["a"]
    assert site["error"] is site["error_bound"] is site["rows_trained"] is None
    assert result.site_reports["a"]["error_bound"]


@pytest.mark.parametrize("strategy", ["personalized", "centralized"])
@pytest.mark.parametrize(("epsilon", "certified"), [(0.45, True), (0.1, False)])
def test_the_center_decides_the_tests(strategy, epsilon, certified):
    result = copac.train(
        tables(0, 900, "amount"), "event", strategy=strategy, epsilon=epsilon, **QUICK
    )
    assert not harness.messages(result.blackboard, "replied", pb.Verdict)
    for site in result.report["sites"].values():
        assert site["certified"] == (site["error_bound"] <= epsilon) == certified


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "privacy"), [(60, "standard"), (400, "strict"), (3000, "strict")])
def test_no_figure_is_impossible(trained, rows, privacy):
    for seed in range(3):
        frames = tables(100 + seed, rows, "amount", intercept=-2.5)
        report = copac.evaluate(trained[1].shared, frames, "event", privacy=privacy, **JOB).report
        for name, found in report["metrics"].items():
            lowest = -np.inf if name == "calibration_slope" else 0
            highest = 1 if name in ("auc", "average_precision", "brier") else np.inf
            assert not found or lowest <= found["low"] <= found["value"] <= found["high"] <= highest
        for line in (*(report["thresholds"] or ()), *(report["calibration"] or ())):
            for key in line.keys() - {"rows"}:
                lowest = -np.inf if key.startswith("net_benefit") else 0
                assert lowest <= (line[key] or 0) <= 1


def test_subgroups_under_noise(trained):
    frames = {s: f.assign(ward=["x", "y"] * 500) for s, f in tables(70, 1000, "amount").items()}
    result = copac.evaluate(trained[1].shared, frames, "event", by="ward", **JOB)
    events = pd.concat(frames).groupby("ward").event.sum()
    found = {part["name"]: part["events"] for part in result.report["subgroups"]}
    assert found == pytest.approx(events.to_dict(), abs=30)


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_metrics_are_for_rows_and_intervals_for_subjects(trained, privacy):
    once = tables(80, 500, "amount")
    thrice = {s: pd.concat([f.assign(id=range(500))] * 3) for s, f in once.items()}
    job = {"in_process": True, "privacy": privacy}
    single = copac.evaluate(trained[1].shared, once, "event", **job).report
    repeated = copac.evaluate(trained[1].shared, thrice, "event", group="id", **job).report
    assert repeated["held_out_rows"] == pytest.approx(4500, rel=0.02)
    for name in ("auc", "observed_expected"):
        one, three = (report["metrics"][name] for report in (single, repeated))
        assert three["high"] - three["low"] == pytest.approx(one["high"] - one["low"], rel=0.15)
    trained_on_rows = copac.train(thrice, "event", group="id", model="linear", steps=2, **job)
    own = trained_on_rows.site_reports["a"]
    assert own["held_out_rows"] == 3 * own["bound_rows"]


def test_the_event_is_one_even_where_that_is_common_and_a_wrong_one_costs_nothing():
    frames = tables(0, 200, "amount", intercept=2)
    assert copac.train(frames, "event", **QUICK).report["positive"] == "1"
    group = harness.players(2)
    with pytest.raises(InputError, match="--positive 'yse' is no class"):
        harness.run(group, positive="yse")
    assert group[0].state.totals.spent == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": np.nan}, "'a' is empty in every row"),
        ({"colour": ["pink", "grey"] * 150}, "few cells are one of the model's categories"),
    ],
)
def test_the_center_stops_an_evaluation_that_would_lose_a_predictor(change, message):
    model = copac.train(harness.tables(2), "label", **QUICK).shared
    with pytest.raises(InputError, match=message):
        copac.evaluate(model, {"new": harness.table(7).assign(**change)}, "label", **JOB)


@pytest.mark.slow
def test_noise_costs_little_with_five_thousand_held_out_rows():
    gaps = cost_of_noise(0, intercept=-3.2)
    assert gaps["auc"] <= 0.01 and gaps["bound"] <= 0.015


@pytest.mark.slow
def test_reported_bounds_hold_and_intervals_cover():
    faults = pd.DataFrame([reported_faults(seed) for seed in range(30)]).sum()
    assert faults.max() <= 5, faults


def test_a_few_rounded_rows_that_trained_a_model_are_not_counted_as_new(monkeypatch):
    random = np.random.default_rng(0)

    def patients(rows):
        frame = pd.DataFrame(random.normal(size=(rows, 8)), columns=list("abcdefgh"))
        return frame.assign(event=(frame.a + random.normal(size=rows) > 0) * 1)

    known = patients(600)
    model = copac.train({"a": known}, "event", **QUICK).shared
    state, real = HANDLERS[pb.CountEvaluated]
    counts = []

    def recorded(evaluation, post):
        counts.append(real(evaluation, post))
        return counts[-1]

    monkeypatch.setitem(HANDLERS, pb.CountEvaluated, (state, recorded))
    mixed = pd.concat([known[:6].round(4), patients(300)])
    copac.evaluate(model, {"new": mixed}, "event", in_process=True)
    wrong, right, exactly, by_bins, _ = counts[0].total()
    copies = (model.predict(mixed[:6]) == mixed.event[:6]).sum()
    assert (wrong + right, exactly, by_bins) == (306, right, right - copies) and copies
