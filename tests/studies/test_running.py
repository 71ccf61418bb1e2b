"""`describe` and `regression` as commands, on a deployed center, and through faults."""

import asyncio
import json

import pandas as pd
import pytest

import copac
from copac.center.runtime.dispatcher import Timeouts
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.errors import CopacError
from copac.common.protocol.envelope import unwrap
from copac.player.runtime.player import Player
from tests import harness
from tests.processes import until
from tests.studies.trial import changed, trial

COX = {"kind": "regression", "family": "cox", "time": "months", "columns": ["age", "arm"]}
CURVES = {"kind": "describe", "time": "months", "by": "arm"}
JOBS = {"regression": COX, "describe": CURVES, "exact describe": {**CURVES, "privacy": "exact"}}


def players():
    return [harness.player(name, frame, label="died") for name, frame in trial().items()]


def findings(report):
    return [report.get(key) for key in ("coefficients", "baseline", "survival")]


def written(frames, folder):
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return [folder / f"{name}.csv" for name in frames]


@pytest.mark.parametrize("job", JOBS)
def test_a_job_goes_on_after_everyone_restarts(job):
    async def interrupted(store):
        async with harness.bench(*players(), store=store) as running:
            await running.reach(name := running.submit(4, **JOBS[job]), 28)
            assert not store.status(name)
        async with harness.bench(*players(), store=store) as running:
            return await running.finish(name)

    report, expected = asyncio.run(interrupted(Store())), harness.run(players(), **JOBS[job])
    assert findings(report) == findings(expected)
    assert report["totals"]["round_trips"] == expected["totals"]["round_trips"]
    assert report["totals"]["rows_sent"] == 0 < report["sites"]["west"]["bytes_up"]


def losing_a_site(job, query):
    """Runs a job in which east falls silent once it is asked a query."""

    class Silent(Player):
        asked = False

        def answer(self, frame):
            self.asked |= any(isinstance(unwrap(post), query) for post in frame.batch.posts)
            return None if self.asked else super().answer(frame)

    group = [
        harness.player(name, frame, kind=Silent if name == "east" else Player, label="died")
        for name, frame in trial().items()
    ]

    async def lose():
        async with harness.bench(*group, timeouts=Timeouts(grace=0.1)) as running:
            name = running.submit(4, **JOBS[job])
            while not group[2].asked:
                await asyncio.sleep(0.001)
            await running.stop("east")
            return await running.finish(name)

    return asyncio.run(lose())


@pytest.mark.parametrize(
    ("job", "query"), [("regression", pb.Derivatives), ("exact describe", pb.CrossTab)]
)
def test_a_job_that_loses_a_site_early_gives_no_figures_of_the_rest(job, query):
    with pytest.raises(CopacError, match="a site was lost, whose rows the figures need: east"):
        losing_a_site(job, query)


@pytest.mark.parametrize("job", ["describe", "exact describe"])
def test_a_description_that_loses_a_site_late_gives_what_it_has(job):
    report = losing_a_site(job, pb.FollowUp)
    whole = harness.run(players(), **JOBS[job])
    for part in ("overall", "groups"):
        assert report["baseline"][part] == whole["baseline"][part]
    assert not report["survival"]["overall"]
    assert any("the job lost east" in note for note in report["notes"])
    assert not any("No figure includes" in note for note in report["notes"])


@pytest.mark.parametrize("mistake", [{"positive": "dead"}, {"by": "arn"}, {"by": "age"}], ids=str)
def test_a_mistyped_option_spends_no_privacy(mistake):
    group = players()
    with pytest.raises(copac.InputError):
        harness.run(group, **{**CURVES, **mistake})
    assert group[0].state.totals.spent == 0
    harness.run(group, **CURVES)
    assert group[0].state.totals.spent == pytest.approx(1, abs=0.01)


def test_options_and_labels_must_suit_the_kind():
    with pytest.raises(copac.InputError, match="--epsilon is no option of --kind describe"):
        harness.run(players(), kind="describe", epsilon=0.1)
    assert harness.run(players(), label="smoker", model="linear")["label"] == "smoker"
    with pytest.raises(copac.InputError, match="neither it nor the site was given"):
        harness.run([harness.player("north", trial()["north"], label="")])


def test_the_files_hold_the_figures_and_no_formula(tmp_path):
    frames = {s: t.rename(columns={"age": "=1+1"}) for s, t in trial().items()}
    frames = changed(frames, arm=lambda t: t.arm.replace("drug", "@x"))
    options = {"time": "months", "in_process": True, "out": tmp_path}
    report = copac.regression(frames, "died", "cox", columns="=1+1", **options).report
    (line,) = pd.read_csv(tmp_path / "coefficients.csv").itertuples()
    assert (line.term, line.ratio) == ("'=1+1", pytest.approx(report["coefficients"][0]["ratio"]))
    report = copac.describe(frames, "died", by="arm", privacy="exact", **options).report
    table = pd.read_csv(tmp_path / "baseline.csv").query(
        "column == \"'=1+1\" & statistic == 'mean'"
    )
    values = dict(zip(table.name.fillna("all"), table.value, strict=True))
    assert values["all"] == pytest.approx(pd.concat(frames)["=1+1"].mean())
    assert "'@x" in values and pd.isna(values["west"])
    curve = pd.read_csv(tmp_path / "survival.csv").query("scope == 'overall'").survival
    assert curve.tolist() == pytest.approx([p["survival"] for p in report["survival"]["overall"]])


@pytest.mark.slow
def test_the_commands(cli, tmp_path):
    files = written(trial(), tmp_path)
    done = cli("describe", *files, "--by", "arm", "--out", tmp_path / "out")
    assert done.returncode == 0 and "random noise" in done.stdout and "arm = drug" in done.stdout
    options = "--label", "died", "--family", "cox", "--time", "months", "--out", tmp_path / "cox"
    done = cli("regression", *files, *options, "--columns", "age", "--columns", "arm")
    assert done.returncode == 0 and "hazard ratio" in done.stdout
    report = json.loads((tmp_path / "cox" / "report.json").read_text())
    assert findings(report) == findings(harness.run(players(), **COX))


@pytest.mark.slow
def test_a_deployed_center_runs_both_with_each_sites_consent(cli, processes, tmp_path):
    north, south, _, _ = written(trial(), tmp_path)
    processes.center()
    processes.player("north", north, "--privacy", "exact", label="died")
    processes.player("south", south, "--approve", "auto", label="")
    until(lambda: len(processes.connected()) == 2)
    run = "run", "--center", processes.address, "--out", tmp_path / "out", "--kind"
    done = cli(*run, "describe", "--sites", 2, "--by", "died")
    assert done.returncode == 0 and "died = 1" in done.stdout and "models/" not in done.stdout
    assert (tmp_path / "out" / "baseline.csv").exists()
    regression = *run, "regression", "--family", "poisson", "--label", "visits", "--columns", "age"
    done = cli(*regression, "--sites", 2)
    assert done.returncode == 2 and "south" in done.stderr and "--privacy exact" in done.stderr
    done = cli(*regression, "--site", "north")
    assert done.returncode == 0 and "rate ratio" in done.stdout
