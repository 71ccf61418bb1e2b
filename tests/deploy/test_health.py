"""`copac health`, beside real players."""

import os
import signal

import pytest

from copac.common.storage import health
from tests.processes import until


def test_a_folder_with_no_player_is_unhealthy(cli, tmp_path):
    done = cli("health", "--state", tmp_path / "typo", "--live")
    assert done.returncode == 1 and done.stdout.startswith("stopped: no player is running")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_health_follows_a_player_from_its_start_to_its_death(processes, clinics, cli, monkeypatch):
    folder = processes.folder / "west"

    def reach(state):
        until(lambda: health.read_health(folder).state == state)

    def probes():
        """The statuses of the liveness probe and of the readiness probe."""
        return [cli("health", "--state", folder, *live).returncode for live in (["--live"], [])]

    processes.player("west", clinics["west"], "--patience", "inf")
    until(lambda: "Connection refused" in health.read_health(folder).detail)
    assert probes() == [0, 1]
    processes.center()
    reach("connected")
    assert probes() == [0, 0]

    second = ("--center", processes.address, "--name", "west", "--data", clinics["west"])
    done = cli("player", *second, "--state", folder)
    assert done.returncode == 2 and "another copac process" in done.stderr
    assert health.read_health(folder).is_ready and (folder / "connected").exists()

    with monkeypatch.context() as patch:
        patch.setattr(health, "SILENCE_SECONDS", 2)
        os.kill(processes.running["west"].pid, signal.SIGSTOP)
        reach("frozen")
        os.kill(processes.running["west"].pid, signal.SIGCONT)
    reach("connected")

    processes.kill("west")
    assert health.read_health(folder).state == "stopped"
    assert probes() == [1, 1]
