"""That exact results say when they differ by a small group, and count none that a job chose."""

import json
import re

import docx
import pytest

import copac
from copac.reports.near_analyses import near_analyses
from copac.reports.small_counts import rows_used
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
    left_out = len(FRAMES["north"].query("age > 80"))
    expected = (200 - left_out, left_out) if counted else (None, None)
    for result in (trained, fitted):
        north = result.report["sites"]["north"]
        assert (north["rows"], north["unlabelled_rows"]) == expected


def totals(report):
    """Every count that a reader could take the rows used from."""
    sites = [site["rows"] for site in report["sites"].values()]
    return [step["rows"] for step in report["cohort"]] + [None if None in sites else sum(sites)]


EXACT = {"privacy": "exact", "in_process": True}
ONE_UNLABELLED = {"derive": "z = if(age = 120, NULL, died = 1)", "columns": ["change"]}


@pytest.mark.parametrize(
    ("job", "options"),
    [
        ("regression", {"family": "linear", "formula": "change ~ crp"}),
        ("regression", {"family": "linear", "formula": "change ~ crp", "where": "age > 60"}),
        ("regression", {"family": "logistic", "label": "z", "where": "age > 60", **ONE_UNLABELLED}),
        ("train", {"label": "z", "model": "linear", "steps": 2, **ONE_UNLABELLED}),
        ("describe", {"columns": ["change"], "where": "age < 120"}),
    ],
)
def test_no_subtraction_gives_the_one_row_that_a_job_left_out(job, options, tmp_path):
    result = getattr(copac, job)(FRAMES, **options, **EXACT, out=tmp_path)
    used = rows_used(result.report)
    assert used + 1 in (400, sum(len(frame.query("age > 60")) for frame in FRAMES.values()))
    assert used + 1 not in totals(result.report)
    assert not re.search(rf">\s*{used + 1}\b", (tmp_path / "report.html").read_text())
    assert all(own["rows"] for own in result.site_reports.values())


def test_a_study_withholds_a_step_that_is_one_row_from_another_analysiss(tmp_path):
    def two_steps(name, first, second):
        return described(name, f'{first}", "{second}')

    text = ALL + two_steps("one", "age > 60", "half = 0")
    text += two_steps("other", "age > 60 AND age < 120", "half = 1 AND age > 70")
    text += two_steps("far", "age > 50", "half = 0")
    frames, out = changed(FRAMES, half=lambda t: t.index % 2), tmp_path / "out"
    result = copac.study(written(tmp_path, text), frames, in_process=True, out=out)
    for name, is_shown in ("one", False), ("other", False), ("far", True):
        saved = json.loads((out / name / "report.json").read_text())
        for report in (saved, result.analyses[name].report, result.report["analyses"][name]):
            assert [step["rows"] is not None for step in report["cohort"]] == [True, is_shown, True]
