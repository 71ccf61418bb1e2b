"""Gradient boosting (Friedman, 2001) with Newton steps, on sums from one site or from many."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from copac.common.arrays import Floats
from copac.common.families.family import Family
from copac.common.fitting.metrics import Metrics
from copac.common.models.model import Forest, Model, Tree
from copac.common.models.shape import Shape

SPREADS, EM_STEPS = 0.03 * 2.0 ** np.arange(8), 10  # of the normals in a prior on leaves' values
OVERLAP, USUAL_RISE = 0.06, 1.1  # of a step's trees, at least; and of their gain, by chance
NOISE_MARGIN = 3.0  # standard deviations of noise, by which a loss may exceed the lowest so far
RAMP = 4  # trees, after which a step may have one more: the first ones overlap the most


@dataclass(frozen=True)
class Boosting:
    trees: int = 300  # at most
    blind_trees: int = 30  # where there are no steering rows to stop by
    leaves: int = 64
    min_leaf: int = 5  # subjects
    every_column: bool = False
    learning_rate: float | None = None  # unset, it rises to `last_rate`
    first_rate: float = 2.0  # over the root of the number of trees
    last_rate: float = 0.5
    leaf_l2: float = 1.0
    leaf_l2_rows: float = 0.0  # a ridge worth so many average rows, if that is more
    max_delta_step: float = 4.0  # Newton overshoots where a leaf is confidently wrong
    width: int = 1  # the most trees in a step, which all share one gradient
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
    truncated: bool = False  # by a cap on steps, bytes or exposure, while it was still improving


class Step(NamedTuple):
    shapes: list[Shape]
    totals: list[Floats]  # for each shape: the gradient's sums in its leaves, and the Hessian's
    metrics: Metrics | None
    rate: float | None = None  # for shapes that take another than the schedule's


class Sums(Protocol):
    """The rows to boost on, as far as boosting needs to see them."""

    loss: Family
    rows: float

    @property
    def noise(self) -> float:
        """The standard deviation of the privacy noise in a leaf's gradient."""

    @property
    def trees_left(self) -> float:
        """How many more trees the limits on bytes and on exposure allow."""

    def hopeless(self, stopping: "EarlyStopping") -> bool:
        """Whether another model, which is being fitted meanwhile, leaves nothing to gain."""

    async def step(self, trees: int, steer: bool) -> Step:
        """Up to so many new shapes with their sums, and if asked the forest's `metrics`."""

    async def metrics(self) -> Metrics | None:
        """How the forest does on the steering rows; None if it is lost."""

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
    stopping = EarlyStopping(params, loss, rival.metrics if rival else None)
    damping = Damping()
    count, looked, dispersion, done = 0, -params.steer_every, 1.0, False
    while True:
        horizon = min(params.trees, count + sums.trees_left)
        width = int(min(params.width, 1 + len(trees) // RAMP, horizon - count))
        if steer := count >= looked + params.steer_every:
            looked = count
        step = await sums.step(width, steer) if width > 0 else Step([], [], await sums.metrics())
        if metrics := step.metrics:
            done = stopping.update(count, metrics) or sums.hopeless(stopping)
            if stopping.best == count:
                sums.keep(best := Fit(Forest(start.base, trees), metrics))
            dispersion = loss.dispersion(metrics.loss) if metrics.rows else dispersion
        if done or width <= 0:
            if best is None:  # there was no look, or every one was lost
                sums.keep(best := Fit(Forest(start.base, trees), Metrics(0, 0, 0)))
            return replace(best, truncated=not done)
        if not step.shapes:
            continue
        rate = step.rate or damping.of(
            learning_rate(count, horizon, params), step.totals, sums.noise
        )
        if sums.noise:
            values = shrunken_steps(step.totals, sums.noise, dispersion)
        else:
            values = [newton_step(totals, sums.rows, dispersion, params) for totals in step.totals]
        trees += [sums.add(s, rate * v) for s, v in zip(step.shapes, values, strict=True)]
        count += len(step.shapes)


def newton_step(totals: Floats, rows: float, dispersion: float, params: Boosting) -> Floats:
    """Each leaf's value, shrunk where chance alone could give such a gradient."""
    gradient, hessian = totals[0], totals[1].clip(1e-12)
    l2 = np.maximum(params.leaf_l2_rows * hessian.sum(axis=0) / max(rows, 1), params.leaf_l2)
    signal = gradient**2 / (gradient**2 + dispersion * hessian)
    step = (-gradient / (hessian + l2)).clip(-params.max_delta_step, params.max_delta_step)
    return np.asarray(signal * step)


def shrunken_steps(trees: list[Floats], noise: float, dispersion: float) -> list[Floats]:
    """Each leaf's posterior mean, under a prior fitted to all the leaves (Stephens, 2017)."""
    gradient, hessian = np.concatenate(trees, axis=1)[..., None]
    hessian = np.maximum(hessian, noise / 50)
    signals = np.square(hessian * SPREADS)
    variances = signals + dispersion * hessian + noise**2
    logs = -(gradient**2 / variances + np.log(variances)) / 2
    likelihoods, prior = np.exp(logs - logs.max(axis=2, keepdims=True)), np.ones(len(SPREADS))
    for _ in range(EM_STEPS):
        posterior = likelihoods * prior
        posterior /= posterior.sum(axis=2, keepdims=True)
        prior = posterior.sum(axis=(0, 1)) + 1
    values = -(posterior * signals / variances * gradient / hessian).sum(axis=2)
    return np.split(values.clip(-4, 4), np.cumsum([totals.shape[1] for totals in trees[:-1]]))


def learning_rate(trees: int, horizon: float, params: Boosting) -> float:
    """A rate that starts higher the fewer trees a job can afford, and rises.

    A noisy table needs small steps, and stops early. One that goes on can take large ones.
    """
    first = min(params.first_rate / math.sqrt(horizon), 1)
    return params.learning_rate or first + max(params.last_rate - first, 0) * trees / horizon


def beats(forest_loss: float, rival: Metrics, loss: Family) -> bool:
    """Whether a forest wins by more than chance, given that these very rows stopped it."""
    worth = rival.rows / loss.dispersion(rival.loss)
    return worth * (rival.loss - forest_loss - 2 * rival.noise) > 2 + 0.5 * math.sqrt(
        worth * rival.loss
    )


class Damping:
    """Lowers the rate of trees that share a gradient, as each would make the same correction.

    Most of what they correct is their own. But what they share overshoots, and comes back in the
    next step as a rise in every tree's gain. That rise is then taken as common to all of them.
    """

    def __init__(self) -> None:
        self._usual = math.inf  # a tree's gain, which falls as the forest grows

    def of(self, rate: float, trees: list[Floats], noise: float) -> float:
        gradient, hessian = np.concatenate(trees, axis=1)
        if len(trees) == 1 or not gradient.any():
            return rate
        gain = float((gradient**2 / (hessian.clip(0) + 1 + noise)).mean())
        self._usual = min(gain, USUAL_RISE * self._usual)
        return rate / (1 + rate * (len(trees) - 1) * max(1 - self._usual / gain, OVERLAP))


class EarlyStopping:
    """Follows the steering loss, to tell how many steps are best and when more will not pay."""

    def __init__(self, params: Boosting, loss: Family, rival: Metrics | None = None) -> None:
        self._params, self._loss, self._rival = params, loss, rival
        self.now = Metrics(0, 0, 0, sites=0)
        self.best: int | None = None  # the most steps whose loss was about the lowest

    def update(self, steps: int, now: Metrics) -> bool:
        """Takes the metrics after so many steps, and returns whether to stop."""
        params, loss, rival = self._params, self._loss, self._rival
        if now.sites != self.now.sites:  # the losses so far were on other rows
            self._lows: list[float] = []  # the lowest loss so far, at each look
            self._mark, self._marked = math.inf, steps  # the loss and steps at the last progress
            self._first = steps
        self.now, self._steps = now, steps
        if not now.rows or now.reaches(params.target):
            self.best = steps
            return bool(now.rows) or steps >= params.blind_trees
        self._lows.append(low := min([now.loss, *self._lows[-1:]]))
        least = now.loss - NOISE_MARGIN * now.noise
        level = least <= low + params.slack * loss.dispersion(low) / now.rows
        if level and (not rival or beats(now.loss, rival, loss)):
            self.best = steps
        floor = params.progress_floor * loss.constant_loss
        if now.loss - now.noise < (1 - params.progress) * self._mark - floor:
            self._mark, self._marked = now.loss, steps
        patience = (params.patience + self._marked // 5) * (2 if level and now.loss > low else 1)
        return bool(rival and self.hope > rival.loss) or steps - self._marked >= patience

    @property
    def hope(self) -> float:
        """The loss after gaining twice as much again as the later half of the steps did."""
        waited = self._params.patience - self._params.steer_every
        if len(self._lows) < 3 or self._steps - self._first < waited:
            return -math.inf
        low = self._lows[-1]
        return low - 2 * (self._lows[len(self._lows) // 2] - low + NOISE_MARGIN * self.now.noise)
