"""Evaluating a model file, where rows that trained it never yield a bound."""

import asyncio
import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta

import copac
from benchmarks.evidence import JOB, patients, reference, tables
from copac.center.runtime.store import Store
from copac.common.errors import InputError
from copac.common.storage.private import private_folder
from copac.player.privacy.policy import Policy
from copac.player.runtime.state import State
from tests import harness
from tests.reports.test_page import words

EXACT = JOB | {"privacy": "exact"}
STORED = Path(__file__).parents[1] / "stored"


def new(rows, seed=0):
    return patients((50, seed), rows).drop(columns="amount")


def evaluated(model, frame, name="elsewhere", **options):
    return copac.evaluate(model, {name: frame}, "event", **JOB | options).report["sites"][name]


def test_fresh_rows_get_the_exact_bound_under_any_name(trained):
    model, frame = trained[1].models["a"], new(400)
    site, wrong = (
        evaluated(model, frame, "a", privacy="exact"),
        (model.predict(frame) != frame.event).sum(),
    )
    assert (site["trained_on"], site["error"]) == (False, wrong / 400)
    assert site["error_bound"] == pytest.approx(beta.isf(0.05, wrong + 1, 400 - wrong))


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame.sample(frac=1, random_state=0).iloc[:, ::-1].rename(columns=str.upper),
        lambda frame: pd.concat([frame, new(4000)]),
        lambda frame: pd.concat([frame.round(2), new(1000)]),
        lambda frame: frame[:12].assign(event=[0, 1] * 6, more=range(0, 24, 2)),
    ],
    ids=["same", "shuffled", "grown", "rounded", "few and relabelled"],
)
@pytest.mark.parametrize("file", ["shared.json", "models/a.json"])
def test_rows_that_trained_it_yield_no_bound(trained, change, file):
    frames, _, out = trained
    result = copac.evaluate(out / file, {"x": change(frames["b"])}, "event", unseen=True, **JOB)
    own, site = result.site_reports["x"], result.report["sites"]["x"]
    assert own["trained_on"] and own["error_bound"] is None
    assert own["metrics"]["log_loss"]["value"] and own["metrics"]["log_loss"]["low"] is None
    # Twelve rows may not show through the noise, but they get no bound either way.
    assert site["error_bound"] is None and (site["trained_on"] or own["rows"] == 12)


def test_an_evaluation_on_trained_rows_is_no_success(trained):
    frames = {"old": trained[0]["a"], "new": new(300)}
    result = copac.evaluate(trained[1].shared, frames, "event", **JOB)
    report = result.report
    assert report["skill"] == "in doubt" and report["metrics"]["auc"]["low"] is None
    assert (
        report["sites"]["new"]["error_bound"]
        and result.site_reports["new"]["metrics"]["auc"]["low"]
    )
    assert "Rows at 1 of 2 sites trained this model" in words(report)[:150]


def test_a_table_whose_column_was_left_empty_is_known_in_either_unit():
    frames = {s: f.assign(x=70 + 10 * f.x) for s, f in tables(4, 600, "amount").items()}
    pounds = frames["c"].assign(x=2.2046 * frames["c"].x)
    result = copac.train(frames | {"c": pounds}, "event", model="linear", privacy="exact", **JOB)
    assert "left empty" in result.report["sites"]["c"]["notes"][0]
    assert evaluated(result.shared, frames["c"])["trained_on"]
    assert evaluated(result.models["c"], pounds)["trained_on"]


def test_a_few_trained_rows_among_many_lower_no_bound(trained):
    frames, result, _ = trained
    right = frames["a"][result.shared.predict(frames["a"]) == frames["a"].event][:3]
    both = (pd.concat([right, new(900)]), new(900))
    mixed, fresh = (evaluated(result.shared, table, privacy="exact") for table in both)
    assert mixed["error_bound"] == fresh["error_bound"]


def test_coarse_rows_that_coincide_have_not_trained_it():
    frames = {
        site: (frame / [2, 2, 2, 1]).round() for site, frame in tables(3, 500, "amount").items()
    }
    model = copac.train(frames, "event", model="linear", **JOB).shared
    assert evaluated(model, (new(500) / [2, 2, 2, 1]).round())["trained_on"] is False
    assert evaluated(model, frames["a"])["error_bound"] is None


def test_with_no_record_a_bound_takes_a_declaration(trained, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    site = evaluated(trained[1].shared, trained[0]["a"])
    assert site["trained_on"] is site["error_bound"] is None and "--unseen" in site["reason"]
    assert evaluated(trained[1].shared, new(100), unseen=True)["error_bound"]


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("0.1.0/north/models/*.json")), ids=lambda p: p.stem
)
def test_a_model_of_the_first_release(path):
    frame, model = pd.read_csv(STORED / "0.1.0" / "north.csv"), copac.load(path)
    report = copac.evaluate(path, {"x": frame}, "label", positive="yes", **EXACT).report
    brier = np.square(model.predict_proba(frame)[:, 1] - (frame.label == "yes")).mean()
    assert report["metrics"]["brier"]["value"] == pytest.approx(brier, abs=1e-6)
    assert report["sites"]["x"]["error_bound"] is None
    assert "It is not known whether the rows trained the model" in words(report)


def test_a_regression_of_the_first_release_whose_label_is_far_from_zero():
    folder = STORED / "0.1.0-regression"
    frame = pd.read_csv(folder / "rows.csv")
    sites = {"x": frame[:5], "y": frame[5:]}
    report = copac.evaluate(folder / "model.json", sites, "predicted", **EXACT).report
    assert report["metrics"]["rmse"]["value"] < 1e-4 and report["skill"] == "beats guessing"
    assert report["baseline_error"] == pytest.approx(frame.predicted.std(), rel=0.2)


@pytest.mark.parametrize("sites", [1, 3])
def test_subgroups_agree_with_scikit_learn_and_hide_a_small_rest(trained, sites):
    model = trained[1].shared
    frames = {f"s{i}": new(600, i).assign(ward=[1, 2, 2, 3, 3, 3] * 100) for i in range(sites)}
    report = copac.evaluate(model, frames, "event", by="ward", **EXACT).report
    wards = pd.concat(frames).groupby("ward")
    for part, (ward, rows) in zip(report["subgroups"], wards, strict=True):
        exact = reference(rows.event.to_numpy(), model.predict_proba(rows)[:, 1])
        assert part["name"] == str(ward)
        assert {k: v["value"] for k, v in part["metrics"].items()} == pytest.approx(
            exact, abs=0.002
        )
    frames["s0"].loc[:1, "ward"] = 4
    result = copac.evaluate(model, frames, "event", by="ward", **EXACT)
    assert [part["events"] is None for part in result.report["subgroups"]] == [True, False, False]
    asked = harness.messages(result.blackboard, "asked")
    assert sites == 1 or "1" not in {getattr(query, "subgroup", "") for query in asked}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f.drop(columns="y"), {}, "lacks columns that the model needs: 'y'"),
        (lambda f: f.assign(event=f.event.map({0: "cat", 1: "dog"})), {}, "none of the model's"),
        (lambda f: f.assign(x=f.x + 5000), {}, "'x' seems to be in other units"),
        (lambda f: f, {"by": "x"}, "--by 'x' has 0 values"),
        (lambda f: f, {"by": "sex"}, "--by names 'sex'"),
        (lambda f: f, {"epsilon": 0.1}, "no option 'epsilon'"),
    ],
)
def test_bad_input_is_named(trained, change, options, message):
    with pytest.raises(InputError, match=message):
        evaluated(trained[1].shared, change(new(200)), **options)


def test_players_know_their_own_past_through_restarts(tmp_path):
    @cache
    def state(name):
        return State(private_folder(tmp_path / name))

    def member(name, frame):
        return harness.player(name, frame, state(name), policy=Policy(bytes(32)))

    frames = harness.tables(2)
    harness.run([member(*site) for site in frames.items()], model="linear", steps=2)
    job = {"kind": "evaluate", "model_file": (tmp_path / "site0" / "shared.json").read_text()}
    frames |= {"site1": harness.table(8), "outside": harness.table(9)}
    store = Store()

    async def interrupted():
        async with harness.bench(*(member(*s) for s in frames.items()), store=store) as running:
            await running.reach(name := running.submit(3, **job), 16)
        async with harness.bench(*(member(*s) for s in frames.items()), store=store) as running:
            return await running.finish(name)

    report = asyncio.run(interrupted())
    bounded = {name: site["error_bound"] is not None for name, site in report["sites"].items()}
    assert bounded == {"outside": True, "site0": False, "site1": True}
    assert report["held_out_rows"] == pytest.approx(900, abs=40)  # its noise is about 10
    assert 0.99 < state("outside").totals.spent <= 1


@pytest.mark.slow
def test_on_a_deployed_center(processes, cli, clinics, tmp_path):
    copac.train([clinics["north"]], "disease", model="linear", out=tmp_path / "model")
    processes.center()
    for name in ("east", "west"):
        processes.player(name, clinics[name], "--approve", "auto")  # the model is foreign
    model = tmp_path / "model" / "models" / "north.json"
    job = ("--kind", "evaluate", "--model-file", model, "--out", tmp_path / "out")
    done = cli("run", "--center", processes.address, "--sites", 2, *job)
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    digest = f"sha256:{hashlib.sha256(model.read_bytes()).hexdigest()}"
    assert report["settings"]["model_file"] == digest
    assert digest in cli("status", "--center", processes.address, "--json").stdout
    assert report["metrics"]["auc"] and all(s["error_bound"] for s in report["sites"].values())
    assert report["totals"]["bytes_down"] > 2 * model.stat().st_size


@pytest.fixture(scope="module")
def uneven():
    """Three sites' whole tables, and a job in which c did not offer x."""
    frames = tables(6, 500, "amount")
    offered = frames | {"c": frames["c"].drop(columns="x")}
    return frames, copac.train(offered, "event", model="linear", **JOB)


def test_trained_rows_are_known_with_or_without_a_column_that_a_site_lacked(uneven):
    frames, result = uneven
    for frame in (frames["a"], frames["c"], new(500)):
        for table in (frame, frame.drop(columns="x")):
            site, fresh = evaluated(result.shared, table), frame.equals(new(500))
            assert (site["trained_on"], bool(site["error_bound"])) == (not fresh, fresh)
            assert any("lacks 'x'" in note for note in site["notes"]) == ("x" not in table)


def test_predicting_without_such_a_column_says_what_it_costs(uneven, caplog):
    uneven[1].models["a"].predict(new(50))
    assert "lacks" not in caplog.text
    uneven[1].shared.predict(new(50).drop(columns="x"))
    assert "lacks 'x'" in caplog.text and "hold only on tables with" in caplog.text
