"""That exact results say when they differ by a small group, and count none that a job chose."""

import json

import docx
import pytest

import copac
from copac.reports.near_analyses import near_analyses
from tests.studies.small_study import written
from tests.studies.trial import changed, trial

FRAMES = changed(trial(north=200, south=200), crp=lambda t: t.crp.fillna(1))
FRAMES["north"].loc[0, ["age", "crp"]] = 120, None
ALL = 'privacy = "exact"\n[analyses.all]\nkind = "describe"\ncolumns = ["change"]\n'


def described(name, where):
    return f'[analyses.{name}]\nkind = "describe"\ncolumns = ["change"]\nwhere = ["{where}"]\n'


def pairs(found):
    return [pair["analyses"] for pair in found]


def test_a_study_names_the_analyses_that_must_not_be_published_together(cli, tmp_path):
    for site, frame in FRAMES.items():
        frame.to_csv(tmp_path / f"{site}.csv", index=False)
    fit = '[analyses.fit]\nkind = "regression"\nfamily = "linear"\nformula = "change ~ crp"\n'
    file, out = written(tmp_path, ALL + fit + described("old", "age > 60")), tmp_path / "out"
    ended = cli("study", file, *tmp_path.glob("*.csv"), "--in-process", "--out", out)
    word = " ".join(each.text for each in docx.Document(out / "tables.docx").paragraphs)
    for text in (" ".join(ended.stderr.split()), (out / "study.html").read_text(), word):
        assert text.count("Do not publish analyses") == 1
        assert "Do not publish analyses all and fit together" in text
    analyses = json.loads((out / "report.json").read_text())["analyses"]
    assert pairs(near_analyses(analyses)) == [["all", "fit"]]  # from counts, as at a center


def test_on_one_machine_the_rows_decide_and_not_their_counts(tmp_path):
    filters = {
        "low": "half = 0",
        "high": "half = 1",
        "low_but_one": "half = 0 AND age < 120",
    }
    frames = changed(FRAMES, half=lambda t: t.index % 2)
    text = ALL + "".join(described(name, where) for name, where in filters.items())
    report = copac.study(written(tmp_path, text), frames, in_process=True).report
    assert pairs(report["near_analyses"]) == [["low", "low_but_one"]]


@pytest.mark.parametrize(("aimed_at", "counted"), [("age = 120", False), ("age > 80", True)])
def test_the_few_rows_that_a_derived_label_leaves_out_are_not_counted(aimed_at, counted):
    options = {"derive": f"z = if({aimed_at}, NULL, died = 1)", "privacy": "exact"}
    options |= {"columns": ["change"], "in_process": True}
    trained = copac.train(FRAMES, "z", model="linear", steps=2, **options)
    fitted = copac.regression(FRAMES, "z", "logistic", **options)
    left_out = len(FRAMES["north"].query("age > 80")) if counted else 0
    for result in (trained, fitted):
        north = result.report["sites"]["north"]
        assert (north["rows"], north["unlabelled_rows"]) == (200 - left_out, left_out)
