"""Registers strategies and learners by name."""

from collections.abc import Callable
from typing import Any

from copac.center.methods import (
    LEARNERS,
    STRATEGIES,
    Learn,
    Learner,
    PlanFor,
    RunStrategy,
    Strategy,
)
from copac.common import pb
from copac.common.plugins import import_all
from copac.common.protocol.plan import plan
from copac.common.settings.train import TrainSettings

# What a learner that sends rows may ask: see `learners/course.py`.
ROW_QUERIES = plan(
    sums=[pb.BlendSums],
    each=[
        pb.Measure,
        pb.DrawNext,
        pb.DrawWeighted,
        pb.DrawUnsent,
        pb.Fit,
        pb.Judge,
        pb.Narrow,
        pb.Weigh,
        pb.Boost,
        pb.Pivot,
    ],
)


def learner(
    name: str, *queries: pb.Plan | PlanFor, sends_rows: bool = False, **traits: Any
) -> Callable[[Learn], Learn]:
    """Registers a learner, with the queries that it may ask and other fields of `Learner`.

    The queries are plans, or functions that give a plan for a job's settings.
    """
    if sends_rows:
        queries = (*queries, ROW_QUERIES)

    def register(learn: Learn) -> Learn:
        LEARNERS[name] = Learner(learn, union_of(queries), **traits)
        return learn

    return register


def strategy(
    name: str, *queries: pb.Plan | PlanFor, **traits: Any
) -> Callable[[RunStrategy], RunStrategy]:
    """Registers a strategy, with the queries that it may ask and other fields of `Strategy`."""

    def register(run: RunStrategy) -> RunStrategy:
        STRATEGIES[name] = Strategy(run, union_of(queries), **traits)
        return run

    return register


def union_of(parts: tuple[pb.Plan | PlanFor, ...]) -> PlanFor:
    def plan_for(settings: TrainSettings) -> pb.Plan:
        plans = [part if isinstance(part, pb.Plan) else part(settings) for part in parts]
        return plan(*plans)

    return plan_for


def discover() -> None:
    """Imports every kind of job, learner and strategy, each of which registers itself."""
    import_all("copac.center.jobs", "copac.center.learners", "copac.center.strategies")
