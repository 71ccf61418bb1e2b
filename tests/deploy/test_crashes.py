"""Real processes, killed at random moments or starved of disk."""

import os
import random
import subprocess
import time
from contextlib import closing

import grpc
import pytest

from copac.common import pb
from copac.common.net.channels import CLIENT_OPTIONS
from copac.common.wire.center_pb2_grpc import CenterStub
from copac.player.runtime.state import State
from tests import harness
from tests.processes import until

ALLOWANCE = 330
JOBS = [
    {"steps": 30},
    {"learner": "adaboost", "model": "tree", "steps": 25},
    {"strategy": "all-for-all"},
    {"strategy": "centralized", "learner": "smoothboost", "model": "stump", "steps": 10},
    {"learner": "hard-rows", "model": "linear", "epsilon": 0.1},
    {"strategy": "centralized", "learner": "pooled", "model": "tree"},
    {"strategy": "all-for-one"},
    {"strategy": "centralized", "model": "linear", "max_bytes": 30_000},
    {"learner": "pooled", "model": "trees", "epsilon": 0.05},
    {"strategy": "local", "epsilon": 0.3},
]


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(5))
def test_ten_jobs_with_a_kill_in_each_end_as_undisturbed_ones_do(processes, tmp_path, batch):
    dice, frames = random.Random(batch), harness.tables(3, 600)
    paths = {name: tmp_path / f"{name}.csv" for name in frames}
    processes.center()
    for name, path in paths.items():
        frames[name].to_csv(path, index=False)
        processes.player(name, path, "--share-rows", ALLOWANCE, "--privacy", "exact", label="label")
    calm = [harness.player(name, path, share_rows=ALLOWANCE) for name, path in paths.items()]
    disturbed = 0
    for number, options in enumerate(dice.sample(JOBS, len(JOBS))):
        settings = {**options, "seed": 10 * batch + number}
        expected = harness.run(calm, **settings)["totals"]
        moment = dice.uniform(0, 0.9) * expected["messages"]
        victim = dice.choice(["center", dice.choice(list(paths))])
        until(lambda: len(processes.connected()) == 3)
        with grpc.insecure_channel(processes.address, CLIENT_OPTIONS) as channel:
            center = CenterStub(channel)
            job = processes.submit(3, **settings)
            while center.Status(pb.StatusRequest(job=job)).jobs[0].totals.messages < moment:
                time.sleep(0.01)
            processes.kill(victim)
        processes.start(victim)
        totals = processes.finish(job)["totals"]
        assert processes.models(job, paths) == harness.models(calm), (settings, victim)
        assert totals["rows_sent"] == expected["rows_sent"]
        disturbed += totals["bytes_repeated"] > 0
    assert disturbed >= 6
    for name in paths:
        processes.kill(name)
        with closing(State(tmp_path / name)) as state:
            assert 0 < state.ledger("next", b"").before()[1] <= ALLOWANCE


@pytest.fixture
def small_disk(tmp_path):
    if os.geteuid():
        pytest.skip("mounting a small disk needs root")
    folder = tmp_path / "center"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.system
def test_a_full_disk_pauses_the_job_and_earlier_results_still_open(small_disk, processes, clinics):
    processes.center()
    processes.player("west", clinics["west"], "--share-rows", "all")
    earlier = processes.submit(1, strategy="local", model="stump")
    report = processes.finish(earlier)
    job = processes.submit(1, learner="smoothboost", model="stump", steps=300)
    ballast = small_disk / "ballast"
    with pytest.raises(OSError, match="No space"):
        ballast.write_bytes(bytes(8 << 20))
    for restart in (False, True):
        if restart:
            processes.kill("center")
            processes.start("center")
        until(lambda: "disk is full" in processes.job(job)["detail"])
        assert processes.job(job)["state"] == "waiting"
        assert processes.finish(earlier) == report
    ballast.unlink()
    assert not processes.finish(job)["sites"]["west"]["lost"]
