"""A new kind of job takes its settings, a class at the center and handlers at the site."""

import asyncio

import numpy as np
import pytest

from copac.center.kinds import KINDS
from copac.center.runtime.store import Store
from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.errors import CopacError
from copac.common.protocol.plan import plan
from copac.common.settings.base import JobSettings
from copac.common.settings.jobs import SETTINGS
from copac.player.jobs.handlers import HANDLERS, Context
from copac.player.privacy.releases import Sum
from tests import harness


class CensusSettings(JobSettings):
    kind = "census"


class Census:
    """Counts the rows of all sites. It borrows a query, where a real kind would declare one."""

    def plan(self, settings):
        return plan(sums=[pb.NetworkGradient])

    async def run(self, sites, settings):
        sites.close()
        (total,) = await sites.sum(pb.NetworkGradient(), (1,), 1, rows=10**6, step=1, share=0.9)
        return pb.Report(notes=[f"{total:.0f} rows"])


def count(context, post):
    rows = context.source.rows
    return Sum(Rows(None, np.empty((rows, 0)), np.zeros(rows)), np.ones((rows, 1)))


@pytest.fixture(autouse=True)
def census(monkeypatch):
    monkeypatch.setitem(KINDS, "census", Census())
    monkeypatch.setitem(SETTINGS, "census", CensusSettings)
    monkeypatch.setitem(HANDLERS, pb.NetworkGradient, (Context, count))


def test_it_gets_the_gate_the_meter_and_a_report():
    group = [harness.player(f"s{rows}", harness.table(0, rows)) for rows in (3, 40, 500)]
    report = harness.run(group, kind="census", privacy="exact")
    assert (report["kind"], report["notes"]) == ("census", ["543 rows"])
    assert [site["messages"] for site in report["sites"].values()] == [4, 4, 4]
    assert all(job.ended for member in group for job in member.jobs.values())


def test_it_goes_on_after_a_restart():
    store, group = Store(), harness.players()

    async def job():
        async with harness.bench(*group, store=store) as running:
            await running.reach(job := running.submit(3, kind="census", privacy="exact"), 2)
        async with harness.bench(*harness.players(), store=store) as running:
            return await running.finish(job)

    assert asyncio.run(job())["notes"] == ["900 rows"]


def test_it_cannot_ask_what_its_plan_leaves_out(monkeypatch):
    monkeypatch.setattr(Census, "plan", lambda *_: plan(each=[pb.NetworkGradient]))
    with pytest.raises(CopacError, match="not in the job's plan as a sum"):
        harness.run(harness.players(), kind="census")
