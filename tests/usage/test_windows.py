"""The commands in a Python that lacks what Windows lacks, with Windows' code page for pipes."""

import os
import subprocess
import sys

import pytest

from tests import harness

pytestmark = pytest.mark.slow

WINDOWS = """
import asyncio, os, socket, sys
import platformdirs  # it picks its module by the system's name, which is not faked
sys.modules.update(dict.fromkeys(["fcntl", "grp", "pwd", "resource", "termios"]))
del socket.AF_UNIX, os.geteuid, os.getuid, os.fchmod, os.O_DIRECTORY, os.O_NOFOLLOW
socket.socketpair = lambda pair=socket._socket.socketpair: [
    socket.socket(fileno=end.detach()) for end in pair()
]
from copac.cli import main
main()
"""


def copac(*arguments):
    command = [sys.executable, "-P", "-c", WINDOWS, *map(str, arguments)]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, capture_output=True, env=environment, check=False)
    assert b"Traceback" not in done.stderr, done.stderr.decode("cp1252")
    return done


def test_the_local_commands_work(tmp_path):
    files = [tmp_path / f"{name}.csv" for name in ("north", "south", "Łódź")]
    for seed, path in enumerate(files):
        harness.table(seed).replace({"yes": "да"}).to_csv(path, index=False)
    trained = copac("train", *files, "--label", "label", "--steps", 3, "--out", tmp_path)
    assert trained.returncode == 0 and "Łódź" in trained.stdout.decode()
    predicted = copac("predict", tmp_path / "models" / "Łódź.json", files[0])
    assert predicted.returncode == 0 and "да" in predicted.stdout.decode()
    assert copac("inspect", files[0], "--label", "label").returncode == 0


def test_the_daemons_say_what_to_use_instead(tmp_path):
    state = ("--state", tmp_path / "state")
    for command in (
        ("center", *state),
        ("player", *state, "--center", "127.0.0.1:1", "--data", "a.csv", "--label", "y"),
        ("certs", "init", tmp_path / "certs", "--host", "localhost"),
    ):
        done = copac(*command)
        assert done.returncode == 2 and b"WSL 2" in done.stderr
    assert list(tmp_path.iterdir()) == []
