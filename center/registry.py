"""The strategies and learners by name, and which settings go together."""

import importlib
import pkgutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from copac.center import learners, strategies
from copac.center.job import Goal, Job, Learned, Mixture
from copac.common.errors import InputError
from copac.common.settings import MODELS, Settings, one_of

Learn: TypeAlias = Callable[[Job, Mixture, Goal], Awaitable[Learned]]
Run: TypeAlias = Callable[[Job, list[str]], Awaitable[None]]


@dataclass(frozen=True)
class Learner:
    learn: Learn
    sends_rows: bool
    models: tuple[str, ...]


@dataclass(frozen=True)
class Strategy:
    run: Run
    uses_learner: bool
    sites_choose: bool  # at the end, a site may prefer a model that it tuned or trained itself
    models: tuple[str, ...]
    regresses: bool


LEARNERS: dict[str, Learner] = {}
STRATEGIES: dict[str, Strategy] = {}


def learner(
    name: str, *, sends_rows: bool, models: tuple[str, ...] = MODELS
) -> Callable[[Learn], Learn]:
    def register(learn: Learn) -> Learn:
        LEARNERS[name] = Learner(learn, sends_rows, models)
        return learn

    return register


def strategy(
    name: str,
    *,
    uses_learner: bool,
    sites_choose: bool,
    models: tuple[str, ...] = MODELS,
    regresses: bool = False,
) -> Callable[[Run], Run]:
    def register(run: Run) -> Run:
        STRATEGIES[name] = Strategy(run, uses_learner, sites_choose, models, regresses)
        return run

    return register


@cache
def discover() -> None:
    for package in (learners, strategies):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)


async def learn(job: Job, mixture: Mixture, goal: Goal) -> Learned:
    """Runs the job's learner, after which every site of the mixture holds the same model."""
    return await LEARNERS[job.settings.learner].learn(job, mixture, goal)


def sends_rows(settings: Settings) -> bool:
    return STRATEGIES[settings.strategy].uses_learner and LEARNERS[settings.learner].sends_rows


def check(settings: Settings) -> None:
    """Refuses a combination that makes no sense, naming one that would do."""
    discover()
    one_of("--strategy", settings.strategy, tuple(sorted(STRATEGIES)))
    one_of("--learner", settings.learner, tuple(sorted(LEARNERS)))
    plan, named = STRATEGIES[settings.strategy], f"--strategy {settings.strategy}"
    models = plan.models
    if plan.uses_learner:
        models, named = LEARNERS[settings.learner].models, f"--learner {settings.learner}"
    elif settings.learner != Settings.learner:
        raise InputError(f"{named} uses no learner: drop --learner, or use --strategy personalized")
    if settings.model not in models:
        raise InputError(f"{named} cannot fit --model {settings.model}: use {' or '.join(models)}")
    if settings.task == "regress":
        if not plan.regresses:
            able = " or ".join(sorted(name for name, s in STRATEGIES.items() if s.regresses))
            raise InputError(f"--task regress needs --strategy {able}")
        if settings.model not in ("auto", "linear"):
            raise InputError("--task regress fits linear models: use --model linear")
        if settings.epsilon is not None:
            raise InputError("--task regress gives estimates, not certificates: drop --epsilon")
    if settings.fit_at == "players" and not sends_rows(settings):
        raise InputError("--fit-at players needs a learner that sends rows, such as adaboost")
    if settings.constants == "paper" and settings.epsilon is None:
        raise InputError("--constants paper sizes its samples by ε: add --epsilon")
    if settings.strategy.startswith("all-for-"):
        if settings.constants == "paper":
            raise InputError(f"{named} has no constants to choose: drop --constants")
    else:
        for name in ("distances", "similarity", "radius", "step_size", "scaling"):
            if getattr(settings, name) != getattr(Settings, name):
                option = f"--{name.replace('_', '-')}"
                raise InputError(f"{option} needs --strategy all-for-all or all-for-one")
