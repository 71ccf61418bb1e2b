"""Gradient boosting (Friedman, 2001) with Newton steps, on sums from one site or from many.

The loop never sees a row. In each step its `Sums` give it some shapes, which are trees without
leaf values, and the sums of the loss's derivatives in their leaves. It gives the leaves values.
"""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from copac.common.arrays import Floats
from copac.common.families.family import Family
from copac.common.fitting.damping import Damping, set_intercept_apart
from copac.common.fitting.early_stopping import PATIENCE, EarlyStopping
from copac.common.fitting.leaf_values import newton_values, posterior_values, signal_shares
from copac.common.fitting.metrics import Metrics
from copac.common.models.model import Forest, Model, Tree
from copac.common.models.shape import Shape


@dataclass(frozen=True, kw_only=True)
class Boosting:
    trees: int = 300  # at most
    leaves: int = 64  # in a tree, at most
    min_leaf: int = 1  # the fewest subjects in a leaf
    every_column: bool = False  # whether each tree sees all columns, or a random part of them
    learning_rate: float | None = None  # unset, it rises evenly from a first rate to `last_rate`
    first_rate_scale: float = 2.0  # the first rate is this over the root of the number of trees
    last_rate: float = 0.4
    ridge_rows: float = 0.0  # each leaf's ridge is the Hessian of so many average rows
    # The trees are spread over so many steps. Those of one step are fitted to the same gradient.
    steps: int | None = None  # unset, each has a step of its own
    check_every: int = 1  # steps between two measurements of the steering loss
    patience: int = PATIENCE
    target_error: float | None = None  # stop once the steering error is surely below this


@dataclass(frozen=True)
class MeasuredModel:
    """A model, with its metrics on the steering rows, which are the validation rows."""

    model: Model
    metrics: Metrics
    truncated: bool = False  # by a cap on steps or bytes, while it was still improving


class Step(NamedTuple):
    shapes: list[Shape]
    totals: list[Floats]  # for each shape: the gradient's sums in its leaves, and the Hessian's
    metrics: Metrics | None = None  # of the forest before this step
    rate: float | None = None  # a learning rate to use in place of the schedule's


class Sums(Protocol):
    """The rows to boost on, as far as boosting needs to see them."""

    family: Family
    rows: float

    @property
    def noise(self) -> float:
        """The standard deviation of the privacy noise in a leaf's gradient."""

    @property
    def trees_left(self) -> float:
        """How many more trees the limit on bytes allows."""

    @property
    def is_outdone(self) -> bool:
        """Whether another model, which is being fitted meanwhile, leaves nothing to gain."""

    async def step(self, trees: int, with_metrics: bool) -> Step:
        """Returns up to so many new shapes with their sums, and if asked the forest's metrics."""

    async def metrics(self) -> Metrics | None:
        """Returns how the forest does on the steering rows, or None if that sum is lost."""

    def add(self, shape: Shape, values: Floats) -> Tree:
        """Adds a tree with a shape of the last step, and returns it with its values as stored."""

    def keep(self, fit: MeasuredModel) -> None:
        """Takes note of a forest that is the best so far."""


async def boost(sums: Sums, start: Forest, params: Boosting) -> MeasuredModel:
    """Adds trees to `start` until the steering loss stops falling, and returns the best forest."""
    family = sums.family
    stopping = EarlyStopping(family, params.target_error, params.patience)
    damping = Damping()
    trees = list(start.trees)
    best = None
    added = 0
    dispersion = 1.0
    converged = False
    for taken in itertools.count():
        planned = min(params.trees, added + sums.trees_left)
        wanted = trees_in_step(int(planned) - added, taken, params)
        if wanted > 0:
            step = await sums.step(wanted, with_metrics=taken % params.check_every == 0)
        else:
            step = Step([], [], await sums.metrics())

        if step.metrics:
            converged = stopping.update(step.metrics) or sums.is_outdone
            if stopping.latest_is_best:
                best = MeasuredModel(Forest(start.base, trees), step.metrics)
                sums.keep(best)
            if step.metrics.rows:
                dispersion = family.dispersion(step.metrics.loss)
        if converged or wanted <= 0:
            break
        if not step.shapes:
            continue

        scheduled_rate = learning_rate(added, planned, params)
        totals, shift = set_intercept_apart(step.totals, sums.noise)
        rate = step.rate or damping.damped(scheduled_rate, totals, sums.noise)
        values = leaf_values(totals, sums, dispersion, params)
        for shape, shape_values in zip(step.shapes, values, strict=True):
            trees.append(sums.add(shape, rate * shape_values + shift))
        added += len(step.shapes)

    if best is None:  # the forest was never measured, or every measurement was lost
        best = MeasuredModel(Forest(start.base, trees), Metrics(0, 0, 0))
        sums.keep(best)
    return replace(best, truncated=not converged)


def trees_in_step(trees_to_go: int, steps_taken: int, params: Boosting) -> int:
    """Returns an even share of the trees to go, but at most twice a usual step's."""
    if not params.steps:
        return min(trees_to_go, 1)
    share = trees_to_go / max(params.steps - steps_taken, 1)
    return math.ceil(min(share, 2 * params.trees / params.steps))


def leaf_values(
    totals: list[Floats], sums: Sums, dispersion: float, params: Boosting
) -> list[Floats]:
    """Returns the values for each of a step's shapes, before the learning rate."""
    if sums.noise:
        return posterior_values(totals, sums.noise, dispersion, not sums.family.categorical)
    return [
        signal_shares(each, dispersion) * newton_values(each, sums.rows, params.ridge_rows)
        for each in totals
    ]


def learning_rate(added: int, planned: float, params: Boosting) -> float:
    """Returns the rate after so many of the planned trees.

    It starts higher the fewer trees a job can afford, and then rises. A noisy table needs small
    steps, and stops early; one that goes on can take large ones.
    """
    if params.learning_rate:
        return params.learning_rate
    first = min(params.first_rate_scale / math.sqrt(planned), 1)
    return first + max(params.last_rate - first, 0) * added / planned
