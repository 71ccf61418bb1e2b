"""Several algorithms in shared round trips, through a real center and players."""

import asyncio

import pytest

from tests import harness


def counting(sites, name, sums, events):
    """An algorithm that asks for so many sums, one after another."""

    async def algorithm():
        try:
            for _ in range(sums):
                await harness.count_labels(sites, classes=("no", "yes", f"{name}{len(events)}"))
                events.append(name)
        finally:
            events.append(f"{name} ends")

    return algorithm


def test_algorithms_take_turns_in_order_and_share_each_round_trip():
    events = []

    async def script(sites):
        algorithms = {name: counting(sites, name, n, events) for name, n in (("b", 3), ("a", 1))}
        await sites.run_together(
            algorithms, lambda name: events.append(f"{name} done"), lambda _: events.append("trip")
        )
        return await harness.count_labels(sites)  # alone again

    assert harness.scripted(harness.players(2), script, privacy="exact").sum() > 0
    assert events == [
        *("trip", "b", "a", "a ends", "a done"),
        *("trip", "b"),
        *("trip", "b", "b ends", "b done"),
    ]


async def failing():
    raise ValueError


async def sleeping():
    await asyncio.sleep(0)


@pytest.mark.parametrize(("faulty", "error"), [(failing, ValueError), (sleeping, AssertionError)])
def test_a_fault_in_one_algorithm_ends_the_others_and_the_job_can_go_on(faulty, error):
    events = []

    async def script(sites):
        algorithms = {"sound": counting(sites, "sound", 3, events), "faulty": faulty}
        with pytest.raises(error):
            await sites.run_together(algorithms, events.append, events.append)
        sites.withdraw()
        return await harness.count_labels(sites)

    assert harness.scripted(harness.players(2), script, privacy="exact").sum() > 0
    assert events == ["sound ends"]
