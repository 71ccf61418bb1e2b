"""A job may fit and evaluate many times, so leaving each site out in turn is a short loop."""

import asyncio
from dataclasses import replace

import pytest

import copac
from copac.center import launch, registry
from copac.center.kinds import KINDS
from copac.center.runtime.store import Store
from copac.center.stages import run_stage
from copac.common import pb
from copac.common.errors import CopacError
from copac.common.settings.base import JobSettings
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.jobs import SETTINGS
from copac.common.settings.study import Analysis
from copac.common.settings.train import TrainSettings
from copac.player.privacy.policy import Policy
from tests import harness

SITES = 3


class LeaveOutSettings(JobSettings):
    kind = "leave-out"


class LeaveOut:
    def __init__(self):
        self.reports = []

    def plan(self, settings):
        return pb.Plan()

    def stages(self, settings):
        fit = TrainSettings(model="linear", steps=4, privacy=settings.privacy)
        return [Analysis(fit), Analysis(EvaluateSettings(privacy=settings.privacy))] * SITES

    async def run(self, sites, settings):
        stages, self.reports = self.stages(settings), []
        for fold, site in enumerate(sites):
            fitted = await run_stage(sites.only(sites.keys() - {site}), stages, 2 * fold + 1)
            tested = await run_stage(sites.only([site]), stages, 2 * fold + 2, fitted.shared_model)
            self.reports.append((fitted, tested))
        return pb.Report()


@pytest.fixture(autouse=True)
def kind(monkeypatch):
    registry.discover()
    monkeypatch.setitem(KINDS, "leave-out", LeaveOut())
    monkeypatch.setitem(SETTINGS, "leave-out", LeaveOutSettings)
    return KINDS["leave-out"]


def test_each_stage_gives_what_a_job_of_its_own_would(kind, tmp_path):
    harness.run(harness.players(SITES), kind="leave-out", privacy="exact")
    tables, job = harness.tables(SITES), {"privacy": "exact", "in_process": True}
    for site, (fitted, tested) in zip(tables, kind.reports, strict=True):
        others = {name: table for name, table in tables.items() if name != site}
        alone = copac.train(others, "label", model="linear", steps=4, **job).shared
        assert fitted.shared_model == alone.file.dumps()
        assert [each.name for each in fitted.sites] == list(others)
        report = copac.evaluate(alone, {site: tables[site]}, "label", **job).report
        assert tested.overall.auc.value == pytest.approx(report["metrics"]["auc"]["value"])


def test_each_stage_is_charged_by_itself():
    group = harness.players(SITES)
    harness.run(group, kind="leave-out", privacy="standard")
    query = "SELECT stage, max(spent) FROM costs GROUP BY stage"
    by_stage = dict(group[0].state.db.execute(query))
    assert min(by_stage[3], by_stage[5]) > 0.9  # the two fits that it was in
    assert group[0].state.totals.spent == pytest.approx(sum(by_stage.values()))


def test_a_site_checks_every_stage_before_the_first(kind, monkeypatch):
    planned = kind.stages(LeaveOutSettings(privacy="standard"))
    planned[-2] = Analysis(replace(planned[-2].settings, privacy="exact"))
    monkeypatch.setattr(kind, "stages", lambda settings: planned)
    group = harness.players(SITES, policy=Policy(bytes(32), privacy_limit=20))
    with pytest.raises(CopacError, match="accepts nothing weaker"):
        harness.run(group, kind="leave-out", privacy="standard")
    assert group[1].state.totals.spent == 0


@pytest.mark.parametrize("numbers", [(1, 1), (3, 1), (7,)])
def test_a_stage_opens_once_and_only_as_listed(numbers):
    start = launch.opening(LeaveOutSettings(privacy="exact"), SITES)
    openings = [pb.OpenStage(number=number, sites=2) for number in numbers]
    (player,) = harness.players(1)
    (refusal,) = harness.replies(player.answer(harness.batch(start, *openings)))
    assert refusal.reason == "a stage came out of turn"


def test_it_goes_on_after_a_restart(kind):
    async def job(store, interrupt):
        async with harness.bench(*harness.players(SITES), store=store) as running:
            name = running.submit(SITES, kind="leave-out", privacy="exact")
            if not interrupt:
                return await running.finish(name)
            await running.reach(name, 150)
            assert store.status(name) is None
        async with harness.bench(*harness.players(SITES), store=store) as running:
            return await running.finish(name)

    found = []
    for interrupt in (False, True):
        asyncio.run(job(Store(), interrupt))
        found.append([fitted.shared_model for fitted, _ in kind.reports])
    assert found[0] == found[1]
