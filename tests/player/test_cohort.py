"""One table gives the same rows, values and subjects in every kind of job, and in `predict`."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import copac
from copac.common import pb
from copac.common.settings.describe import DescribeSettings
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.regression import RegressionSettings
from copac.common.settings.train import TrainSettings
from copac.player.tables.new_rows import read_new_rows
from tests import harness

ROWS = 150
JOB = {"privacy": "exact", "in_process": True}
# Ways to write a number, each with the dictionary's entry that it needs.
NOTATIONS = [
    ("{:.3f}".format, ""),
    (lambda value: f"{value:.3f}".replace(".", ","), 'decimal = ","'),
    (lambda value: f"{round(1000 * value):,}".replace(",", "."), 'decimal = ","\nscale = 0.001'),
    ("{:.3f} mg/dL".format, ""),
    (lambda value: f"{value * 1000:.0f}", "scale = 0.001"),
]
WORDS = [("N", "T", "Y"), ("Partial", "Total", "none"), ("0042", "042", "42"), ("no", "yes")]


@st.composite
def written_tables(draw):
    """Draws a table's true values, its cells as a file has them, and its dictionary."""
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    words = draw(st.sampled_from(WORDS))
    dose = random.uniform(1, 9, ROWS).round(3)
    outcome = (dose + random.normal(10, 1, ROWS)).round(draw(st.sampled_from([0, 1, 3])))
    truth = pd.DataFrame({"kind": random.choice(words, ROWS), "dose": dose, "outcome": outcome})
    for name in ("dose", "outcome"):
        truth.loc[random.random(ROWS) < draw(st.sampled_from([0, 0.1])), name] = np.nan
    cells, dictionary = truth.astype(object), ""
    for name in ("dose", "outcome"):
        spell, entry = draw(st.sampled_from(NOTATIONS))
        empty = draw(st.sampled_from(["", "NA", "not done"]))
        cells[name] = [empty if np.isnan(value) else spell(value) for value in truth[name]]
        dictionary += f"[{name}]\n{entry}\n"
    cells["doctor_id"] = truth["doctor"] = random.integers(60, size=ROWS)
    return truth, cells, dictionary, draw(st.sampled_from([None, "doctor_id"]))


def saved(folder, cells, dictionary):
    cells.to_csv(Path(folder, "a.csv"), index=False)
    Path(folder, "a.toml").write_text(dictionary)
    return Path(folder, "a.csv"), Path(folder, "a.toml")


@given(written_tables(), st.sampled_from(["", "outcome", "kind"]))
def test_every_kind_of_job_gets_the_same_cohort(table, own_label):
    truth, cells, dictionary, group = table
    with tempfile.TemporaryDirectory() as folder:
        path, entries = saved(folder, cells, dictionary)
        source = harness.source(path, label=own_label, dictionary=entries, group=group)
    labelled = truth[truth.outcome.notna()]
    for cohort, rows in (
        (source.cohort(DescribeSettings()), truth),
        (source.cohort(TrainSettings(label="outcome", task="regress")), labelled),
        (source.cohort(EvaluateSettings(label="outcome"), "regress"), labelled),
        (source.cohort(RegressionSettings(label="outcome", family="linear")), labelled),
        (source.cohort(TrainSettings(label="kind")), truth),
    ):
        assert np.arange(ROWS)[cohort.places].tolist() == rows.index.tolist()
        for name in ("dose", "outcome"):
            values = cohort.values(pb.Column(name=name, kind=pb.KIND_NUMBER))
            np.testing.assert_allclose(values, rows[name], rtol=1e-12)
        kinds = cohort.columns["kind"]
        assert [kinds.words[code] for code in kinds.codes] == rows.kind.tolist()
        if group:
            assert np.array_equal(pd.factorize(cohort.subjects)[0], pd.factorize(rows.doctor)[0])
        else:
            assert cohort.subjects is None


@settings(max_examples=12)
@given(written_tables())
def test_every_command_reports_the_same_rows_and_values(table):
    truth, cells, dictionary, _ = table
    labelled, complete = truth[truth.outcome.notna()], truth.dropna()
    with tempfile.TemporaryDirectory() as folder:
        path, entries = saved(folder, cells, dictionary)
        job = {"dictionary": entries, **JOB}
        described = copac.describe([path], **job).report["baseline"]["overall"]
        fit = copac.regression([path], "outcome", "linear", columns="dose", **job).report
        trained = copac.train([path], "outcome", task="regress", model="linear", **job)
        model = trained.models["a"]
        evaluated = copac.evaluate(model, [path], "outcome", **job).report
        x, predicted = read_new_rows(path, model.file), model.predict(path)

    assert described["rows"]["value"] == ROWS
    for name in ("dose", "outcome"):
        assert described["columns"][name]["mean"]["value"] == pytest.approx(truth[name].mean())
    pooled = sm.OLS(complete.outcome, sm.add_constant(complete.dose)).fit()
    assert (fit["rows_used"], fit["rows_left_out"]) == (len(complete), ROWS - len(complete))
    assert [line["estimate"] for line in fit["coefficients"]] == pytest.approx([*pooled.params])
    for report in (fit, trained.report, evaluated):
        site = report["sites"]["a"]
        assert (site["rows"], site["unlabelled_rows"]) == (len(labelled), ROWS - len(labelled))
    dose, kind = model.file.schema.columns
    np.testing.assert_allclose(x[:, 0], truth[dose.name], rtol=1e-6)
    assert [kind.categories[int(place)] for place in x[:, 1]] == truth.kind.tolist()
    rmse = np.sqrt(np.mean((predicted[labelled.index] - labelled.outcome) ** 2))
    assert evaluated["sites"]["a"]["rmse"] == pytest.approx(rmse, rel=1e-5)


def test_one_player_serves_jobs_with_different_labels():
    frame = harness.table(0)
    frame.loc[:29, "label"] = None
    player = harness.player("a", frame)
    jobs = [{}, {"label": "colour"}, {"label": "a", "task": "regress"}]
    reports = [harness.run([player], model="linear", privacy="exact", **job) for job in jobs]
    assert [report["label"] for report in reports] == ["label", "colour", "a"]
    assert [report["sites"]["a"]["rows"] for report in reports] == [270, 300, 300]
    assert "label" in reports[1]["columns"]
    described = harness.run([player], kind="describe", privacy="exact")
    assert described["baseline"]["overall"]["rows"]["value"] == 300


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "stays at the site"), ({"exclude": "mrn"}, "not one of the table's columns")],
)
def test_a_job_cannot_take_a_withheld_column_for_its_label(options, message):
    player = harness.player("a", harness.table(0).assign(mrn=range(300)), **options)
    with pytest.raises(copac.InputError, match=message):
        harness.run([player], label="mrn", task="regress")


def test_a_fault_in_a_jobs_label_quotes_no_cell_to_the_center(caplog):
    player = harness.player("a", harness.table(0).assign(ward=["north", "north.", "south"] * 100))
    with pytest.raises(copac.InputError, match="may spell one class in two ways") as refusal:
        harness.run([player], label="ward")
    assert "north" not in str(refusal.value)
    assert "'north.'" in caplog.text


def test_a_released_row_counts_once_whatever_the_label():
    frame = harness.table(0)
    frame.loc[:99, "label"] = None
    player = harness.player("a", frame, share_rows=None)
    for label in ("label", "colour"):
        harness.run([player], label=label, learner="pooled", model="stump", holdout=0)
    released = [place for (place,) in player.state.db.execute("SELECT place FROM released")]
    assert len(released) == len(set(released)) == player.state.totals.rows
    first = player.state.db.execute("SELECT min(place) FROM released WHERE job = 1").fetchone()
    assert first[0] >= 100
