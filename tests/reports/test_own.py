"""A site's own report: exact, about its own model, and kept from the center."""

import json
import logging
import re
from contextlib import closing

import pytest

import copac
from copac.common import pb
from copac.deploy import upkeep
from copac.player.runtime.state import State
from copac.reports.data import exit_status
from copac.reports.figures import figures_data
from copac.reports.numbers import percent
from copac.reports.terminal import print_report
from tests import harness
from tests.processes import until
from tests.reports.test_page import text_of, words
from tests.reports.test_statements import patients

JOB = {"model": "linear", "independent_rows": True}
UNSET = re.compile(r"\b(None|nan|null|0 rows (used|held))\b")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A default job whose players run in processes of their own, and its folder."""
    folder = tmp_path_factory.mktemp("job")
    for seed, name in enumerate(("north", "south")):
        patients(seed).to_csv(folder / f"{name}.csv", index=False)
    files = sorted(folder.glob("*.csv"))
    return copac.train(files, "state", sensitivity=0.8, out=folder / "out", **JOB), folder / "out"


def printed(result, capsys):
    print_report(result.report, result.site_reports)
    return " ".join(capsys.readouterr().out.split())


def test_a_sites_figures_are_those_of_its_own_model_file(job):
    result, out = job
    assert list(result.site_reports) == ["north", "south"]
    for name, own in result.site_reports.items():
        assert json.loads((out / "sites" / f"{name}.json").read_text()) == own
        assert (own["site"], own["job"], own["rows"]) == (name, result.report["job"], 4000)
        proof = json.loads(result.model_files[name])["certificate"]
        for key in ("error", "error_bound", "threshold"):
            assert own[key] == proof[key] is not None
        assert own["error_bound"] <= result.report["sites"][name]["error_bound"]
        assert own["rows_trained"] + own["rows_steered"] + own["rows_tested"] == 4000
        assert "bytes_up" not in own and not own["noised"]


def test_the_consortiums_report_has_none_of_them(job):
    report = job[0].report
    for site in report["sites"].values():
        for key in ("threshold", "events", "own_error", "chosen", "rows_trained", "at_threshold"):
            assert site[key] is None
        assert not any(site["metrics"].values())
    assert report["totals"]["rows_trained"] is None
    assert exit_status(report, job[0].site_reports.values()) == 0


def test_each_page_says_whose_it_is(job):
    _, out = job
    shared, own = (
        text_of((out / name).read_text()) for name in ("report.html", "sites/north.html")
    )
    assert "This report is about the shared model, and is safe to publish." in shared
    assert "This report is exact, and stays at north. It is about this site's own model" in own
    assert "safe to publish" not in own and "south" not in own
    assert 'href="north.json"' in (out / "sites" / "north.html").read_text()
    assert not UNSET.search(shared) and not UNSET.search(own)


def test_the_terminal_shows_both(job, capsys):
    result, _ = job
    text = printed(result, capsys)
    shared, _, own = text.partition("These figures are exact, and stay at the site:")
    assert percent(result.report["sites"]["north"]["error"]) in shared
    assert percent(result.site_reports["north"]["error"]) in own
    assert "sensitivity for state = ill is at least 80%" in own
    assert "Did working together help?" in own
    assert "missed the target" not in text and not UNSET.search(text)


def test_misses_are_counted_at_the_promised_threshold(job):
    result, out = job
    own = result.site_reports["north"]
    missed = 1 - own["at_threshold"]["sensitivity"]
    assert 0.1 < missed < 0.2
    at_half = {entry["label"]: entry["error"] for entry in own["class_errors"]}
    assert at_half["ill"] > 0.5
    section = text_of((out / "sites" / "north.html").read_text(), "classes")
    assert "A row with state = ill is missed if its risk is under the site's threshold" in section
    assert f"{own['events']} {percent(missed)} 20%" in section
    assert percent(at_half["ill"]) not in section


def test_a_threshold_that_a_site_cannot_set_fails_a_local_job(capsys):
    frames = {"a": patients(0, 400), "b": patients(1, 400)}
    result = copac.train(frames, "state", sensitivity=0.999, in_process=True, **JOB)
    assert exit_status(result.report, result.site_reports.values()) == 3
    assert "Every site missed the target of 99.9% sensitivity" in printed(result, capsys)


def test_an_exact_page_withholds_a_few_misses_that_the_sites_own_shows():
    frames = {"a": patients(0), "b": patients(1, 500)}
    options = {"privacy": "exact", "sensitivity": 0.8, "in_process": True}
    result = copac.train(frames, "state", **options, **JOB)
    assert result.report["sites"]["b"]["at_threshold"] is None
    assert result.site_reports["b"]["at_threshold"]["sensitivity"] > 0.8
    section = words(result.report, "classes")
    assert percent(1 - result.site_reports["a"]["at_threshold"]["sensitivity"]) in section
    assert "only in the site's own report" in section


def test_sites_that_learned_alone_are_not_said_to_have_failed_their_tests(capsys):
    frames = {"a": patients(0), "b": patients(1)}
    result = copac.train(frames, "state", strategy="local", epsilon=0.4, in_process=True, **JOB)
    shared, _, own = printed(result, capsys).partition("These figures are exact")
    assert "no figure of their error left the sites" in shared and "certified" not in shared
    assert "Every site is certified" in own


def test_a_loss_that_the_noise_outweighed_is_not_given_as_zero():
    figures = pb.Figures(noised=True, log_loss=pb.Estimate(value=0), auc=pb.Estimate(value=0.9))
    metrics = figures_data(figures, classes=True)["metrics"]
    assert metrics["log_loss"] is None and metrics["auc"]["value"] == 0.9


def test_a_counts_margin_is_said_to_grow_with_the_prediction(tmp_path):
    frame = patients(0, 1500).drop(columns="state")
    frame["visits"] = (2**frame.x).round()
    copac.train({"a": frame}, "visits", task="poisson", in_process=True, out=tmp_path, **JOB)
    page = (tmp_path / "sites" / "a.html").read_text()
    assert "Margin at the mean count" in text_of(page, "guarantees")
    assert "working together" not in page


def test_a_report_that_cannot_be_written_costs_no_job(tmp_path, caplog):
    (tmp_path / "reports").write_text("a file is in the way")
    with closing(State(tmp_path)) as state, caplog.at_level(logging.ERROR):
        state.render_report = lambda report, stem: {f"{stem}.json": "{}"}
        state.keep_report("0" * 12, pb.Report())
    assert "cannot write the site's own report" in caplog.text


@pytest.mark.slow
def test_a_deployed_player_writes_its_report_and_prunes_it(processes, tmp_path):
    harness.table(0).to_csv(tmp_path / "west.csv", index=False)
    processes.center()
    processes.player("west", tmp_path / "west.csv", "--label", "label")
    until(processes.connected)
    job = processes.submit(1, model="linear")
    processes.finish(job)
    state = processes.folder / "west"
    page = state / "reports" / f"{job}.html"
    assert "This report is exact, and stays at west." in text_of(page.read_text())
    assert json.loads(page.with_suffix(".json").read_text())["metrics"]["auc"]
    assert page.stat().st_mode & 0o077 == 0
    assert str(page) in processes.log("west")
    until(lambda: upkeep.prune(state, 0))
    assert not list(page.parent.iterdir())
