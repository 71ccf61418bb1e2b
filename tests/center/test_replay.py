"""The same tables, settings and seed give the same model files, whatever happens on the way."""

import asyncio
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import copac
from copac.center.runtime.dispatcher import Timeouts
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.errors import CopacError
from copac.reports.data import exit_status
from tests import harness

JOBS = {
    "relay": {"steps": 8},
    "adaboost": {"learner": "adaboost", "model": "stump", "steps": 6, "epsilon": 0.3},
    "all-for-all": {"strategy": "all-for-all", "steps": 6},
    "budget": {"max_bytes": 16_000},
}
COUNTS = ("rows_sent", "bytes_up", "bytes_down", "messages")


@pytest.mark.parametrize(
    "options", [{"steps": 10}, {"learner": "adaboost", "share_rows": "all", "steps": 5}]
)
def test_transport_and_order_make_no_difference(options, tmp_path):
    frames = harness.tables()
    shuffled = {name: frame[frame.columns[::-1]] for name, frame in reversed(frames.items())}
    for name, frame in shuffled.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    in_memory = copac.train(frames, "label", in_process=True, **options)
    over_grpc = copac.train([tmp_path / f"{name}.csv" for name in shuffled], "label", **options)
    assert over_grpc.model_files == in_memory.model_files
    for name in frames:
        here, there = in_memory.report["sites"][name], over_grpc.report["sites"][name]
        assert [here[count] for count in COUNTS] == [there[count] for count in COUNTS]
    other_seed = copac.train(frames, "label", in_process=True, seed=1, **options)
    assert other_seed.model_files != in_memory.model_files


@cache
def undisturbed(name):
    group, store = harness.players(share_rows=60), Store()
    report = harness.run(group, store, **JOBS[name])
    return harness.models(group), report, store.last_position(report["job"])


@pytest.mark.slow
@settings(max_examples=20)
@given(
    st.sampled_from(list(JOBS)),
    st.lists(
        st.tuples(st.floats(0, 1), st.sampled_from(["center", "player", "link"])),
        min_size=1,
        max_size=3,
    ),
)
def test_a_restart_at_any_moment_ends_in_the_same_models(name, faults):
    expected, calm, length = undisturbed(name)
    group, store = harness.players(share_rows=60), Store()

    async def disturbed():
        async with harness.bench(store=store) as running:
            job = running.submit(3, **JOBS[name])
        for moment, victim in sorted(faults):
            async with harness.bench(*group, store=store) as running:
                await running.reach(job, moment * length)
                if victim == "center":
                    continue
                await running.stop("site1")
                if victim == "player":
                    old = group[1].state
                    group[1] = harness.player("site1", harness.table(1), old, share_rows=60)
                running.join(group[1])
                await running.reach(job, moment * length + 8)
        async with harness.bench(*group, store=store) as running:
            return await running.finish(job)

    report = asyncio.run(disturbed())
    assert harness.models(group) == expected
    totals, usual = report["totals"], calm["totals"]
    assert totals["rows_sent"] == usual["rows_sent"]
    assert totals["bytes_up"] + totals["bytes_down"] >= usual["bytes_up"] + usual["bytes_down"] - 64


def lose_a_site(comeback=None, timeouts=None, **options):
    async def job():
        group = harness.players()
        async with harness.bench(*group, timeouts=timeouts) as running:
            job = running.submit(3, steps=10, **options)
            await running.reach(job, 20)
            await running.stop("site1")
            held = running.center.job_status(job)
            assert (held.state, held.detail) == ("waiting", "waiting for site1 to come back")
            if comeback:
                running.join(comeback)
            return await running.finish(job), harness.models(group)

    return asyncio.run(job())


@pytest.mark.parametrize("strategy", ["personalized", "centralized", "all-for-all"])
def test_a_site_that_stays_away_is_dropped_and_the_others_finish(strategy):
    report, models = lose_a_site(timeouts=Timeouts(grace=0.1), strategy=strategy)
    assert "stayed away" in report["sites"]["site1"]["reason"]
    assert [site["lost"] for site in report["sites"].values()] == [False, True, False]
    assert [model is not None for model in models.values()] == [True, False, True]
    assert exit_status(report) == 3


def test_a_player_that_returns_with_a_changed_table_is_caught():
    changed = harness.table(1)
    changed.loc[7, "a"] += 1
    report, _ = lose_a_site(comeback=harness.player("site1", changed))
    assert "changed table" in report["sites"]["site1"]["reason"]
    assert not report["sites"]["site0"]["lost"]


def test_a_log_that_this_center_would_not_have_written_fails_the_job(monkeypatch):
    store = Store()

    async def job():
        async with harness.bench(*harness.players(), store=store) as running:
            job = running.submit(3, steps=10)
            await running.reach(job, 20)
        monkeypatch.setattr("copac.center.launch.settings_to_wire", lambda _: pb.Settings())
        async with harness.bench(store=store) as running:
            await running.finish(job)

    with pytest.raises(CopacError, match="would not have written its log"):
        asyncio.run(job())


@pytest.mark.parametrize(
    "options",
    [{}, {"strategy": "centralized"}, {"strategy": "centralized", "learner": "adaboost"}],
)
@pytest.mark.parametrize("moment", [0.5, 0.93])
def test_a_late_dropout_under_a_budget_costs_the_others_nothing(options, moment):
    options = options | {"model": "stump" if "learner" in options else "trees", "max_bytes": 40_000}

    async def with_dropout(position, seed):
        group = harness.players(rows=1000, share_rows=None)
        async with harness.bench(*group, timeouts=Timeouts(grace=0.1)) as running:
            job = running.submit(3, seed=seed, **options)
            await running.reach(job, position)
            await running.stop("site1")
            return await running.finish(job)

    def costs(seed):
        store = Store()
        calm = harness.run(harness.players(rows=1000, share_rows=None), store, seed=seed, **options)
        sites = asyncio.run(with_dropout(moment * store.last_position(calm["job"]), seed))["sites"]
        assert sites["site1"]["lost"]
        return [sites[name]["error"] - calm["sites"][name]["error"] for name in ("site0", "site2")]

    # The models and their errors are noised, so one job says little.
    assert np.mean([costs(seed) for seed in range(3)], axis=0).max() < 0.07
