from contextlib import ExitStack, closing

import pytest

from copac.common.settings.site import SiteOptions
from copac.player.privacy.policy import Policy
from copac.player.runtime.deployed import open_player
from tests import harness
from tests.processes import MANY_JOBS


@pytest.fixture
def north(tmp_path):
    """`north(**options)` starts, or restarts, a deployed player in this process."""
    with ExitStack() as running:

        def start(share_rows=0, secret=None, dictionary=None, **policy):
            running.close()
            policy.setdefault("privacy_limit", MANY_JOBS)
            options = SiteOptions(share_rows=share_rows, secret=secret, dictionary=dictionary)
            player = open_player("north", start.table, options, Policy(b"", **policy), start.folder)
            running.enter_context(closing(player.state))
            return player

        start.table, start.folder = tmp_path / "north.csv", tmp_path / "north"
        start.stop = running.close
        harness.table(0).to_csv(start.table, index=False)
        yield start


@pytest.fixture
def brisk(monkeypatch):
    """Has the center ask again at once while a site decides."""
    monkeypatch.setattr("copac.center.runtime.approval.ASK_AGAIN_SECONDS", 0)
    monkeypatch.setattr("copac.center.runtime.center.RESCHEDULE_SECONDS", 0.01)
