"""The model file of a Cox regression, beside lifelines' model and in each of its uses."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index
from scipy.interpolate import CubicSpline

import copac
from benchmarks.studies import pooled
from benchmarks.survival import BREAST
from copac.common.models.file import ModelFile, digest, written
from copac.export.onnx_file import to_onnx
from tests.studies.trial import changed, site, trial

KNOTS = [45, 58, 66, 80]
FORMULA = f"died ~ spline(age, knots={KNOTS}) + arm * crp + stage + factor(smoker)"


def cox(frames, formula=FORMULA, **options):
    job = {"family": "cox", "time": "months", "formula": formula, "in_process": True}
    return copac.regression(frames, **job | options)


def with_rare_stages(frame):
    """Gives twenty rows stages that are too rare to name."""
    rare = pd.Series([f"rare {i // 4}-{len(frame)}" for i in frame.index])
    return frame.stage.mask(frame.index < 20, rare)


FRAMES = changed(trial(north=900, south=700), stage=with_rare_stages)
NEW = site(7, 400).assign(stage=with_rare_stages, age=lambda t: t.age + 30 * (t.index < 9))


@pytest.fixture(scope="module")
def fitted():
    return cox(FRAMES, missing="indicator", horizon=[6, 24])


def design(rows):
    """Lays out `FORMULA` with its indicators, as a user of lifelines would."""
    spline = CubicSpline(KNOTS, np.eye(4)[:, 1:], bc_type="natural")
    inside = rows.age.clip(KNOTS[0], KNOTS[-1]).to_numpy()
    basis = spline(inside) + (rows.age.to_numpy() - inside)[:, None] * spline(inside, 1)
    drug, crp, no_crp = rows.arm == "drug", rows.crp.fillna(0), rows.crp.isna()
    stages = [rows.stage == "II", rows.stage == "III", rows.stage.str.startswith("rare") == 1]
    others = [drug, crp, no_crp, drug * crp, drug & no_crp, *stages, rows.stage.isna(), rows.smoker]
    return pd.DataFrame(np.column_stack([basis, *others]).astype(float)).add_prefix("x")


def test_its_hazard_ratios_are_lifelines_for_every_kind_of_term(fitted):
    rows = pooled(FRAMES)
    table = design(rows).assign(months=rows.months, died=rows.died, SITE=rows.SITE)
    expected = CoxPHFitter().fit(table, "months", "died", strata="SITE")
    differences = np.log(fitted.shared.predict(NEW)) - design(NEW) @ expected.params_
    assert np.ptp(differences) < 1e-3


@pytest.mark.parametrize("unit", [1, 0.37])
def test_its_risks_are_lifelines_at_one_site(unit):
    rows = site(0, 1500).assign(months=lambda t: (t.months - (unit < 1) * t.years / 3) * unit)
    horizons = unit * np.array([3, 12, 30])
    model = cox({"a": rows}, "died ~ age + smoker", horizon=horizons.tolist()).shared
    expected = CoxPHFitter().fit(rows, "months", "died", formula="age + smoker")
    curves = expected.predict_survival_function(NEW, horizons).to_numpy().T
    assert model.predict_risk(NEW) == pytest.approx(1 - curves, abs=0.02)


def test_the_one_baseline_gives_the_risk_of_all_sites_rows(fitted):
    rows = pooled(FRAMES)
    observed = 1 - KaplanMeierFitter().fit(rows.months, rows.died).predict([6, 24])
    assert fitted.shared.predict_risk(rows).mean(axis=0) == pytest.approx(observed, abs=0.01)


def test_a_cell_that_the_fit_has_no_term_for_counts_as_typical():
    frames = changed(FRAMES, stage=lambda t: t.stage.where(t.stage.isin(["II", "III"]), "I"))
    model = cox(frames, "died ~ age * stage").shared
    rows = pd.DataFrame({"age": [np.nan, 80, 80, 80], "stage": ["III", None, "IV", "I"]})
    typical = rows.fillna({"age": pooled(frames).age.mean(), "stage": "I"}).replace("IV", "I")
    assert model.predict(rows) == pytest.approx(model.predict(typical), rel=0.01)
    assert model.predict(rows[:1].assign(stage=None)) == pytest.approx(1)


@pytest.mark.parametrize("options", [{"missing": "indicator"}, {"merge_rare": 300}])
def test_its_export_predicts_alike(options):
    model = cox(FRAMES, horizon=12, **options).shared
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    cells = {name: NEW[[name]].to_numpy(np.float32) for name in ("age", "crp")}
    for name in ("arm", "stage", "smoker"):
        cells[name] = NEW[[name]].fillna("").astype(str).to_numpy(object)
    ratios, risks = session.run(["prediction", "risk_12"], cells)
    assert ratios[:, 0] == pytest.approx(model.predict(NEW), rel=1e-6)
    assert risks == pytest.approx(model.predict_risk(NEW), rel=1e-6)


@pytest.mark.parametrize("privacy", ["exact", "standard"])
def test_an_evaluation_measures_it_and_knows_the_rows_that_fitted_it(fitted, privacy):
    tables = {"north": FRAMES["north"], "new": site(8, 900)}
    job = {"privacy": privacy, "in_process": True}
    result = copac.evaluate(fitted.shared, tables, "died", **job)
    rows = tables["new"]
    expected = concordance_index(rows.months, -fitted.shared.predict(rows), rows.died)
    found = result.site_reports["new"]["metrics"]["c_index"]["value"]
    assert found == pytest.approx(expected, abs=0.003)
    assert [result.report["sites"][name]["trained_on"] for name in tables] == [True, False]


def test_the_table_that_fitted_a_model_of_few_columns_is_known():
    model = cox(FRAMES, "died ~ age + arm", where="smoker = 1").shared
    for where, is_trained_on in (("smoker = 1", True), ("smoker = 0", False)):
        job = {"where": where, "privacy": "exact", "in_process": True}
        report = copac.evaluate(model, {"north": FRAMES["north"]}, "died", **job).report
        assert report["sites"]["north"]["trained_on"] is is_trained_on


def test_a_column_in_other_units_or_other_words_is_refused(fitted):
    with pytest.raises(copac.InputError, match="'age' seems to be in other units"):
        fitted.shared.predict(NEW.assign(age=12 * NEW.age))
    with pytest.raises(copac.InputError, match="in column 'stage', no cell is"):
        fitted.shared.predict(NEW.assign(stage="stage " + NEW.stage))


@pytest.mark.slow
def test_a_new_site_adapts_it(fitted):
    rows = site(9, 900).assign(months=lambda t: np.ceil(t.months / 3))
    model = copac.adapt(fitted.shared, rows, "died", horizon=6).model
    observed = 1 - KaplanMeierFitter().fit(rows.months, rows.died).predict(6)
    assert model.predict_risk(rows).mean() == pytest.approx(observed, rel=0.1)
    assert to_onnx(model).graph.output[1].name == "risk_6"


def test_it_derives_its_columns_and_needs_none_without_an_estimate():
    frames = changed(FRAMES, beds=len)
    result = cox(frames, "died ~ decades + beds", derive="decades = age / 10")
    assert result.shared.feature_names_in_.tolist() == ["age"]
    younger, older = result.shared.predict(pd.DataFrame({"age": [60, 70]}))
    assert older / younger == pytest.approx(result.report["coefficients"][0]["ratio"])


def test_no_rate_of_the_baseline_rests_on_few_subjects():
    rows = site(0, 60).assign(patient=lambda t: t.index)
    frames = {"a": pd.concat([rows] * 10, ignore_index=True)}
    model = cox(frames, "died ~ age", group="patient", min_group=12).shared
    cuts = np.array(model.file.schema.survival.cuts)
    events = np.bincount(cuts.searchsorted(rows.months[rows.died == 1]))
    assert len(events) > 1 and events.min() >= 12


def test_a_fit_with_no_time_above_zero_stands_without_a_model():
    result = cox(changed(FRAMES, months=0), "died ~ age")
    assert result.shared is None and result.report["coefficients"][0]["estimate"]
    assert any("no model file: too few rows" in note for note in result.report["notes"])


def test_only_cox_has_horizons_and_a_model():
    job = {"family": "logistic", "time": None, "formula": "died ~ age"}
    assert cox(FRAMES, **job).shared is None
    with pytest.raises(copac.InputError, match="--horizon needs --family cox"):
        cox(FRAMES, horizon=6, **job)


@pytest.mark.parametrize(
    "change",
    [
        {"coefficients": [1.0]},
        {"typical": [0.0, 9.0, 0.0, 0.0, 0.0]},
        {"terms": [{"parts": [{"column": 9}]}], "coefficients": [1.0]},
        {"terms": [{"parts": [{"column": 1}]}], "coefficients": [1.0]},
        {"terms": [{"parts": [{"knots": [3.0, 2.0, 1.0]}]}], "coefficients": [1.0]},
    ],
)
def test_a_file_with_impossible_terms_is_refused(fitted, change):
    content = json.loads(fitted.shared_file)
    del content["sha256"]
    content["parameters"]["terms"] |= change
    with pytest.raises(copac.InputError, match="is damaged"):
        ModelFile.loads(json.dumps(content | {"sha256": digest(written(content))}))


@pytest.mark.slow
def test_one_study_file_develops_on_rotterdam_and_validates_on_the_german_trial(case):
    analyses = copac.study(BREAST, case("breast").glob("*/*.csv"), in_process=True).analyses
    trial = pd.read_csv(case("breast") / "test" / "gbsg.csv")
    sizes = pd.cut(trial["size"], [0, 20, 50, 999], labels=["<=20", "20-50", ">50"]).astype(str)
    for name in ("cox", "auto"):
        report = analyses[f"{name}_external"].report
        ratios = analyses[name].shared.predict(trial.assign(size=sizes))
        expected = concordance_index(trial.rfstime, -ratios, trial.status)
        assert report["metrics"]["c_index"]["value"] == pytest.approx(expected, abs=0.003)
        assert expected > 0.65 and report["sites"]["gbsg"]["trained_on"] is False
