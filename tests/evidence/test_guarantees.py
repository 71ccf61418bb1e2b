"""Thresholds and margins keep their promises, and the report claims no more than it can."""

import io
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta

import copac
from benchmarks.evidence import JOB, guarantees, patients, tables
from copac.common.errors import InputError
from copac.common.stats import bounds
from copac.reports import terminal
from copac.reports.predictions import as_csv
from tests.reports.test_page import words


def predicted(model, frame):
    return pd.read_csv(io.StringIO("".join(as_csv(model, frame))))


def printed(report, capsys):
    terminal.print_report(report)
    return capsys.readouterr().out


@given(st.integers(0, 5000), st.floats(0.05, 0.99), st.floats(1e-6, 0.3))
def test_the_rank_is_the_largest_that_keeps_the_risk(rows, share, risk):
    rank = bounds.tolerance_rank(rows, share, risk)
    fails = [beta.sf(1 - share, r, rows - r + 1) if 0 < r <= rows else r for r in (rank, rank + 1)]
    assert fails[0] <= risk * (1 + 1e-9) and fails[1] > risk * (1 - 1e-9)
    assert (rank > 0) == (rows >= bounds.rows_to_cover(share, risk))


def test_sensitivity_shares_delta_and_predict_flags(trained):
    frame, result = patients(5, 2000), trained[1]
    for name, site in result.site_reports.items():
        assert result.report["sites"][name]["threshold"] is None
        assert site["sensitivity_bound"] == 0.8 and site["delta_share"] <= 0.05 / 3 / 4
        found, model = predicted(result.models[name], frame), result.models[name]
        assert list(found) == ["prediction", "probability_0", "probability_1", "flag"]
        assert (found.flag == (model.predict_proba(frame)[:, 1] >= site["threshold"])).all()
        assert (found.flag == model.flag(frame)).all()
    assert "flag" not in predicted(result.shared, frame)


def test_a_site_with_too_few_events_or_rows_is_told_how_many_it_needs(caplog):
    job = {**JOB, "model": "linear", "strategy": "local"}
    result = copac.train(tables(0, 200, "amount"), "event", sensitivity=0.9, **job)
    site = result.site_reports["a"]
    assert site["threshold"] is site["sensitivity_bound"] is site["specificity_bound"] is None
    assert "needs 46 held-out events" in site["reason"]  # 0.9 ** 46 < 0.05 / 3 / 2 < 0.9 ** 45
    assert "flag" not in predicted(result.models["a"], patients(0, 9)) and "46" in caplog.text
    result = copac.train(tables(0, 150, "event"), "amount", task="regress", **job)
    rows = result.site_reports["a"]["held_out_rows"]  # about 30, as each is dealt by its hash
    with pytest.raises(InputError, match=f"need 39 held-out rows, and the site has {rows}"):
        result.models["a"].predict_interval(patients(0, 9))


def test_the_margin_is_that_of_the_delivered_model():
    frames = tables(0, 500, "event")
    result = copac.train(frames, "amount", task="regress", model="linear", **JOB)
    site, found = result.site_reports["a"], predicted(result.models["a"], frames["a"])
    assert list(found) == ["prediction", "low", "high"] and site["coverage_bound"] == 0.9
    assert (found.high - found.prediction).to_numpy() == pytest.approx(site["margin"])
    # A held-out row sets it, rounded up; a model fitted again would have no such row.
    misses = (found.prediction - frames["a"].amount).abs()
    assert misses.between(site["margin"] - 0.01, site["margin"]).any()


@pytest.mark.slow
def test_promises_hold_over_simulated_jobs():
    faults = Counter()
    for seed in range(40):
        faults.update({claim: np.mean(found) for claim, found in guarantees(seed).items()})
    assert len(faults) == 7 and max(faults.values()) <= 5, faults


@pytest.mark.slow
@pytest.mark.parametrize(("privacy", "events"), [("exact", 29), ("standard", 34)])
def test_on_gusto_the_documented_events_get_a_threshold(case, privacy, events):
    files = sorted(case("gusto").glob("train/*.csv"))
    job = {"sensitivity": 0.8, "model": "linear", "privacy": privacy, "in_process": True}
    result = copac.train(files, "label", **job)
    enough = [site for site in result.site_reports.values() if (site["events"] or 0) >= events]
    assert enough and all(site["threshold"] and site["specificity_bound"] for site in enough)


def test_a_certificate_that_guessing_meets_is_no_success(capsys):
    frames = tables(0, 3000, "amount", intercept=-5.1)
    report = copac.train(
        frames, "event", epsilon=0.05, model="linear", privacy="exact", **JOB
    ).report
    assert report["baseline_error"] == pytest.approx(0.015, abs=0.005)
    assert all(site["certified"] for site in report["sites"].values())
    first, second = printed(report, capsys).splitlines()[:2]
    assert "better than always guessing" in first and "certified" not in first
    assert second == "The bound on error is no better than always guessing at every site."
    assert f"{first.rstrip('.')} {second}" in words(report)[:300]
    assert words(report, "errors").count("may not beat guessing") == 3


def test_a_sensitivity_needs_held_out_rows():
    with pytest.raises(copac.InputError, match=r"--holdout 0 .* or --sensitivity"):
        copac.train(tables(0, 100, "amount"), "event", holdout=0, sensitivity=0.8, **JOB)
