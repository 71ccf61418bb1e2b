"""The package works when it is installed away from the checkout."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {
        ".".join(("copac", *path.parent.relative_to(ROOT).parts)).replace("copac.copac", "copac")
        for top in ("copac", "center", "common", "player")
        for path in (ROOT / top).rglob("*.py")
    }
    assert folders == set(listed)


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_package(origin, tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    package = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run("git", "clone", "-q", ROOT, "source")
        run(sys.executable, "-m", "build", "source", "--outdir", "dist")
        (package,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "-q", "--no-compile", "-c", ROOT / "constraints.txt", package)
    printed = run("env/bin/copac", "demo", "--out", "demo")
    assert "simulated" in printed
    methods = {line.split()[0] for line in printed.splitlines() if "%" in line}
    assert {"local", "relay", "pooled", "adaboost", "hard-rows", "all-for-all"} <= methods
    assert (tmp_path / "demo" / "relay" / "report.html").stat().st_size > 5000
