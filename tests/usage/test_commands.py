"""The commands and the Python API, as a user meets them."""

import asyncio
import csv
import io
import json
import os
import resource
import signal
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

import copac
from copac.cli.local import noise_by_site
from copac.local.naming import name_files
from tests import harness
from tests.processes import free_port, until


@pytest.fixture
def folder(tmp_path):
    for name, frame in harness.tables(2).items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    frame.rename(columns=lambda c: c if c == "label" else f"other_{c}").to_csv(
        tmp_path / "strange.csv", index=False
    )
    frame[:0].to_csv(tmp_path / "empty.csv", index=False)
    (tmp_path / "model.json").write_text('{"format_version": 1, "sch')
    return tmp_path


def left_behind(folder):
    """The processes that a command started in this folder."""
    found = psutil.process_iter(["cwd", "status"])
    return [p for p in found if p.info["cwd"] == str(folder) and p.info["status"] != "zombie"]


TRAIN = "train site0.csv --label label --out o "


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        (TRAIN + "nowhere.csv", 2, "nowhere.csv"),
        (TRAIN + "--label outcome", 2, "outcome"),
        (TRAIN + "empty.csv", 2, "empty.csv"),
        (TRAIN + "strange.csv", 2, "no column in common"),
        (TRAIN + "--epsilon 1.5", 2, "--epsilon must be above 0 and below 1"),
        (TRAIN + "--delta 0", 2, "--delta must be above 0 and below 1"),
        (TRAIN + "--out site1.csv", 2, "cannot write to site1.csv"),
        ("predict model.json site0.csv", 2, "model.json is damaged"),
        (f"status --center 127.0.0.1:{free_port()}", 1, "cannot reach the center"),
    ],
    ids=lambda value: value.removeprefix(TRAIN).split(":")[0] if isinstance(value, str) else None,
)
@pytest.mark.slow
def test_a_fault_gives_one_message_and_leaves_no_process(cli, folder, command, status, words):
    done = cli(*command.split(), cwd=folder)
    (message,) = [line for line in done.stderr.splitlines() if not line.startswith("Agreeing")]
    assert (done.returncode, done.stdout) == (status, "")
    assert words in message
    assert not left_behind(folder)
    assert not (folder / "o").exists()


def test_an_ascii_terminal_gets_a_stand_in_for_what_it_lacks(cli, tmp_path):
    harness.table(0).assign(ward=["Zoë", "Ann"] * 150).to_csv(tmp_path / "a.csv", index=False)
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = cli("describe", "a.csv", "--out", "o", cwd=tmp_path, env=os.environ | ascii_only)
    assert done.returncode == 0
    assert "Zo?" in done.stdout
    assert "Zoë" in (tmp_path / "o" / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("room", [100, 15_000], ids=["for no model", "for no page"])
def test_a_disk_that_fills_leaves_the_earlier_files_whole(tmp_path, room):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    job = {"strategy": "local", "model": "stump", "in_process": True}
    copac.train(harness.tables(1), "label", out=tmp_path, **job)
    before = contents()
    result = copac.train(harness.tables(1), "label", seed=1, **job)
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, hard))  # a write then fails part of the way
    try:
        with pytest.raises(copac.InputError, match="cannot write"):
            result.save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert contents() == before


def test_a_port_in_use_is_named(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = cli("center", "--listen", address, "--http", "127.0.0.1:0", "--state", tmp_path)
    (message,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert address in message


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_an_interrupted_train_leaves_no_process(folder, how):
    endless = "site1.csv --learner smoothboost --model stump --share-rows all --steps 1000000"
    command = [sys.executable, "-m", "copac", *(TRAIN + endless).split()]
    # A shell's background job inherits SIGINT as ignored, and Python would leave it so.
    options = {"cwd": folder, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as train:
        try:
            assert any("Round" in line for line in train.stderr)
            train.send_signal(how)
            train.wait(30)
        finally:
            train.kill()
        if how == signal.SIGINT:
            assert train.stderr.read() == "copac: interrupted\n"
    assert until(lambda: not left_behind(folder), 10)


def test_a_worker_that_dies_ends_the_job_and_the_other_workers(folder):
    endless = "site1.csv --learner smoothboost --model stump --share-rows all --steps 1000000"
    command = [sys.executable, "-m", "copac", *(TRAIN + endless).split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=folder) as train:
        try:
            assert any("Round" in line for line in train.stderr)
            psutil.Process(train.pid).children(recursive=True)[-1].kill()
            assert train.wait(30) == 1
        finally:
            train.kill()
        assert "a player's process stopped" in train.stderr.read()
    assert until(lambda: not left_behind(folder), 10)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"strategy": "local", "learner": "pooled"}, "drop --learner"),
        ({"model": "stump"}, "use auto or trees or linear"),
        ({"task": "regress", "strategy": "centralized"}, "needs --strategy personalized"),
        ({"task": "regress", "strategy": "local", "epsilon": 0.1}, "drop --epsilon"),
        ({"fit_at": "players"}, "such as adaboost"),
        ({"constants": "paper"}, "add --epsilon"),
        ({"radius": 1.0}, "needs --strategy all-for-all"),
        ({"noise": {"nobody": 0.1}}, "'nobody', which is no site"),
        ({"share_rows": -3}, "a number of rows or all"),
        ({"epsilon": "0.1"}, "must be a number"),
        ({"max_bytes": 0.5}, "must be a whole number"),
        ({"strategy": "all-for-all", "constants": "paper", "epsilon": 0.1}, "drop --constants"),
        ({"epsilom": 0.1}, "no option 'epsilom'"),
    ],
)
def test_senseless_options_are_refused_before_any_file_is_read(options, advice):
    with pytest.raises(copac.InputError, match=advice):
        copac.train({"a": "unread.csv"}, "label", **options)


@pytest.mark.slow
def test_python_may_pass_numpys_numbers(folder):
    options = {"min_group": np.int64(6), "noise": np.float32(0.125), "max_bytes": 1e6}
    report = copac.train([folder / "site0.csv"], "label", exclude=None, steps=3, **options).report
    assert (report["settings"]["max_bytes"], report["sites"]["site0"]["noise"]) == (10**6, 0.125)


def test_noise_needs_two_classes():
    frame = harness.table(0)
    with pytest.raises(copac.InputError, match="two classes, not 3"):
        copac.train({"a": frame}, "colour", noise=0.1, in_process=True)


def test_a_sites_own_noise_rate_wins():
    assert noise_by_site(["a=b=0.2", "0.1"], ["a=b", "c"]) == {"a=b": 0.2, "c": 0.1}


def test_sites_are_named_after_their_files():
    assert list(name_files(["x/north.csv.gz", "a.b.data"])) == ["north", "a.b"]
    assert list(name_files(["adult.data", "adult.test"])) == ["adult.data", "adult.test"]
    assert list(name_files(["a/data.csv", "b/data.csv"])) == ["a-data.csv", "b-data.csv"]


def test_a_sites_name_cannot_lead_out_of_the_folder(tmp_path):
    frames = {"../x": harness.table(0), "..": harness.table(1)}
    copac.train(frames, "label", strategy="local", model="stump", out=tmp_path / "o")
    written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.json")}
    names = ("%2E.%2Fx.json", "%2E..json")
    by_site = {f"o/{folder}/{name}" for folder in ("models", "sites") for name in names}
    assert written == {"o/report.json", *by_site}


SCRIPT = """
import copac, pandas
frame = pandas.read_csv("site0.csv")
result = copac.train({"site0": frame, "site1": "site1.csv"}, label="label", steps=9)
print(*result.models["site0"].predict(frame))
"""


@pytest.mark.slow
def test_python_and_the_command_give_the_same_predictions(cli, folder):
    environment = os.environ | {"COPAC_STEPS": "9", "COPAC_EPSILON": ""}
    trained = cli(*(TRAIN + "site1.csv").split(), cwd=folder, env=environment)
    assert trained.returncode == 0
    assert json.loads((folder / "o" / "report.json").read_text())["settings"]["steps"] == 9
    printed = cli("predict", "o/models/site0.json", "site0.csv", cwd=folder).stdout
    expected = [row["prediction"] for row in csv.DictReader(io.StringIO(printed))]

    (folder / "script.py").write_text(SCRIPT)
    script = subprocess.run(
        [sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, check=True
    )
    assert (script.stdout.split(), script.stderr) == (expected, "")

    async def notebook():
        return copac.train(sorted(folder.glob("site?.csv")), "label", steps=9)

    model = asyncio.run(notebook()).models["site0"]
    assert list(model.predict(pd.read_csv(folder / "site0.csv"))) == expected


def test_every_command_has_an_example_and_help_imports_nothing_heavy():
    script = """
import sys, typer
from copac.cli import app
def commands(group):
    for command in group.commands.values():
        yield from commands(command) if hasattr(command, "commands") else [command]
print([c.name for c in commands(typer.main.get_command(app)) if "Example" not in c.help])
print(sorted({"numpy", "grpc", "google.protobuf", "asyncio", "duckdb"} & sys.modules.keys()))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout == "[]\n[]\n"


@pytest.mark.slow
def test_jobs_on_data_frames_end_without_a_traceback(capfd):
    for _ in range(15):
        copac.train(harness.tables(4, 100), "label", strategy="local", model="stump")
    assert "Traceback" not in capfd.readouterr().err
