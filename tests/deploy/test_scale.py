import sys

import pytest

from benchmarks import scale
from copac.common.settings.train import TrainSettings

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


def test_a_thousand_players_finish_a_job_on_one_small_center():
    measured = scale.many_players(1000, TrainSettings(model="trees", steps=5))
    assert measured["sites with a model"] == 1000
    assert measured["center's peak, MB"] < 500


def test_the_centers_memory_stays_flat_over_many_jobs():
    _, halfway, _, end = scale.many_jobs(200).values()
    assert end < halfway + 3
