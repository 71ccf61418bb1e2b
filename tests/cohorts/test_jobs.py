"""Each kind of job on a cohort gives what it gives on files that were prepared by hand."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

import copac
from copac.center.jobs.cohort import Estimate, rows_left, shown_steps
from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.expressions.derivations import parse_derivations
from copac.common.expressions.ordering import merged
from copac.common.settings.describe import DescribeSettings
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.player.runtime.table_file import TableFile
from copac.player.tables.trained import TrainedRows
from copac.reports.page.render import render
from tests import harness

CODES = ["250.01", "250.13", "428", "410", "V57", "486"]
DERIVE = {
    "early": "readmitted = '<30'",
    "icd": "TRY_CAST(diag AS DOUBLE)",
    "dx": "CASE WHEN diag LIKE '250%' THEN 'diabetes' WHEN icd < 460 THEN 'heart' ELSE 'other' END",
    "age": "age / 10",
}
COHORT = {
    "derive": DERIVE,
    "where": ["age >= 1.8", "ward <> 'hospice'"],
    "first": "encounter_id",
    "drop": ["icd", "diag", "ward"],
}
HERE = {"group": "patient", "in_process": True}
EXACT = {**HERE, "privacy": "exact"}


def admissions(seed, rows=700):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "encounter_id": random.permutation(rows) * 7 + 5,
            "patient": [f"p{seed}-{n}" for n in random.integers(rows, size=rows)],
            "age": random.integers(5, 95, rows),
            "glucose": random.normal(6, 1, rows).round(3),
            "diag": random.choice(CODES, rows),
            "ward": random.choice(["medical", "surgical", "hospice"], rows, p=[0.5, 0.4, 0.1]),
        }
    )
    risk = frame.age / 30 + frame.diag.str.startswith("250") + random.logistic(size=rows)
    return frame.assign(readmitted=np.select([risk > 2.5, risk > 1], ["<30", ">30"], "NO"))


def by_hand(frame):
    """Returns the rows after each step; the last has the derived columns in place of the others."""
    adults = frame[frame.age >= 18]
    staying = adults[adults.ward != "hospice"]
    first = staying.sort_values("encounter_id").drop_duplicates("patient").sort_index()
    dx = np.select([first.diag.str[:3] == "250", first.diag.isin(["428", "410"])], [0, 1], 2)
    prepared = first.assign(
        early=np.where(first.readmitted == "<30", "true", "false"),
        dx=np.array(["diabetes", "heart", "other"])[dx],
        age=first.age / 10,
    )
    return frame, adults, staying, prepared.drop(columns=["diag", "ward"])


RAW = {name: admissions(seed) for seed, name in enumerate(["north", "south"])}
PREPARED = {name: by_hand(frame)[-1] for name, frame in RAW.items()}
LEFT = np.sum([[len(step) for step in by_hand(frame)] for frame in RAW.values()], axis=0).tolist()
STEPS = ["all rows", *COHORT["where"], "each subject's first row by encounter_id"]


def without(tables, column):
    return {name: frame.drop(columns=column) for name, frame in tables.items()}


@pytest.fixture(scope="module")
def trained():
    return copac.train(RAW, "early", model="linear", **COHORT, **EXACT)


def test_a_description_is_that_of_the_prepared_files():
    found = copac.describe(RAW, by="early", **COHORT, **EXACT).report
    assert found["baseline"] == copac.describe(PREPARED, by="early", **EXACT).report["baseline"]
    assert found["cohort"] == [{"step": s, "rows": n} for s, n in zip(STEPS, LEFT, strict=True)]
    page = render(found)
    assert "ward &lt;&gt; &#39;hospice&#39;" in page and f"{LEFT[2]:,}" in page


def test_a_regression_is_that_of_the_prepared_files():
    found = copac.regression(RAW, "early", "logistic", **COHORT, **EXACT).report
    expected = copac.regression(without(PREPARED, "readmitted"), "early", "logistic", **EXACT)
    assert found["coefficients"] == expected.report["coefficients"]
    assert found["rows_used"] == found["cohort"][-1]["rows"] == LEFT[-1]


def test_a_model_is_that_of_the_prepared_files_and_takes_the_raw_table(trained):
    prepared = without(PREPARED, "readmitted")
    expected = copac.train(prepared, "early", model="linear", **EXACT).models["north"]
    model, rows = trained.models["north"], PREPARED["south"]
    raw = RAW["south"].loc[rows.index].drop(columns="readmitted")
    # The two jobs number their subjects differently, and so do not split them quite alike.
    np.testing.assert_allclose(model.predict_proba(raw), expected.predict_proba(rows), atol=0.02)
    assert sorted(model.feature_names_in_) == ["age", "diag", "glucose"]
    assert "ward <> 'hospice'" in " ".join(model.certificate["assumptions"])


def test_one_new_row_is_read_in_the_kinds_of_training(trained, tmp_path):
    model = trained.models["north"]
    (tmp_path / "one.csv").write_text("age,glucose,diag\n70,6.5,428\n")
    many = pd.DataFrame({"age": 70, "glucose": 6.5, "diag": ["428", "V57"]})
    assert model.predict_proba(tmp_path / "one.csv")[0, 1] == model.predict_proba(many)[0, 1]
    with pytest.raises(InputError, match="lacks columns that the model needs: 'diag'"):
        model.predict(PREPARED["north"])


def test_an_evaluation_derives_the_models_columns_once(trained):
    model, east = trained.models["north"], admissions(5)
    filters = {key: COHORT[key] for key in ("where", "first")}
    alone, repeated = (
        copac.evaluate(model, {"east": east}, "early", by="dx", **options, **EXACT).report
        for options in (filters, COHORT)
    )
    rows = by_hand(east)[-1]
    wrong = model.predict(east.loc[rows.index]) != (rows.early == "true")
    assert alone["sites"]["east"]["error"] == pytest.approx(wrong.mean())
    assert alone["metrics"] == repeated["metrics"]
    assert alone["sites"]["east"]["trained_on"] is False


def test_subjects_who_trained_a_model_never_certify_it(trained):
    model, north = trained.models["north"], RAW["north"]
    again = copac.evaluate(model, {"north": north}, "early", **EXACT).report["sites"]["north"]
    assert again["trained_on"] and again["error_bound"] is None

    # No row in a hospice trained it, but other rows of the same patients did.
    source = harness.source(north, label="", group="patient")
    cohort = source.cohort(DescribeSettings(derive=DERIVE, where="ward = 'hospice'"))
    overlap = TrainedRows(None, b"").overlap("north", model.file, cohort)
    known = north.patient[cohort.places].isin(PREPARED["north"].patient)
    assert overlap.equal.tolist() == known.tolist() and 0 < known.mean() < 1


@pytest.mark.parametrize(
    ("model", "job", "expected"),
    [
        (["a=a/10", "b=a"], ["a=a/10", "b=a"], ["a=a/10", "b=a"]),
        (["a=x", "b=a"], ["b=a+1"], ["a=x", "b=a+1"]),
        (["a=x", "b=a"], ["a=y"], ["a=y", "b=a"]),
        (["a=x"], ["x=pounds", "c=a"], ["x=pounds", "a=x", "c=a"]),
        (["a=b", "b=b*2"], ["b=b*2"], ["a=b", "b=b*2"]),
        (["a=1", "a=a+1"], ["a=1", "a=a+1"], ["a=1", "a=a+1"]),
    ],
)
def test_a_jobs_derivations_join_its_models(model, job, expected):
    found = merged(parse_derivations(model), parse_derivations(job))
    assert [derivation.written for derivation in found] == expected


@pytest.mark.slow
def test_onnx_takes_the_derived_columns_and_says_so(trained, tmp_path, caplog):
    import onnxruntime

    from copac.export.onnx_file import write_onnx

    model, rows = trained.models["north"], PREPARED["south"]
    write_onnx(model, tmp_path / "model.onnx")
    assert "must work out the inputs 'age (derived)', 'dx'" in caplog.text
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    inputs = {
        "age (derived)": rows[["age"]].to_numpy("float32"),
        "dx": rows[["dx"]].to_numpy(object),
        "glucose": rows[["glucose"]].to_numpy("float32"),
    }
    expected = model.predict_proba(RAW["south"].loc[rows.index])
    np.testing.assert_allclose(session.run(None, inputs)[0], expected, atol=1e-6)
    assert "age = age / 10" in json.loads(session.get_modelmeta().custom_metadata_map["derive"])


def test_the_columns_behind_a_derived_label_are_left_out_unless_named():
    source = harness.source(RAW["north"], label="", group="patient")
    job = {"label": "early", "derive": ["early = readmitted = '<30'", "never = readmitted = 'NO'"]}
    cohort = source.cohort(TrainSettings(**job))
    assert sorted(cohort.features) == ["age", "diag", "glucose", "ward"]
    assert "left out 'readmitted', 'never'" in " ".join(map(str, cohort.notes))
    named = source.cohort(TrainSettings(columns=["age", "never"], **job))
    assert list(named.features) == ["age", "never"]
    assert "'never' may give the outcome away" in " ".join(map(str, named.notes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": "glucoze"}, "--drop names 'glucoze'.*the nearest is 'glucose'"),
        ({"columns": "glucoze"}, "--columns names 'glucoze'.*the nearest is 'glucose'"),
        ({"columns": "encounter_id"}, "stays at the site"),
        ({"derive": "n = encounter_id + 0"}, "position 1: 'encounter_id' stays at the site"),
        ({"derive": "age >= 18"}, "takes NAME=EXPR"),
        ({"first": "patient"}, "names the subjects"),
        ({"first": "age", "group": None}, "needs the site's --group"),
        ({"first": "encounter_id", "exclude": "encounter_id"}, "not one of the table's columns"),
        ({"by": "ward", "drop": "ward"}, "--by and --drop both name 'ward'"),
        ({"derive": "x = CAST(glucose AS TEXT)"}, "categories of 'x' must follow from"),
    ],
)
def test_a_mistake_stops_the_job_before_anything_is_spent(options, message):
    site = {"label": "", "group": "patient"}
    site |= {key: options.pop(key) for key in ("group", "exclude") if key in options}
    group = [harness.player(name, frame, **site) for name, frame in RAW.items()]
    with pytest.raises(CopacError, match=message):
        harness.run(group, kind="describe", **options)
    assert [member.state.totals.spent for member in group] == [0, 0]


def test_a_literal_that_misses_a_common_category_by_its_case_gets_a_note():
    frame = RAW["north"].copy()
    frame.loc[0, "ward"] = "burns"
    source = harness.source(frame, label="", group="patient")

    def notes(where):
        return " ".join(source.offer(DescribeSettings(privacy="standard", where=where), 0).notes)

    assert "'Hospice', which is not equal to this table's 'hospice'" in notes("ward <> 'Hospice'")
    assert "not equal" not in notes("ward IN ('Hospice', 'hospice')") + notes("ward = 'Burns'")


def test_a_column_that_one_site_has_can_be_dropped():
    tables = {**RAW, "north": RAW["north"].assign(extra=RAW["north"].age % 7)}
    assert "extra" not in copac.describe(tables, drop="extra", **EXACT).report["columns"]


@pytest.mark.parametrize("ids", [[10, 9, 100, None, None, 3], ["10", "9", "100", "", "", "3"]])
def test_first_orders_ids_as_numbers_and_empty_cells_last(ids):
    frame = pd.DataFrame({"patient": [*"aaabbb"], "record_id": ids, "x": [0, 0, 0, 1, 1, 1]})
    frame.loc[6], frame.loc[7] = ["c", None, 1], ["c", None, 0]
    source = harness.source(frame, label="", group="patient")
    assert source.cohort(DescribeSettings(first="record_id")).places.tolist() == [1, 5, 6]


def test_a_player_needs_its_own_label_only_for_a_job_that_names_none(tmp_path, caplog):
    RAW["north"].to_csv(tmp_path / "north.csv", index=False)
    with caplog.at_level(logging.WARNING):
        source = TableFile("north", tmp_path / "north.csv", SiteOptions(label="early")).source
    assert "each job must name its label" in caplog.text
    for job in ({"label": "readmitted"}, {"derive": {"early": DERIVE["early"]}}):
        offer = source.offer(TrainSettings(privacy="standard", **job), 10)
        assert offer.label.column.kind == pb.KIND_TEXT
    with pytest.raises(InputError, match="--label names 'early'"):
        source.offer(TrainSettings(privacy="standard"), 10)


@pytest.mark.parametrize(
    ("counts", "shown"),
    [
        ([100, 80, 80, 50], [True, True, True, True]),
        ([100, 98, 50], [True, False, True]),
        ([100, 60, 58], [True, False, True]),
        ([100, 97, 94, 50], [True, False, True, True]),
        ([100, 99], [True, False]),
    ],
)
def test_no_two_exact_counts_differ_by_a_small_group(counts, shown):
    assert shown_steps(np.array(counts, float), 5) == shown


def test_a_site_with_few_rows_or_none_in_the_cohort_is_not_described():
    tables = {**RAW, "east": admissions(2), "west": admissions(3)}
    tables["east"]["glucose"] = np.where(tables["east"].index < 2, 6, 4)
    tables["west"]["glucose"] = tables["west"].glucose.clip(upper=4.5)
    report = copac.describe(tables, where="glucose > 5", **EXACT).report
    rows = {name: site["rows"]["value"] for name, site in report["baseline"]["sites"].items()}
    assert rows["east"] is None and rows["west"] == 0
    assert None in (rows["north"], rows["south"])  # or else the total would give east's away
    with pytest.raises(InputError, match="leave fewer than 5 rows"):
        copac.describe({"east": tables["east"]}, where="glucose > 5", **EXACT)


def test_under_noise_the_counts_are_within_their_margins():
    report = copac.describe(RAW, by="early", **COHORT, **HERE).report
    (whole, *steps) = report["cohort"]
    assert whole == {"step": "all rows", "rows": LEFT[0]}
    assert [step["rows"] for step in steps] != LEFT[1:]
    for step, rows in zip(steps, LEFT[1:], strict=True):
        assert abs(step["rows"] - rows) <= 2 * step["margin"] < rows / 2
    described = report["baseline"]["overall"]["rows"]
    assert abs(described["value"] - LEFT[-1]) <= 2 * described["margin"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        {},
        {"privacy": "strict", "privacy_epsilon": 8},
        {"strategy": "local"},
        {"strategy": "centralized"},
        {"strategy": "all-for-all", "privacy": "exact"},
        {"strategy": "all-for-one", "privacy": "exact"},
        {"learner": "pooled", "share_rows": "all"},
    ],
    ids=str,
)
def test_every_strategy_trains_on_a_cohort(method):
    result = copac.train(RAW, "early", model="linear", **COHORT, **HERE, **method)
    assert result.report["columns"] == ["age", "dx", "glucose"]
    for name, model in result.models.items():
        assert result.site_reports[name]["rows"] == len(PREPARED[name])
        risks = model.predict_proba(RAW[name])[:, 1]
        assert np.corrcoef(risks, RAW[name].age)[0, 1] > 0.5


@pytest.mark.slow
def test_the_command_line_prints_the_cohort_and_predicts_on_raw_files(cli, tmp_path):
    for name, frame in RAW.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    options = [part for name, sql in DERIVE.items() for part in ("--derive", f"{name}={sql}")]
    options += ["--where", "age >= 1.8", "--group", "patient", "--label", "early", "--out", "out"]
    done = cli("train", "north.csv", "south.csv", "--model", "linear", *options, cwd=tmp_path)
    assert done.returncode == 0 and "age >= 1.8" in done.stdout and "±" in done.stdout
    predicted = cli("predict", "out/models/north.json", "south.csv", cwd=tmp_path)
    assert len(predicted.stdout.splitlines()) == 1 + len(RAW["south"])


@pytest.mark.parametrize("counts", [[300, 0, 40, 660], [0, 0, 999, 1]])
def test_a_margin_covers_its_count_nineteen_times_in_twenty(counts):
    random = np.random.default_rng(0)
    estimates = [Estimate.of(counts + random.normal(0, 7, 4), 1000, 7, cap=1) for _ in range(2000)]
    truth = rows_left(np.array(counts))
    covered = np.mean([abs(e.rows - truth)[1:] <= e.margins[1:] for e in estimates], axis=0)
    assert (abs(covered - 0.95) < 0.02).all()
