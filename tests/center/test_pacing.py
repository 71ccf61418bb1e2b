"""The algorithm of a job with many sites runs on a thread of its own."""

import asyncio
import threading

import pytest

from copac.center.runtime import pacing
from copac.center.runtime.store import Store
from copac.center.sites import Sites
from tests import harness
from tests.processes import until

QUICK = {"model": "linear", "steps": 3}


@pytest.fixture
def threaded(monkeypatch):
    """From its call on, two sites are many."""
    return lambda: monkeypatch.setattr(pacing, "MANY_SITES", 2)


def test_it_gives_the_same_models_through_a_restart(threaded):
    calm, group = harness.players(2), harness.players(2)
    harness.run(calm, **QUICK)

    async def with_a_restart(store):
        async with harness.bench(*group, store=store) as running:
            job = running.submit(2, **QUICK)
            await running.reach(job, 15)
        assert not store.status(job)
        async with harness.bench(*group, store=store) as running:
            await running.finish(job)

    threaded()
    asyncio.run(with_a_restart(Store()))
    assert harness.models(group) == harness.models(calm)


def test_the_center_answers_and_cancels_while_it_computes(threaded, monkeypatch):
    computing = []
    released = threading.Event()

    def held_up(self, real=Sites.next_round):
        computing.append(threading.current_thread())
        assert released.wait(60)
        real(self)

    async def cancel_meanwhile():
        async with harness.bench(*harness.players(2)) as running:
            job = running.submit(2, **QUICK)
            while not computing:
                await asyncio.sleep(0.01)
            assert running.center.job_status(job).state == "running"
            assert (await running.center.cancel(job)).state == "cancelled"
            position = running.center.store.last_position(job)
            released.set()
            await asyncio.to_thread(until, lambda: not computing[0].is_alive())
            assert running.center.store.last_position(job) == position

    threaded()
    monkeypatch.setattr(Sites, "next_round", held_up)
    asyncio.run(cancel_meanwhile())
