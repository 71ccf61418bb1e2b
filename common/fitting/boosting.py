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
    def steps_left(self) -> float:
        """How many more steps a byte budget allows."""

    async def step(self, steer: bool) -> tuple[Shape, Floats, Metrics | None]:
        """A new shape, its sums of gradient and Hessian, and if asked the forest's `metrics`."""

    async def metrics(self) -> Metrics: ...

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
    stopping, dispersion = EarlyStopping(params, loss, rival), 1.0
    for count in range(params.trees + 1):
        horizon = min(params.trees, count + sums.steps_left)
        if last := horizon < count + 1:
            metrics: Metrics | None = await sums.metrics()
        else:
            shape, totals, metrics = await sums.step(steer=count % params.steer_every == 0)
        if metrics:
            done = stopping.update(count, metrics)
            if stopping.best == count:
                sums.keep(best := Fit(Forest(start.base, trees), metrics))
            if done or last:
                assert best
                return replace(best, truncated=not done)
            dispersion = loss.dispersion(metrics.loss) if metrics.rows else dispersion
        values = newton_step(totals, sums.rows, dispersion, params)
        trees.append(sums.add(shape, learning_rate(count, horizon, params) * values))
    raise AssertionError("the last pass returns")


def newton_step(totals: Floats, rows: float, dispersion: float, params: Boosting) -> Floats:
    """Each leaf's value, shrunk where chance alone could give such a gradient."""
    gradient, hessian = totals[0], totals[1].clip(0)
    l2 = np.maximum(params.leaf_l2_rows * hessian.sum(axis=0) / max(rows, 1), params.leaf_l2)
    signal = gradient**2 / (gradient**2 + dispersion * hessian + 1e-12)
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
    return worth * (rival.loss - forest_loss) > 2 + 0.5 * math.sqrt(worth * rival.loss)


class EarlyStopping:
    """Follows the steering loss, to tell how many trees are best and when more will not pay."""

    def __init__(self, params: Boosting, loss: Loss, rival: Fit | None) -> None:
        self._params, self._loss, self._rival = params, loss, rival and rival.metrics
        self._lows: list[float] = []  # the lowest loss so far, at each look
        self._mark, self._marked = math.inf, 0  # the loss and the trees at the last progress
        self.best: int | None = None  # the most trees whose loss was about the lowest

    def update(self, trees: int, now: Metrics) -> bool:
        """Takes the metrics of so many trees, and returns whether to stop."""
        params, loss, rival = self._params, self._loss, self._rival
        if not now.rows or now.reaches(params.target):
            self.best = trees
            return bool(now.rows) or trees >= params.blind_trees
        self._lows.append(low := min([now.loss, *self._lows[-1:]]))
        level = now.loss <= low + params.slack * loss.dispersion(low) / now.rows
        if level and (not rival or beats(now.loss, rival, loss)):
            self.best = trees
        floor = params.progress_floor * loss.constant_loss
        if now.loss < (1 - params.progress) * self._mark - floor:
            self._mark, self._marked = now.loss, trees
        patience = (params.patience + self._marked // 5) * (2 if level and now.loss > low else 1)
        # Twice what the later half of the trees gained would still not catch up with the rival.
        hope = low - 2 * (self._lows[len(self._lows) // 2] - low)
        outclassed = rival and trees >= params.patience - params.steer_every and hope > rival.loss
        return bool(outclassed) or trees - self._marked >= patience
