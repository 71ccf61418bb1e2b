"""The tutorial runs as it is written, but for its port and the job's id."""

import json
import re
import shlex
import shutil
import sys

import pytest

from copac.deploy.certs import Authority
from tests.processes import until
from tests.usage.test_docs import ROOT, blocks, commands, run, spaced_alike

PAGE = ROOT / "docs" / "tutorial.md"
JOB = "4f2a9c01b7d3"


def lacking(shown, printed):
    """The lines that the page shows and the command did not print, whatever their figures."""

    def without_figures(text):
        return spaced_alike(re.sub(r"\S*\d\S*", "#", text))

    return [
        line for line in without_figures(shown) if line not in ["...", *without_figures(printed)]
    ]


@pytest.mark.slow
def test_the_tutorial_is_one_deployed_study(processes, clinics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COPAC_HTTP", "127.0.0.1:0")
    demo, *rest = (line.replace("7070", str(processes.port)) for line in commands(PAGE))
    assert demo == "copac demo"  # of which the rest needs only these tables
    shutil.copytree(clinics["east"].parent, tmp_path / "out" / "demo" / "data")
    (tmp_path / "study.toml").write_text(*blocks(PAGE, "toml"))
    processes.address = f"localhost:{processes.port}"

    job, printed = None, {}
    for command in rest:
        _, verb, *words = shlex.split(command)
        if command.endswith(".log &"):
            processes.start(words[-2].removesuffix(".log"), verb, *words[:-3])
        elif verb == "study" and "--center" in words:
            processes.authority = Authority(tmp_path / "certs")
            until(processes.status)
            operator = processes.start("operator", verb, *words)
            until(lambda: [j for j in processes.status()["jobs"] if len(j["unapproved"]) == 4], 180)
            job = processes.status()["jobs"][0]["job"]
        else:
            if verb == "predict":
                assert operator.wait(600) == 0, processes.log("operator")
            output = run(tmp_path, "bash", "-c", command.replace(JOB, job or JOB))
            printed.setdefault(verb, output)
    (script,) = blocks(PAGE, "python")
    run(tmp_path, sys.executable, "-c", script.replace("7070", str(processes.port)))
    assert len(processes.status()["jobs"]) == 1

    inspected, pending, results = blocks(PAGE, "text")
    assert set(spaced_alike(inspected)) - set(spaced_alike(printed["inspect"])) == {"..."}
    assert lacking(pending, printed["pending"].replace(job, JOB)) == []
    assert lacking(results, processes.log("operator")) == []
    ratios = [line for line in spaced_alike(results) if line.endswith("<0.001")]
    assert ratios and set(ratios) <= set(spaced_alike(processes.log("operator")))

    study, rehearsal = (
        json.loads((tmp_path / "out" / name / "report.json").read_text())["analyses"]
        for name in ("study", "rehearsal")
    )
    assert study["odds"]["coefficients"] == rehearsal["odds"]["coefficients"]
    assert [part["name"] for part in study["external"]["subgroups"]] == ["female", "male"]
    own = json.loads((tmp_path / "state" / "north" / "reports" / f"{job}.model.json").read_text())
    assert own["sensitivity_bound"] == 0.8
    assert (tmp_path / "out" / "predictions.csv").read_text().split()[0].endswith(",flag")
