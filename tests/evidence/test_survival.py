"""Models of the time to an event: their metrics beside lifelines', and their bad rows."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter
from lifelines.utils import concordance_index
from sklearn.metrics import roc_auc_score

import copac
from copac.common.models.file import ModelFile, digest, written
from copac.common.stats.hazard import BaselineHazard
from copac.common.stats.outcome_grid import OutcomeGrid, even_starts
from copac.common.stats.survival_figures import OutcomeTable, Risks
from copac.reports.page.render import render
from copac.reports.terminal import print_report

HORIZONS = [100, 300]


def table(seed, rows=500, rate=1.0, shape=1.3):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 3)).round(3)
    ratios = rate * np.exp(0.9 * x[:, 0] - 0.6 * x[:, 1])
    time = 300 * (random.exponential(size=rows) / ratios) ** (1 / shape)
    end = random.uniform(0, 1000, rows)
    return pd.DataFrame(x, columns=list("abc")).assign(
        sex=random.choice(["f", "m"], rows),
        days=np.minimum(time, end).round(2),
        died=1 * (time < end),
    )


def train(tables=None, **options):
    tables = tables or {"north": table(0), "south": table(1)}
    job = {"time": "days", "model": "linear", "privacy": "exact", "in_process": True}
    return copac.train(tables, "died", **job | options)


def evaluate(model, rows, sites=3, **options):
    tables = {f"s{i}": rows[i::sites] for i in range(sites)}
    job = {"privacy": "exact", "unseen": True, "in_process": True}
    return copac.evaluate(model, tables, "died", **job | options)


@pytest.fixture(scope="module")
def trained():
    return train(horizon=HORIZONS)


def reference(model, rows):
    """Returns C, and each horizon's AUC, Brier score and O/E, weighted for censoring."""
    found = [concordance_index(rows.days, -model.predict(rows), rows.died)]
    curve = KaplanMeierFitter().fit(rows.days, rows.died)
    # Of an event and a censoring at one time, the event comes first.
    followed = KaplanMeierFitter().fit(rows.days - 1e-4 * rows.died, 1 - rows.died)
    for time, risks in zip(model.horizons_, model.predict_risk(rows).T, strict=True):
        is_case = (rows.days <= time) & (rows.died == 1)
        is_known = is_case | (rows.days >= time)
        weights = is_known / followed.predict(np.minimum(rows.days, time) - 1e-3).to_numpy()
        auc = roc_auc_score(is_case, risks, sample_weight=weights)
        brier = np.mean(weights * (is_case - risks) ** 2)
        found += [auc, brier, (1 - curve.predict(time)) / risks.mean()]
    return found


def estimates(report):
    by_horizon = [
        h[name] for h in report["horizons"] for name in ("auc", "brier", "observed_expected")
    ]
    return [report["metrics"]["c_index"], *by_horizon]


TABLES = {
    "plain": lambda: table(5, 900),
    "small": lambda: table(6, 150),
    "tied times": lambda: table(7, 900).eval("days = 50 * ceil(days / 50)"),
    "tied scores": lambda: table(8, 900).assign(b=0.0, c=0.0, sex="f").round({"a": 0}),
    "ends at a horizon": lambda: table(9, 900).assign(
        died=lambda t: t.died * (t.days < 300), days=lambda t: t.days.clip(upper=300)
    ),
    "longer follow-up": lambda: table(10, 900).eval("days = 3 * days"),
}


@pytest.mark.parametrize("name", TABLES)
def test_exact_metrics_equal_the_references_over_all_sites_and_at_each(trained, name):
    rows = TABLES[name]()
    result = evaluate(trained.shared, rows)
    for report, part in ((result.report, rows), (result.site_reports["s0"], rows[::3])):
        values = [each["value"] for each in estimates(report)]
        assert values == pytest.approx(reference(trained.shared, part), abs=0.003)


@pytest.mark.slow
def test_an_exact_interval_is_as_wide_as_the_estimates_vary(trained):
    found = [estimates(evaluate(trained.shared, table(seed, 600), 1).report) for seed in (20, 21)]
    widths = np.mean([[each["high"] - each["low"] for each in one] for one in found], axis=0)
    spread = np.std([reference(trained.shared, table(30 + i, 600)) for i in range(40)], axis=0)
    assert widths == pytest.approx(2 * 1.96 * spread, rel=0.35)


@pytest.mark.parametrize("privacy", ["standard", "strict"])
def test_noised_metrics_are_near_the_exact_ones(trained, privacy):
    rows = table(11, 6000)
    report = evaluate(trained.shared, rows, privacy=privacy).report
    for estimate, exact in zip(estimates(report), reference(trained.shared, rows), strict=True):
        assert estimate["low"] < exact < estimate["high"] < estimate["low"] + 0.25
    assert all(site["metrics"]["c_index"] is None for site in report["sites"].values())


@pytest.mark.parametrize(
    ("spread", "follow_up", "most"),
    [(0.8, 1, 0.012), (1.5, 5, 0.012), (1.5, 0.2, 0.012), (2, 20, 0.02)],
)
def test_a_table_of_few_groups_and_periods_gives_harrells_c(spread, follow_up, most):
    """The last case is the worst: in a period that nearly no row outlives, no order shows."""
    random = np.random.default_rng(0)
    scores = random.normal(0, spread, 10_000)
    time, end = random.exponential(np.exp(-scores)), random.uniform(0, follow_up, len(scores))
    y = np.column_stack([np.minimum(time, end), time < end])
    thirds, horizons = [1 / 3, 2 / 3], np.median(y[:, 0], keepdims=True)
    cuts = np.r_[np.quantile(y[:, 0], thirds), np.quantile(time[time < end], thirds), horizons]
    grid = OutcomeGrid(np.quantile(scores, [0.25, 0.5, 0.75]), np.unique(cuts), horizons)
    risks = Risks(np.full((4, 1), 0.5))
    outcomes = OutcomeTable(grid, grid.count(scores, y), risks, np.ones(100), False, least=5)
    exact = concordance_index(y[:, 0], -scores, y[:, 1])
    assert outcomes.figures().c_index.value == pytest.approx(exact, abs=most)


def test_curves_and_calibration_follow_the_predicted_risk(trained):
    rows = table(12, 3000)
    report = evaluate(trained.shared, rows, horizon=200, by="sex").report
    (horizon,) = report["horizons"]
    assert horizon["time"] == 200 and len(horizon["calibration"]) == 10
    assert all(abs(p["predicted"] - p["observed"]) < 0.1 for p in horizon["calibration"])
    ranks = trained.shared.predict(rows).argsort()
    parts = np.split(ranks, np.cumsum([curve["rows"] for curve in report["risk_curves"]])[:-1])
    for curve, part in zip(report["risk_curves"], parts, strict=True):
        expected = KaplanMeierFitter().fit(rows.days[part], rows.died[part])
        assert len(curve["points"]) > 3
        for point in curve["points"]:
            assert point["survival"] == pytest.approx(expected.predict(point["time"]), abs=0.015)
    assert [part["name"] for part in report["subgroups"] if part["horizons"][0]["auc"]] == [
        "f",
        "m",
    ]
    assert "Kaplan–Meier curves by predicted risk" in render(report)


def test_net_benefit_is_that_of_kaplan_meier_in_the_flagged_rows(trained):
    rows = table(12, 3000)
    report = evaluate(trained.shared, rows, horizon=300).report
    risks = trained.shared.predict_risk(rows)[:, HORIZONS.index(300)]

    def benefit(treated, risk):
        spared = KaplanMeierFitter().fit(treated.days, treated.died).predict(300)
        return len(treated) / len(rows) * (1 - spared - spared * risk / (1 - risk))

    lines = report["horizons"][0]["thresholds"]
    assert len(lines) >= 4 and 'id="net-benefit-1"' in render(report)
    for line in lines:
        risk = line["threshold"]
        assert line["net_benefit"] == pytest.approx(benefit(rows[risks >= risk], risk), abs=0.015)
        assert line["net_benefit_all"] == pytest.approx(benefit(rows, risk), abs=0.005 / (1 - risk))


def test_the_reports_say_that_the_figures_are_estimates(trained, capsys):
    print_report(trained.report, trained.site_reports)
    printed = " ".join(capsys.readouterr().out.split())
    assert "Harrell's C" in printed and "are estimates, not a certificate" in printed
    assert "estimates, not certificates" in render(trained.report)
    assert trained.report["columns"] == ["a", "b", "c", "sex"]


def test_asking_for_probabilities_points_to_the_risks(trained):
    with pytest.raises(copac.InputError, match="use predict_risk"):
        trained.shared.predict_proba(table(3, 5))


def test_the_equation_gives_the_models_risks(trained):
    equation, row = trained.report["equation"], table(3, 1)
    values = {"(intercept)": 1, f"sex={row.sex[0]}": 1, **row.iloc[0]}
    score = sum(term["coefficient"] * values.get(term["term"], 0) for term in equation["terms"])
    hazards = np.array([point["cumulative_hazard"] for point in equation["baseline"]])
    risks = trained.shared.predict_risk(row)[0]
    assert 1 - np.exp(-hazards * np.exp(score)) == pytest.approx(risks, rel=1e-4)


def test_a_horizon_past_all_follow_up_has_no_figures_and_is_called_an_extrapolation():
    report = train(horizon=[300, 5000]).report
    assert report["horizons"][1]["auc"] is None and "followed" in report["horizons"][1]["reason"]
    assert any("until 5000" in note for note in report["notes"])


@pytest.mark.parametrize(("unit", "expected"), [(1, [50, 100, 300]), (365, [0.2, 0.3, 0.5])])
def test_horizons_are_round_where_none_is_given(unit, expected):
    tables = {name: table(i).eval(f"days = days / {unit}") for i, name in enumerate("ab")}
    assert train(tables).shared.horizons_.tolist() == expected


@pytest.mark.slow
def test_a_site_with_another_hazard_gets_its_own_baseline():
    odd = {"rate": 2, "shape": 0.5}
    tables = {"a": table(0, 2000), "b": table(1, 2000), "odd": table(2, 1000, **odd)}
    result, fresh = train(tables, horizon=[20, 300]), table(3, 5000, **odd)
    observed = 1 - KaplanMeierFitter().fit(fresh.days, fresh.died).predict([20, 300]).to_numpy()
    assert result.models["odd"].predict_risk(fresh).mean(axis=0) == pytest.approx(observed, rel=0.1)
    assert result.shared.predict_risk(fresh).mean(axis=0)[0] < 0.6 * observed[0]


def test_a_new_site_adapts_the_risks_to_its_own_rate(trained, tmp_path):
    adapted = copac.adapt(trained.shared, table(16, rate=3), "died", horizon=100, out=tmp_path)
    fresh = table(17, 5000, rate=3)
    observed = 1 - KaplanMeierFitter().fit(fresh.days, fresh.died).predict(100)
    assert adapted.model.predict_risk(fresh).mean() == pytest.approx(observed, rel=0.12)
    assert adapted.report["before"]["horizons"][0]["observed_expected"]["low"] > 1
    with pytest.raises(copac.InputError, match="a censored row needs its time"):
        copac.adapt(trained.shared, fresh.assign(days=fresh.days.where(fresh.died == 1)), "died")
    with pytest.raises(copac.InputError, match="no value above 0"):
        copac.adapt(trained.shared, fresh.assign(days=0), "died")


@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_bad_times_are_left_out_and_counted(privacy):
    north = table(0, 900)
    north.loc[:59, "days"], north.loc[60:139, "days"] = -5, np.nan
    result = train({"north": north, "south": table(1)}, privacy=privacy)
    notes = " ".join(result.report["notes"])
    assert "with no time in 'days'" in notes and "with a negative time in 'days'" in notes
    assert privacy != "exact" or ("80 rows with no time" in notes and "60 rows with a neg" in notes)
    assert any("140 rows with no time" in note for note in result.site_reports["north"]["notes"])


def test_rows_with_bad_times_change_no_metric(trained):
    rows = table(13, 600)
    spoiled = pd.concat([rows, table(14, 30).assign(days=[-1, np.nan, -9] * 10)])
    report = evaluate(trained.shared, spoiled, by="sex").report
    assert report["held_out_rows"] == 600 == sum(p["held_out_rows"] for p in report["subgroups"])
    values = [each["value"] for each in estimates(report)]
    assert values == pytest.approx(reference(trained.shared, rows), abs=0.003)


def test_a_time_that_only_the_events_have_is_refused():
    rows = table(0)
    with pytest.raises(copac.InputError, match="nearly all censored rows"):
        train({"a": rows.assign(days=rows.days.where(rows.died == 1))})


def test_competing_events_need_the_event_named_and_are_named_themselves():
    rows = table(0, 900)
    rows["died"] = np.where(rows.died, np.where(rows.c > 0.5, "other", "cancer"), "alive")
    with pytest.raises(copac.InputError, match="say with --positive"):
        train({"a": rows})
    result = train({"a": rows}, positive="cancer")
    for report in (result.report, evaluate(result.shared, rows).report):
        assert report["positive"] == "cancer"
        assert any("'alive', 'other'" in note and "competes" in note for note in report["notes"])


def test_an_evaluation_refuses_a_label_that_is_coded_otherwise(trained):
    rows = table(15).replace({"died": {0: "alive", 1: "dead"}})
    with pytest.raises(copac.InputError, match="in most rows the label is none of"):
        evaluate(trained.shared, rows)


@pytest.mark.slow
@pytest.mark.parametrize("use", ["exact", "standard", "adapt"])
def test_times_in_another_unit_than_the_models_are_refused(trained, use, tmp_path):
    def run(rows, **options):
        if use == "adapt":
            return copac.adapt(trained.shared, rows, "died", **options)
        return evaluate(trained.shared, rows, sites=1, privacy=use, **options)

    rows = table(18, 1000)
    for factor in (1 / 365, 1 / 30, 30):
        with pytest.raises(copac.InputError, match="'days' seems to be in other units"):
            run(rows.assign(days=rows.days * factor))
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(rows.days.round(), "D")
    with pytest.raises(copac.InputError, match="holds dates"):
        run(rows.assign(days=dates))
    (tmp_path / "units.toml").write_text("days.scale = 1")
    run(rows.assign(days=rows.days / 365), dictionary=tmp_path / "units.toml")
    run(table(19, rate=5))


def test_times_that_are_mostly_tied_are_like_their_own():
    rows = table(20, 2000)
    rows = rows.assign(
        days=np.where(rows.days < 25, rows.days.round(), 365), died=1 * (rows.days < 25)
    )
    evaluate(train({"north": rows[::2]}).shared, rows[1::2], sites=1)


def test_the_columns_behind_a_derived_time_are_no_features():
    tables = {name: table(i).rename(columns={"days": "raw"}) for i, name in enumerate("ab")}
    result = train(tables, derive="days = raw / 7")
    assert "raw" not in result.report["columns"]
    fresh = table(4).rename(columns={"days": "raw"})
    assert evaluate(result.shared, fresh).report["metrics"]["c_index"]["value"] > 0.7


def test_a_study_file_trains_and_validates_a_model_of_times(tmp_path):
    (path := tmp_path / "study.toml").write_text(
        'title = "Times"\n'
        '[analyses.model]\nkind = "train"\nlabel = "died"\ntime = "days"\nhorizon = [100, 200.5]\n'
        'model = "linear"\nsite = ["a", "b"]\n'
        '[analyses.external]\nkind = "evaluate"\nlabel = "died"\nmodel_from = "model"\n'
        'site = ["c"]\n'
    )
    tables = {name: table(i) for i, name in enumerate("abc")}
    copac.study(path, tables, out=tmp_path / "out", in_process=True)
    report = json.loads((tmp_path / "out" / "external" / "report.json").read_text())
    assert report["metrics"]["c_index"]["low"] > 0.6
    assert [horizon["time"] for horizon in report["horizons"]] == [100, 200.5]
    assert "Harrell" in (tmp_path / "out" / "study.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "--horizon must be a number above 0"),
        ({"horizon": "soon"}, "--horizon must be a number above 0"),
        ({"horizon": range(1, 12)}, "at most 10"),
        ({"time": None, "horizon": 5}, "--horizon needs --time"),
        ({"time": None, "task": "survival"}, "needs --time"),
        ({"task": "regress"}, "drop --task regress"),
        ({"epsilon": 0.1}, "--time gives estimates"),
        ({"sensitivity": 0.8}, "sets no threshold"),
        ({"learner": "pooled"}, "--time needs --strategy personalized"),
        ({"time": "died"}, "--time and --label"),
    ],
)
def test_options_that_do_not_go_with_a_time_are_refused(options, message):
    with pytest.raises(copac.InputError, match=message):
        train(**options)


@pytest.mark.parametrize("change", [{"rates": [1.0]}, {"horizons": [3, 2]}, {"quantiles": []}])
def test_a_model_file_with_an_impossible_hazard_is_refused(trained, change):
    content = json.loads(trained.model_files["north"])
    del content["sha256"]
    content["schema"]["survival"] |= change
    with pytest.raises(copac.InputError, match="is damaged"):
        ModelFile.loads(json.dumps(content | {"sha256": digest(written(content))}))


@given(st.lists(st.floats(-50, 500), min_size=6, max_size=6), st.floats(0, 30))
def test_a_refitted_baseline_is_positive_whatever_the_noise(totals, noise):
    baseline = BaselineHazard(np.array([1.0, 2.0]), np.ones(3), whole=False)
    rates = baseline.refitted(np.array(totals), noise).rates
    assert np.isfinite(rates).all() and (rates > 0).all()


@given(st.lists(st.integers(0, 40), min_size=1, max_size=30), st.integers(1, 9), st.integers(1, 30))
def test_no_run_of_bins_is_under_the_least_size(sizes, parts, least):
    runs = np.add.reduceat(sizes, even_starts(np.array(sizes), parts, least))
    assert len(runs) <= parts and (len(runs) == 1 or runs.min() >= least)
