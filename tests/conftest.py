import atexit
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or else ONNX Runtime tries to report to its makers

# Every test's noise comes from one known secret, which is kept out of the user's own data folder.
DATA = Path(tempfile.mkdtemp(prefix="copac-tests-"))
atexit.register(shutil.rmtree, DATA)
(DATA / "copac").mkdir()
(DATA / "copac" / "secret").touch(0o600)
(DATA / "copac" / "secret").write_bytes(bytes(32))
os.environ["XDG_DATA_HOME"] = str(DATA)
os.environ["COPAC_SECRET"] = str(DATA / "copac" / "secret")

settings.register_profile("quick", max_examples=50, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of public benchmark data beside the checkout."""
    if not (SHARED / "cases.py").exists():
        pytest.skip("the benchmark cases are not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def case(shared, tmp_path_factory):
    """`case(name, seed)` is a folder with train/SITE.csv and test/SITE.csv."""

    @cache
    def write(name, seed=0):
        folder = tmp_path_factory.mktemp(name)
        command = [sys.executable, shared / "cases.py", name, folder, "--seed", str(seed)]
        subprocess.run(command, check=True)
        return folder

    return write


@pytest.fixture(scope="session")
def clinics(tmp_path_factory):
    """The paths of four simulated clinics, by name. Their label is `disease`."""
    from copac.local.clinics import write_clinics

    return write_clinics(tmp_path_factory.mktemp("clinics"))


@pytest.fixture
def same_split(monkeypatch):
    """Deals rows by their place alone, to compare tables that differ in a few cells."""
    monkeypatch.setattr("copac.player.tables.split.COINCIDENCE", -1)


@pytest.fixture
def cli():
    """Runs the `copac` command, which must never show a traceback."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "copac", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run


@pytest.fixture
def processes(tmp_path):
    """Starts centers and players, and ends them after the test."""
    from tests.processes import Processes

    with Processes(tmp_path) as started:
        yield started


@pytest.fixture(autouse=True)
def no_unexpected_error():
    """Fails a test in which a player or a center turned a bug into a refusal."""
    handler, logger = logging.Handler(logging.ERROR), logging.getLogger("copac")
    errors = []
    handler.emit = lambda record: record.msg == "unexpected error" and errors.append(record)
    logger.addHandler(handler)
    yield errors
    logger.removeHandler(handler)
    assert not errors, handler.format(errors[0])
