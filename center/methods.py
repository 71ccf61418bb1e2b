"""What a strategy and a learner are, and how a training job uses the ones that it names.

A strategy decides which mixture of sites to learn on, and who is finished. A learner returns a
model for a mixture. `registry.py` has the decorators that enter them here.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from copac.center.job import BudgetSpentError, Goal, Job, Learned
from copac.center.sites import LastSiteError, Sites
from copac.common import pb
from copac.common.models.model import Forest
from copac.common.protocol.plan import plan
from copac.common.settings.train import MODELS, ROW_MODELS, TrainSettings

Learn: TypeAlias = Callable[[Job, Sites, Goal], Awaitable[Learned]]
RunStrategy: TypeAlias = Callable[[Job, Sites], Awaitable[None]]
PlanFor: TypeAlias = Callable[[TrainSettings], pb.Plan]
"""Gives the queries that a method may ask in a job with these settings."""


@dataclass(frozen=True)
class SampleSizes:
    """How much a learner that sends rows asks for."""

    rows: int  # to train on, at all sites together
    draws: int  # rows to draw in a step; for hard-rows on clean labels, in its first
    steps: int  # at most

    @property
    def most_sent(self) -> int:
        return min(self.rows, self.draws * self.steps)


@dataclass(frozen=True)
class Learner:
    learn: Learn
    plan: PlanFor
    models: tuple[str, ...] = ROW_MODELS  # the values of `--model` that it can fit
    auto: str = "auto"  # what `--model auto` stands for
    regresses: bool = False  # whether it can predict a quantity as well as classes
    sizes: Callable[[Job, Sites, Goal], SampleSizes] | None = None  # unset, those of hard-rows


@dataclass(frozen=True)
class Strategy:
    run: RunStrategy
    plan: PlanFor
    uses_learner: bool = False
    sites_choose: bool = True  # at the end, a site may prefer a model that it tuned or trained
    models: tuple[str, ...] = MODELS  # as for a learner, if it uses none
    auto: str = "auto"
    regresses: bool = True


LEARNERS: dict[str, Learner] = {}
STRATEGIES: dict[str, Strategy] = {}


async def learn(job: Job, mixture: Sites, goal: Goal) -> Learned:
    """Runs the job's learner. If the byte budget or drop-outs end it, its best model stands."""
    job.best = None
    try:
        learned = await LEARNERS[job.settings.learner].learn(job, mixture, goal)
    except BudgetSpentError:
        if job.best is None:
            raise
        learned = replace(job.best, truncated=True)
    except LastSiteError:
        mixture.withdraw()
        job.note("Learning stopped when one site was left, as its exact sums would be its own.")
        learned = job.best or Learned(Forest(job.family.constant))
        mixture.send(learned.model)
    job.truncated = learned.truncated
    return learned


def training_plan(settings: TrainSettings) -> pb.Plan:
    """Returns the queries of a training job's set-up, strategy, learner and finish."""
    strategy = STRATEGIES[settings.strategy]
    parts = [strategy.plan(settings)]
    if strategy.uses_learner:
        parts.append(LEARNERS[settings.learner].plan(settings))
    return plan(*parts, sums=[pb.Histogram], each=[pb.Summarize, pb.CountSides, pb.Finish])
