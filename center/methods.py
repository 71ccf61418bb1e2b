"""The strategies and learners of training, by name."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from copac.center.job import BudgetSpentError, Goal, Job, Learned
from copac.center.sites import Sites
from copac.common import pb
from copac.common.protocol.plan import QUERIES, plan
from copac.common.settings.jobs import MODELS, ROW_MODELS, TrainSettings

Learn: TypeAlias = Callable[[Job, Sites, Goal], Awaitable[Learned]]
Run: TypeAlias = Callable[[Job, Sites], Awaitable[None]]

SAMPLING = plan(each=(pb.Measure, pb.DrawNext, pb.DrawWeighted, pb.DrawUnsent, pb.Fit))
SAMPLING = plan(
    SAMPLING, sums=[pb.BlendSums], each=(pb.Judge, pb.Narrow, pb.Weigh, pb.Boost, pb.Pivot)
)


@dataclass(frozen=True)
class Learner:
    learn: Learn
    plan: pb.Plan
    models: tuple[str, ...] = ROW_MODELS
    auto: str = "auto"  # what `--model auto` stands for
    regresses: bool = False
    sizes: Callable[[Job, Sites, Goal], Any] | None = None  # the `Sizes` of a `Course`


@dataclass(frozen=True)
class Strategy:
    run: Run
    plan: pb.Plan
    uses_learner: bool = False
    sites_choose: bool = True  # at the end, a site may prefer a model that it tuned or trained
    models: tuple[str, ...] = MODELS
    auto: str = "auto"
    regresses: bool = True


LEARNERS: dict[str, Learner] = {}
STRATEGIES: dict[str, Strategy] = {}


def learner(
    name: str, *queries: pb.Plan, sends_rows: bool = False, **traits: Any
) -> Callable[[Learn], Learn]:
    """Registers a learner. One that `sends_rows` may ask whatever a `Course` does."""

    def register(learn: Learn) -> Learn:
        LEARNERS[name] = Learner(learn, plan(*queries, *[SAMPLING] * sends_rows), **traits)
        return learn

    return register


def strategy(name: str, *queries: pb.Plan, **traits: Any) -> Callable[[Run], Run]:
    def register(run: Run) -> Run:
        STRATEGIES[name] = Strategy(run, plan(*queries), **traits)
        return run

    return register


async def learn(job: Job, mixture: Sites, goal: Goal) -> Learned:
    """Runs the job's learner. If the budget ends it, its best model so far stands."""
    job.best = None
    try:
        learned = await LEARNERS[job.settings.learner].learn(job, mixture, goal)
    except BudgetSpentError:
        if job.best is None:
            raise
        learned = replace(job.best, truncated=True)
    job.truncated = learned.truncated
    return learned


def training_plan(settings: TrainSettings) -> pb.Plan:
    method = STRATEGIES[settings.strategy]
    parts = [method.plan, *[LEARNERS[settings.learner].plan] * method.uses_learner]
    whole = plan(*parts, sums=[pb.Histogram], each=(pb.Summarize, pb.Finish))
    if settings.privacy != "exact":  # the center takes a network's steps
        whole.sums[:] = [name for name in whole.sums if name != "TrainNetwork"]
    if settings.privacy == "exact" or settings.task == "classify":  # no mean is clipped
        whole.sums[:] = [name for name in whole.sums if name != "ResidualTotal"]
    if settings.privacy == "strict":  # the center makes up the shapes
        whole.each[:] = [name for name in whole.each if QUERIES[name].reply != "TreeShape"]
    return whole
