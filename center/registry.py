"""The kinds of job, strategies and learners by name, and which settings go together."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

from copac.center.aggregation import Aggregation, check_key
from copac.center.job import BudgetSpentError, Goal, Job, Learned
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.phrases import joined
from copac.common.plugins import import_all
from copac.common.protocol.convert import settings_to_wire, without_model
from copac.common.protocol.levels import job_mu
from copac.common.protocol.plan import QUERIES, plan, sends_rows, strictest
from copac.common.settings import (
    LEVELS,
    MODELS,
    PRIVACY_EPSILON,
    ROW_MODELS,
    Settings,
    one_of,
    options_of,
)

Learn: TypeAlias = Callable[[Job, Sites, Goal], Awaitable[Learned]]
Run: TypeAlias = Callable[[Job, Sites], Awaitable[None]]

SAMPLING = plan(each=(pb.Measure, pb.DrawNext, pb.DrawWeighted, pb.DrawUnsent, pb.Fit))
SAMPLING = plan(
    SAMPLING, sums=[pb.BlendSums], each=(pb.Judge, pb.Narrow, pb.Weigh, pb.Boost, pb.Pivot)
)


class JobKind(Protocol):
    def plan(self, settings: Settings) -> pb.Plan:
        """The queries that the job may ask. Raises `InputError` on settings that make no sense."""

    async def run(self, sites: Sites, settings: Settings) -> pb.Report:
        """Runs the job. Its traffic and its lost sites are added to the report afterwards."""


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


KINDS: dict[str, JobKind] = {}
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


def discover() -> None:
    import_all("copac.center.jobs", "copac.center.learners", "copac.center.strategies")


def check(settings: Settings) -> tuple[Settings, pb.Plan]:
    """The settings with their level of privacy, and the job's plan.

    Refuses settings that make no sense, naming some that would do.
    """
    discover()
    one_of("--kind", settings.kind, tuple(sorted(KINDS)))
    for name in sorted(vars(settings).keys() - options_of(settings.kind)):
        if getattr(settings, name) != getattr(Settings, name):
            raise InputError(f"--{name.replace('_', '-')} is no option of --kind {settings.kind}")
    queries = plan(KINDS[settings.kind].plan(settings), each=[pb.Introduce])
    most = strictest(queries)
    level = settings.privacy or min(most, "standard", key=LEVELS.index)
    if LEVELS.index(level) > LEVELS.index(most):
        if settings.kind != "train":
            raise InputError(f"{settings.kind} needs --privacy {most}, not {level}")
        need = "sends rows" if sends_rows(queries) else "needs each site's exact sums"
        raise InputError(
            f"this method {need}, which --privacy {level} rules out: use --privacy {most}, or "
            "--strategy personalized with --learner relay"
        )
    if settings.privacy_epsilon and level != "strict":
        raise InputError("--privacy-epsilon needs --privacy strict")
    epsilon = (settings.privacy_epsilon or PRIVACY_EPSILON) if level == "strict" else None
    return replace(settings, privacy=level, privacy_epsilon=epsilon), queries


def opening(settings: Settings, sites: int = 0) -> pb.Start:
    """The post that opens a job: its terms, which the sites consent to."""
    settings, queries = check(settings)
    terms = without_model(settings_to_wire(replace(settings, distances=None)))
    return pb.Start(settings=terms, sites=sites, plan=queries)


async def run(sites: Sites, settings: Settings) -> pb.Report:
    """Shows the sites a job's plan, and runs it."""
    start, (settings, _) = opening(settings, len(sites)), check(settings)
    try:
        sites.tell(start)
        keys = await sites.each(pb.Introduce(), pb.Key, check_key)
        sites.board.holdings.aggregation = Aggregation(keys, job_mu(settings))
        report = await KINDS[settings.kind].run(sites, settings)
    except BudgetSpentError:
        raise InputError(
            f"--max-bytes {settings.max_bytes} does not cover agreeing on the columns and "
            "reporting back; raise it"
        ) from None
    except SiteLostError:
        reasons = [f"{site}, as {reason}" for site, reason in sites.board.lost.items()]
        which = "a" if sites else "every"
        raise CopacError(f"{which} site was lost: {joined(reasons, 4)}") from None
    report.MergeFrom(pb.Report(settings=without_model(settings_to_wire(settings)), plan=start.plan))
    return report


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


def training_plan(settings: Settings) -> pb.Plan:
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
