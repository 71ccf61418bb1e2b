"""The commands and the Python in the docs run as they are written."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.processes import until

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
}


def blocks(page, language):
    found = re.findall(
        rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.MULTILINE | re.DOTALL
    )
    return [textwrap.dedent(block).replace("\\\n", " ") for block in found]


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [line for line in lines if line.startswith("copac ")]


def run(folder, *command):
    done = subprocess.run(
        command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, (command, done.stdout, done.stderr)


@pytest.fixture(scope="module")
def after_the_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    run(folder, "copac", "demo")
    return folder


@pytest.mark.slow
def test_the_examples_on_one_machine(after_the_demo):
    ran = 0
    for page in PAGES:
        if page.name in ("deployment.md", "tutorial.md"):
            continue
        for command in commands(page):
            if command != "copac demo":
                run(after_the_demo, "bash", "-c", command)
                ran += 1
        for script in blocks(page, "python"):
            run(after_the_demo, sys.executable, "-c", script)
    assert ran >= 10


@pytest.mark.slow
def test_the_tutorial_ends_in_external_validation(clinics, tmp_path):
    page = ROOT / "docs" / "tutorial.md"
    demo, *rest = commands(page)
    assert demo == "copac demo"  # of which the rest needs only these tables
    shutil.copytree(clinics["east"].parent, tmp_path / "out" / "demo" / "data")
    for command in rest:
        run(tmp_path, "bash", "-c", command)
    for script in blocks(page, "python"):
        run(tmp_path, sys.executable, "-c", script)
    reports = [json.loads(path.read_text()) for path in tmp_path.glob("out/study/*/report.json")]
    study = {report["kind"]: report for report in reports}
    assert study.keys() == {"describe", "regression", "train", "evaluate"}
    own = [json.loads(path.read_text()) for path in tmp_path.glob("out/study/*/sites/*.json")]
    by_site = {(report["kind"], report["site"]): report for report in own}
    assert by_site["train", "north"]["sensitivity_bound"] == 0.8
    assert by_site["evaluate", "east"]["beats_guessing"]
    assert [part["name"] for part in study["evaluate"]["subgroups"]] == ["female", "male"]
    assert (tmp_path / "out" / "predictions.csv").read_text().split()[0].endswith(",flag")


@pytest.mark.slow
def test_the_guide_for_separate_hosts(processes, clinics, tmp_path, monkeypatch):
    """Each host is a folder, and their addresses are loopback."""
    local = {
        "center.example.org": "localhost",
        "192.0.2.10": "127.0.0.1",
        "0.0.0.0": "127.0.0.1",
        "7070": str(processes.port),
        "--sites 4": "--sites 1",
    }
    text = "\n".join(commands(ROOT / "docs" / "deployment.md"))
    for there, here in local.items():
        text = text.replace(there, here)
    init, issue, center, player, job = map(shlex.split, text.splitlines())
    run(tmp_path, *init)
    run(tmp_path, *issue)
    monkeypatch.setenv("COPAC_HTTP", "127.0.0.1:0")
    for name, command in (("center", center), ("north", player)):
        host = tmp_path / f"{name}-host"
        shutil.copytree(tmp_path / "certs" / name, host / name)
        monkeypatch.chdir(host)
        if name == "north":
            shutil.copy(clinics["west"], "patients.csv")
        processes.start(name, *command[1:])
        until(lambda: "Listening" in processes.log("center"))
    run(tmp_path, *job)
    assert len(list((tmp_path / "north-host" / "state" / "models").glob("*.json"))) == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
