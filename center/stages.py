"""Stages: whole jobs that another job runs one after the other, on some or all of its sites.

Each has fresh state at the sites and a privacy budget of its own, as a job would. The sites
consent to all of them at once, so a kind of job lists them beforehand in its `stages`.
"""

from dataclasses import replace

from copac.center import launch
from copac.center.kinds import KINDS
from copac.center.sites import Sites
from copac.common import pb
from copac.common.protocol.convert import model_digest
from copac.common.protocol.levels import job_mu
from copac.common.settings.base import JobSettings
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.train import TrainSettings


class Stages:
    """Runs the stages that a job has listed, in that order."""

    def __init__(self, planned: list[JobSettings]) -> None:
        self._planned = planned
        self._number = 0

    async def fit(self, sites: Sites) -> pb.Report:
        """Runs the next stage, which trains. Its report has the `shared_model`."""
        settings = self._next()
        assert isinstance(settings, TrainSettings)
        return await self._run(sites, settings, pb.OpenStage())

    async def evaluate(self, sites: Sites, model_file: str) -> pb.Report:
        """Runs the next stage, which measures a model that an earlier one may have made."""
        settings = self._next()
        assert isinstance(settings, EvaluateSettings)
        opening = pb.OpenStage(model_file=model_digest(model_file))
        return await self._run(sites, replace(settings, model_file=model_file), opening)

    async def run(self, sites: Sites) -> pb.Report:
        """Runs the next stage, of any kind."""
        return await self._run(sites, self._next(), pb.OpenStage())

    def _next(self) -> JobSettings:
        self._number += 1
        return self._planned[self._number - 1]

    async def _run(self, sites: Sites, settings: JobSettings, opening: pb.OpenStage) -> pb.Report:
        settings, queries = launch.check(settings)
        opening.MergeFrom(pb.OpenStage(number=self._number, sites=len(sites)))
        with sites.stage(opening, job_mu(settings)) as members:
            report = await KINDS[settings.kind].run(members, settings)
        return launch.with_terms(report, settings, queries)
