"""`copac.study` on one machine: its results, its files, and how it goes on."""

import json
import shutil

import docx
import numpy as np
import pandas as pd
import pytest

import copac
from copac.common.errors import InputError
from copac.reports.standardised import largest_difference
from copac.reports.word import word_file
from copac.studies import local
from tests import harness
from tests.studies.small_study import (
    MISTAKES,
    NAMES,
    SITES,
    TEXT,
    TOO_FEW_BYTES,
    before_the_model,
    written,
)

TABLES = {site: harness.table(seed) for seed, site in enumerate(SITES)}
EXACT = {"privacy": "exact", "in_process": True}


def run(folder, text=TEXT, tables=TABLES):
    return copac.study(written(folder, text), tables, out=folder / "out", in_process=True)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    return run(folder), folder / "out"


@pytest.fixture
def started(monkeypatch):
    """The names of the analyses that are run."""
    names = []
    run_analysis = local._run

    def noting(analysis, *arguments):
        names.append(analysis.name)
        return run_analysis(analysis, *arguments)

    monkeypatch.setattr(local, "_run", noting)
    return names


def test_each_analysis_gives_what_its_own_job_would(first_run):
    study, out = first_run
    assert list(study.analyses) == NAMES and study.report["state"] == "done"
    odds = copac.regression(TABLES, "label", "logistic", **EXACT).report
    assert study.analyses["odds"].report["coefficients"] == odds["coefficients"]
    trainers = {site: TABLES[site] for site in ("north", "south")}
    model = copac.train(trainers, "label", model="linear", steps=3, **EXACT)
    assert (out / "model" / "shared.json").read_text() == model.shared_file
    assert (out / "model" / "models" / "north.json").read_text() == model.model_files["north"]
    external = json.loads((out / "external" / "report.json").read_text())
    tested = copac.evaluate(model.shared, {"east": TABLES["east"]}, "label", **EXACT).report
    assert list(external["sites"]) == ["east"] and external["metrics"] == tested["metrics"]


def test_standardised_differences_are_those_of_the_pooled_rows(first_run):
    smd = first_run[0].analyses["table1"].report["baseline"]["smd"]
    no, yes = (rows for _, rows in pd.concat(TABLES.values()).groupby("label"))
    assert smd.keys() == {"a", "b", "c", "colour"}
    pooled_sd = np.sqrt((no.a.var() + yes.a.var()) / 2)
    assert smd["a"] == pytest.approx(abs(no.a.mean() - yes.a.mean()) / pooled_sd, rel=1e-3)
    dummies = [pd.get_dummies(rows.colour, drop_first=True, dtype=float) for rows in (no, yes)]
    gap = dummies[0].mean() - dummies[1].mean()
    covariance = (dummies[0].cov(ddof=0) + dummies[1].cov(ddof=0)) / 2
    assert smd["colour"] == pytest.approx(np.sqrt(gap @ np.linalg.solve(covariance, gap)))


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([(30, 70), (50, 50)], 0.2 / np.sqrt((0.21 + 0.25) / 2)),
        ([(30, 70), (40, 60), (50, 50)], 0.2 / np.sqrt((0.21 + 0.25) / 2)),
        ([(30, 68, 2), (50, None, None)], 0.2 / np.sqrt((0.21 + 0.25) / 2)),
        ([(100, 0), (100, 0)], 0),
        ([(100, 0), (0, 100)], None),
        ([(30, 70), (None, None)], None),
    ],
)
def test_the_difference_of_categories_uses_only_what_was_published(counts, expected):
    def group(own):
        categories = {i: None if n is None else {"value": n} for i, n in enumerate(own)}
        figures = {"type": "text", "categories": categories, "empty": {"value": 0}}
        return {"rows": {"value": 100}, "columns": {"x": figures}}

    assert largest_difference([*map(group, counts)], "x") == pytest.approx(expected)


def test_the_page_and_the_word_file_have_the_tables(first_run):
    study, out = first_run
    document = docx.Document(out / "tables.docx")
    captions = [p.text for p in document.paragraphs if p.style.name == "Caption"]
    page = (out / "study.html").read_text(encoding="utf-8")
    titles = [
        "Patient flow",
        "Baseline characteristics",
        "Logistic regression",
        "Joint",
        "Performance",
    ]
    for title, caption in zip(titles, captions, strict=True):
        assert title in caption and title in page
    assert document.paragraphs[0].text == "Colours & <outcomes>"
    assert "Colours &amp; &lt;outcomes&gt;" in page and 'href="odds/report.html"' in page

    flow, baseline, odds, _, performance = (
        [[cell.text for cell in row.cells] for row in table.rows] for table in document.tables
    )
    reports = study.report["analyses"]
    assert flow[0][1:] == NAMES and flow[2][1:] == ["900", "900", "600", "300"]
    assert baseline[0][-1] == "SMD"
    assert baseline[3][-1] == f"{reports['table1']['baseline']['smd']['a']:.3f}"
    ratio = reports["odds"]["coefficients"][1]["ratio"]
    assert odds[2][0] == "a" and float(odds[2][1]) == pytest.approx(ratio, rel=0.02)
    (auc,) = (row for row in performance if row[0] == "AUC")
    assert auc[2].startswith(f"{reports['external']['metrics']['auc']['value']:.3f} (")


def test_a_control_character_does_not_break_the_word_file(first_run):
    report = json.loads(json.dumps(first_run[0].report).replace("green", "gr\\u0000een"))
    assert word_file(report).startswith(b"PK")


def test_a_whole_study_is_not_run_again_unless_something_changes(first_run, tmp_path, started):
    study, out = first_run
    shutil.copytree(out, tmp_path / "out")
    again = run(tmp_path)
    assert started == [] and again.report == study.report
    assert again.analyses["model"].model_files == study.analyses["model"].model_files
    run(tmp_path, tables=TABLES | {"east": harness.table(7)})
    assert started == NAMES


def test_it_goes_on_after_a_crash_and_repeats_nothing(first_run, tmp_path, started, monkeypatch):
    run_job = local.run_job

    def crashing(sites, settings, *arguments):
        if settings.kind == "evaluate":
            raise KeyboardInterrupt
        return run_job(sites, settings, *arguments)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(local, "run_job", crashing)
        run(tmp_path)
    resumed = run(tmp_path).report["analyses"]
    assert started == [*NAMES, "external"]
    assert resumed["external"]["metrics"] == first_run[0].report["analyses"]["external"]["metrics"]


def test_a_failure_loses_no_other_analysis_and_can_be_mended(tmp_path, started):
    text = before_the_model(TOO_FEW_BYTES)
    study = run(tmp_path, text)
    assert list(study.analyses) == NAMES and study.report["state"] == "failed"
    assert "--max-bytes 900" in study.report["analyses"]["broken"]["reason"]
    assert "which failed" in (tmp_path / "out" / "study.html").read_text(encoding="utf-8")
    started.clear()
    assert run(tmp_path, text.replace("max_bytes = 900", "")).report["state"] == "done"
    assert started == ["broken"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    MISTAKES,
)
def test_a_mistake_in_a_later_analysis_stops_the_first(tmp_path, started, old, new, words):
    with pytest.raises(InputError, match=words):
        run(tmp_path, TEXT.replace(old, new))
    assert started == [] and not (tmp_path / "out").exists()


def test_a_damaged_record_is_named(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "progress.json").write_text("[]")
    with pytest.raises(InputError, match="is not the record of a study"):
        run(tmp_path)
