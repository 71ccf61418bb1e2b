"""Jobs on the time to an event, from an operator's command to players in other processes."""

import json

import pytest

import copac
from tests.processes import until
from tests.studies.trial import site, trial


@pytest.mark.slow
def test_each_kind_of_job_takes_a_time_at_a_deployed_center(processes, cli, tmp_path):
    frames = trial(north=900, south=700)
    processes.center()
    for name, frame in frames.items():
        path = tmp_path / f"{name}.csv"
        frame[["age", "arm", "crp", "years", "months", "died"]].to_csv(path, index=False)
        policy = ("--privacy", "exact", "--approve", "auto")
        processes.player(name, path, *policy, "--independent-rows", label="died")
    until(lambda: processes.connected() == set(frames))

    def run(name, *options):
        job = ("--center", processes.address, "--sites", 2, "--time", "months", "--horizon", 12)
        done = cli("run", *job, *options, "--out", tmp_path / name, timeout=120)
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / name / "report.json").read_text())

    trained = run("train")
    assert trained["privacy"]["level"] == "standard" and trained["metrics"]["c_index"]["high"] > 0.6
    curves = run("describe", "--kind", "describe", "--by", "arm")
    assert curves["survival"]["log_rank"]["p"] < 0.05
    run("cox", "--kind", "regression", "--family", "cox", "--missing", "indicator")

    observed, new = curves["horizons"][0]["observed"]["value"], site(5, 2000)
    (own,) = (tmp_path / "north" / "models").glob("*.json")
    for path in (own, tmp_path / "train" / "shared.json", tmp_path / "cox" / "shared.json"):
        assert copac.load(path).predict_risk(new).mean() == pytest.approx(observed, abs=0.07)

    measured = run("evaluate", "--kind", "evaluate", "--model-file", path, "--privacy", "exact")
    assert measured["horizons"][0]["observed_expected"]["value"] == pytest.approx(1, abs=0.03)
    assert all(each["trained_on"] for each in measured["sites"].values())
