"""The commands and the Python in the docs run as they are written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import copac
from copac.common.settings.jobs import all_job_options
from copac.common.settings.options import fields_of, flag
from copac.common.settings.site import SiteOptions
from copac.export.onnx_file import write_onnx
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
    return done.stdout


def spaced_alike(text):
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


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


@pytest.mark.slow
def test_the_export_examples_keep_a_category_named_none(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    pain = random.choice(["None", "Mild", "Severe", ""], 600)
    is_ill = random.random(600) < np.where(pain == "None", 0.1, 0.7)
    table = pd.DataFrame({"pain": pain, "age": random.normal(60, 9, 600), "disease": 1 * is_ill})
    monkeypatch.chdir(tmp_path)
    data = Path("out/demo/data")
    data.mkdir(parents=True)
    for site in ("north", "east"):
        table.to_csv(data / f"{site}.csv", index=False)
    job = {"model": "linear", "privacy": "exact", "in_process": True, "out": "out/demo/relay"}
    model = copac.train([data / "north.csv"], "disease", **job).models["north"]
    write_onnx(model, Path("out/north.onnx"))
    expected = model.predict_proba(data / "north.csv")

    with_onnx, with_sklearn = blocks(ROOT / "docs" / "export.md", "python")
    names = {}
    exec(with_onnx, names)
    (found,) = names["session"].run(["probabilities"], names["inputs"])
    assert found == pytest.approx(expected, abs=1e-5)
    exec(with_sklearn, names)
    assert model.predict_proba(names["rows"]) == pytest.approx(expected, abs=1e-5)


def anchors(page):
    """Returns the names by which GitHub links to a page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@every_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for path, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (heading and heading not in anchors(target)):
            broken.append(f"{path}#{heading}")
    assert broken == []


@every_page
def test_every_source_file_that_is_named_exists(page):
    folders = ("benchmarks", "center", "common", "copac", "player", "tests")
    sources = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"`([a-z_/]+\.py)`", page.read_text())
    assert [name for name in named if not any(s.endswith(f"/{name}") for s in sources)] == []


def test_the_reference_has_every_job_and_site_option():
    written = set(re.findall(r"--[a-z-]+", (ROOT / "docs" / "reference.md").read_text()))
    assert {flag(name) for name in (*all_job_options(), *fields_of(SiteOptions))} <= written
