"""Gradient boosting (Friedman, 2001) with Newton steps, on sums from one site or from many."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from copac.common.arrays import Floats
from copac.common.fitting.metrics import Metrics
from copac.common.losses.loss import Loss
from copac.common.models.model import Forest, Model, Tree
from copac.common.models.shape import Shape


@dataclass(frozen=True)
class Boosting:
    trees: int = 300  # at most
    blind_trees: int = 30  # where there are no steering rows to stop by
    leaves: int = 64
    min_leaf: int = 5  # subjects
    every_column: bool = False
    learning_rate: float | None = None  # unset, it rises to `last_rate`
    last_rate: float = 0.5
    leaf_l2: float = 1.0
    leaf_l2_rows: float = 0.0  # a ridge worth so many average rows, if that is more
    leaf_spread: float = 0.9  # the prior standard deviation of a leaf's value, against noise
    max_delta_step: float = 4.0  # Newton overshoots where a leaf is confidently wrong
    steer_every: int = 1  # trees
    patience: int = 30  # trees without progress, and more as the forest grows
    progress: float = 0.005  # a share of the loss so far, plus
    progress_floor: float = 5e-4  # this share of a constant model's loss
    slack: float = 1.5  # a rise in the log-likelihood of all steering rows that may be chance
    target: float | None = None  # an error to stop at


@dataclass(frozen=True)
class Fit:
    model: Model
    metrics: Metrics
    truncated: bool = False  # by a cap on steps or bytes, while it was still improving


class Sums(Protocol):
    """The rows to boost on, as far as boosting needs to see them."""

    loss: Loss
    rows: float

    @property
    def noise(self) -> float:
        """The standard deviation of the privacy noise in a leaf's gradient."""

    @property
    def steps_left(self) -> float:
        """How many more steps a byte budget allows."""

    async def step(self, steer: bool) -> tuple[Shape, Floats, Metrics | None]:
        """A new shape, its sums of gradient and Hessian, and if asked the forest's `metrics`."""

    async def metrics(self, model: Model | None = None) -> Metrics | None:
        """How a model, or else the forest, does on the steering rows; None if it is lost."""

    def add(self, shape: Shape, values: Floats) -> Tree: ...

    def keep(self, fit: Fit) -> None:
        """Hears of each forest that is the best model so far."""


async def boost(sums: Sums, start: Forest, params: Boosting, rival: Fit | None = None) -> Fit:
    """Adds trees until the steering loss stops falling, and returns the best forest.

    A `rival`, such as a linear model, is returned instead unless the forest clearly beats it.
    """
    loss, trees, best = sums.loss, list(start.trees), rival
    if rival and (rival.metrics.reaches(params.target) or not beats(0, rival.metrics, loss)):
        return rival
    stopping, dispersion, done = (
        EarlyStopping(params, loss, rival, rival.metrics.sites if rival else 0, 0),
        1.0,
        False,
    )
    for count in range(params.trees + 1):
        horizon = min(params.trees, count + sums.steps_left)
        if last := horizon < count + 1:
            metrics: Metrics | None = await sums.metrics()
        else:
            shape, totals, metrics = await sums.step(steer=count % params.steer_every == 0)
        if metrics:
            if metrics.sites != stopping.sites:  # the losses so far were on other rows
                if rival and stopping.sites and (again := await sums.metrics(rival.model)):
                    sums.keep(best := (rival := replace(rival, metrics=again)))
                stopping = EarlyStopping(params, loss, rival, metrics.sites, count)
            done = stopping.update(count, metrics)
            if stopping.best == count:
                sums.keep(best := Fit(Forest(start.base, trees), metrics))
            dispersion = loss.dispersion(metrics.loss) if metrics.rows else dispersion
        if done or last:
            if best is None:  # every look was lost
                sums.keep(best := Fit(Forest(start.base, trees), Metrics(0, 0, 0)))
            return replace(best, truncated=not done)
        values = newton_step(totals, sums, dispersion, params)
        trees.append(sums.add(shape, learning_rate(count, horizon, params) * values))
    raise AssertionError("the last pass returns")


def newton_step(totals: Floats, sums: Sums, dispersion: float, params: Boosting) -> Floats:
    """Each leaf's value, shrunk where chance or privacy noise alone could give such a gradient."""
    gradient, hessian = totals[0], totals[1].clip(1e-12)
    l2 = np.maximum(params.leaf_l2_rows * hessian.sum(axis=0) / max(sums.rows, 1), params.leaf_l2)
    l2 = l2 + (sums.noise / params.leaf_spread) ** 2 / (dispersion * hessian)
    signal = gradient**2 / (gradient**2 + dispersion * hessian)
    step = (-gradient / (hessian + l2)).clip(-params.max_delta_step, params.max_delta_step)
    return np.asarray(signal * step)


def learning_rate(trees: int, horizon: float, params: Boosting) -> float:
    """A rate that starts higher the fewer trees a job can afford, and rises.

    A noisy table needs small steps, and stops early. One that goes on can take large ones.
    """
    first = min(2 / math.sqrt(horizon), 1)
    return params.learning_rate or first + max(params.last_rate - first, 0) * trees / horizon


def beats(forest_loss: float, rival: Metrics, loss: Loss) -> bool:
    """Whether a forest wins by more than chance, given that these very rows stopped it."""
    worth = rival.rows / loss.dispersion(rival.loss)
    return worth * (rival.loss - forest_loss - 2 * rival.noise) > 2 + 0.5 * math.sqrt(
        worth * rival.loss
    )


class EarlyStopping:
    """Follows the steering loss, to tell how many trees are best and when more will not pay."""

    def __init__(
        self, params: Boosting, loss: Loss, rival: Fit | None, sites: int, trees: int
    ) -> None:
        self.sites, self._first = sites, trees
        self._params, self._loss, self._rival = params, loss, rival and rival.metrics
        self._lows: list[float] = []  # the lowest loss so far, at each look
        self._mark, self._marked = math.inf, trees  # the loss and the trees at the last progress
        self.best: int | None = None  # the most trees whose loss was about the lowest

    def update(self, trees: int, now: Metrics) -> bool:
        """Takes the metrics of so many trees, and returns whether to stop."""
        params, loss, rival = self._params, self._loss, self._rival
        if not now.rows or now.reaches(params.target):
            self.best = trees
            return bool(now.rows) or trees >= params.blind_trees
        self._lows.append(low := min([now.loss, *self._lows[-1:]]))
        level = now.loss <= low + params.slack * loss.dispersion(low) / now.rows + now.noise
        if level and (not rival or beats(now.loss, rival, loss)):
            self.best = trees
        floor = params.progress_floor * loss.constant_loss
        if now.loss < (1 - params.progress) * self._mark - floor:
            self._mark, self._marked = now.loss, trees
        patience = (params.patience + self._marked // 5) * (2 if level and now.loss > low else 1)
        # Twice what the later half of the trees gained would still not catch up with the rival.
        hope = low - 2 * (self._lows[len(self._lows) // 2] - low + now.noise)
        outclassed = (
            rival
            and trees - self._first >= params.patience - params.steer_every
            and hope > rival.loss
        )
        return bool(outclassed) or trees - self._marked >= patience
