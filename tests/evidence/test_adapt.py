"""`copac adapt`: a site that took no part gets a model and a certificate of its own."""

import json

import pytest

import copac
from benchmarks.evidence import JOB, patients

RARE, COMMON = -3.2, -1.6  # intercepts: about 8% and 24% of the rows have the event


def table(seed, rows, intercept=COMMON):
    return patients((25, seed), rows, intercept).drop(columns="amount")


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    folder = tmp_path_factory.mktemp("consortium")
    tables = {"north": table(0, 2000, RARE), "south": table(1, 2000, RARE)}
    copac.train(tables, "event", model="linear", out=folder, **JOB)
    return folder / "shared.json", tables


def observed_expected(model, rows):
    return rows.event.sum() / model.predict_proba(rows)[:, 1].sum()


def test_a_site_with_three_times_the_rate_gets_right_risks(consortium, cli, tmp_path):
    shared, _ = consortium
    table(2, 500).to_csv(tmp_path / "west.csv", index=False)
    options = ("--label", "event", "--sensitivity", "0.7", "--out", tmp_path / "out")
    done = cli("adapt", shared, tmp_path / "west.csv", *options)
    assert done.returncode == 0 and "as given" in done.stdout, done.stderr

    model, fresh = copac.load(tmp_path / "out" / "model.json"), table(3, 20_000)
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert observed_expected(copac.load(shared), fresh) > 2.5
    assert 0.8 < observed_expected(model, fresh) < 1.25
    assert report["before"]["metrics"]["observed_expected"]["value"] > 2
    assert (report["site"], report["held_out_rows"]) == ("west", 100)
    assert (model.predict(fresh) != fresh.event).mean() < report["error_bound"] < 0.35
    assert model.file.certificate["error_bound"] == report["error_bound"]
    assert model.flag(fresh)[fresh.event == 1].mean() > 0.7
    assert "What did adapting change?" in (tmp_path / "out" / "report.html").read_text()


def test_a_site_like_the_others_keeps_the_model(consortium):
    shared, _ = consortium
    adapted, fresh = copac.adapt(shared, table(4, 500, RARE), "event"), table(3, 100)
    assert adapted.report["chosen"] == "shared"
    assert (adapted.model.predict_proba(fresh) == copac.load(shared).predict_proba(fresh)).all()


def test_the_note_on_rows_that_equal_trained_ones_counts_them(consortium):
    shared, tables = consortium
    rows = table(5, 500)
    rows.iloc[:1] = tables["north"].iloc[:1]
    notes = copac.adapt(shared, rows, "event").report["notes"]
    assert [note for note in notes if "1 row repeat" in note and "fewer" not in note], notes


def test_rows_that_trained_the_model_get_no_certificate(consortium, monkeypatch, tmp_path):
    shared, tables = consortium
    with pytest.raises(copac.InputError, match="rows of this table trained the model"):
        copac.adapt(shared, tables["north"], "event")

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))  # another machine, with no record
    table(5, 500).to_csv(tmp_path / "north.csv", index=False)
    with pytest.raises(copac.InputError, match=r"named 'north'.*--unseen"):
        copac.adapt(shared, tmp_path / "north.csv", "event")
    assert copac.adapt(shared, tmp_path / "north.csv", "event", unseen=True).report["error_bound"]


def test_its_rows_trained_the_adapted_model_and_not_the_given_one(consortium):
    shared, _ = consortium
    rows = table(6, 500)
    adapted = copac.adapt(shared, rows, "event")

    def trained_on(model):
        report = copac.evaluate(model, {"other": rows}, "event", privacy="exact", **JOB).report
        return report["sites"]["other"]["trained_on"]

    assert (trained_on(adapted.model), trained_on(shared)) == (True, False)
    assert copac.adapt(shared, rows, "event").model_file == adapted.model_file


def test_a_quantity_and_its_derived_columns_are_adapted():
    def rows(seed, shift):
        frame = patients((26, seed), 1500).drop(columns="event")
        return frame.assign(amount=frame.amount + shift)

    options = {"task": "regress", "model": "linear", "derive": ["x = 2 * x + 1"], **JOB}
    shared = copac.train({"a": rows(0, 0)}, "amount", privacy="exact", **options).shared
    model, fresh = copac.adapt(shared, rows(1, 3), "amount").model, rows(2, 3)
    assert abs((model.predict(fresh) - fresh.amount).mean()) < 0.15
    assert fresh.amount.between(*model.predict_interval(fresh).T).mean() > 0.88


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.drop(columns="x"), {}, "lacks columns that the model needs: 'x'"),
        (lambda rows: rows.assign(x=1000 * (rows.x + 50)), {}, "'x'.*units"),
        (lambda rows: rows.assign(event=rows.event + 5), {}, "class"),
        (lambda rows: rows, {"where": ["x > 100"]}, "none of its rows"),
        (lambda rows: rows, {"privacy": "strict"}, "there is no option 'privacy'"),
    ],
)
def test_a_table_that_does_not_suit_the_model_is_refused(consortium, change, options, message):
    with pytest.raises(copac.InputError, match=message):
        copac.adapt(consortium[0], change(table(7, 300)), "event", **options)
