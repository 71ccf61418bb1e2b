"""The solver of every linear model: L-BFGS (Liu and Nocedal, 1989), or Newton's method.

It is handed one gradient at a time and needs no value of the loss, so the gradients can be sums
over sites.
"""

import math
from collections import deque

import numpy as np

from copac.common.arrays import Floats
from copac.common.families.family import Family

MEMORY = 20
MAX_STEPS = 150
TOLERANCE = 0.015  # the fall in total loss that a step must promise, in rows of a constant model
CALM_STEPS = 3  # in a row within the tolerance, where the Hessian is only estimated
OVERSHOOT = 0.5  # the share of its first slope that a step may end with, uphill
MIN_CURVATURE = 0.01  # the share by which a step must flatten the slope, to tell of the Hessian
DAMPING, MOMENTUM, MAX_REACH = 0.8, 0.3, 1.0  # of a noisy step; the last in scores
DRIFT = 2.0  # the variance of a predicted change in the gradient, over its square
RIDGES = 10 ** np.arange(-2, 3.1, 0.125)
NOISE_FLOOR = 0.7  # added to a noisy Hessian, in units of the noise times the root of its size


class LBFGS:
    """Hand `advance` the gradient at `trial` until it returns False; the result is `point`."""

    def __init__(self, start: Floats, loss: Family, rows: float) -> None:
        self.point = self.trial = start.astype(float)
        self._tolerance = TOLERANCE * loss.constant_loss
        self._scale = 1 / max(rows, 1)  # a guess at the inverse Hessian
        self._gradient: Floats | None = None
        self._pairs: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
        self._calm = 0

    def advance(self, gradient: Floats, hessian: Floats | None = None) -> bool:
        """Takes a step. A Hessian, shared by all outputs, is a matrix or only its diagonal."""
        exact = hessian is not None and hessian.ndim == 2 and gradient.shape[1] == 1
        if self._gradient is not None:
            step = self.trial - self.point
            before, after = np.vdot(self._gradient, step), np.vdot(gradient, step)
            if after > -OVERSHOOT * before:
                self.trial = self.point + step * max(0.1, before / (before - after))
                return True
            if after - before > -MIN_CURVATURE * before and not exact:
                change = gradient - self._gradient
                self._pairs.append((step, change))
                self._scale = (after - before) / np.vdot(change, change)
            else:
                self._pairs.clear()
                self._scale *= 4
        self.point, self._gradient = self.trial, gradient
        step = self._two_loop(-gradient, hessian)
        promise = -np.vdot(gradient, step)
        self.trial = self.point + step / max(1, np.abs(step).max() / (2 + np.abs(self.point).max()))
        self._calm = self._calm + 1 if promise < self._tolerance else 0
        if exact and self._calm:
            self.point = self.trial
        return bool(promise > 0) and self._calm < (1 if exact else CALM_STEPS)

    def restart(self) -> None:
        """Forgets the gradients so far, as the rows have changed, and moves to a new trial."""
        self._gradient, self.trial = None, (self.point + self.trial) / 2 + 1e-3

    def _two_loop(self, direction: Floats, hessian: Floats | None) -> Floats:
        shares = []
        for step, change in reversed(self._pairs):
            shares.append(np.vdot(step, direction) / np.vdot(step, change))
            direction = direction - shares[-1] * change
        if hessian is None:
            direction = direction * self._scale
        elif hessian.ndim == 1:
            direction = direction / hessian[:, None]
        else:
            direction = np.linalg.solve(hessian, direction)
        for (step, change), share in zip(self._pairs, reversed(shares), strict=True):
            direction += (share - np.vdot(change, direction) / np.vdot(step, change)) * step
        return direction


class NoisyNewton:
    """Newton's method for gradients and Hessians with noise, whose differences tell nothing.

    A Kalman filter follows the gradient from step to step, so that its noise averages out. Each
    step heads for the posterior mean, under the ridge with the highest marginal likelihood.
    """

    def __init__(self, start: Floats, loss: Family, rows: float) -> None:
        self.point = self._last = start.astype(float)
        self._rows, self._slope, self._doubt = rows, 0 * self.point, math.inf
        hessian = loss.constant_hessian
        self.curvature = float(hessian.sum())  # of an average row, over all outputs
        self._parts = np.maximum(hessian / self.curvature, 1 / len(hessian) ** 2)  # each output's
        self.refresh(np.full(len(start), rows * self.curvature), 0, len(start))

    def refresh(self, hessian: Floats, noise: float, radius: float) -> None:
        """Takes a Hessian or its diagonal, and raises it by what noise could have taken off."""
        self._level = max(float(hessian.flat[-1]), 2 * noise, 1e-4 * self._rows)  # the intercept's
        self.curvature = self._level / self._rows
        self._axes: Floats | None = None
        if hessian.ndim == 1:  # correlated features add up
            self.means, self._level = np.zeros(len(hessian) - 1), radius * self._level
            self._values = radius * (hessian[:-1].clip(0) + 2 * noise)
            return
        hessian = (hessian + hessian.T) / 2
        self.means = hessian[-1, :-1] / (self._level + 2 * noise)  # of the features
        centred = hessian[:-1, :-1] - self._level * np.outer(self.means, self.means)
        values, self._axes = np.linalg.eigh(centred)
        self._values = values.clip(0) + noise * len(hessian) ** 0.5 * NOISE_FLOOR + 1e-9

    def advance(self, gradient: Floats, noise: float) -> None:
        gain = 1 / (1 + noise**2 / self._doubt)
        self._slope, self._doubt = self._slope + gain * (gradient - self._slope), gain * noise**2
        values = self._values[:, None] * self._parts
        weights = self._turned(self.point[:-1])
        pulls = values * weights - self._turned(
            self._slope[:-1] - np.outer(self.means, self._slope[-1])
        )
        signals = values**2 / RIDGES[:, None, None]
        variances = signals + values + self._doubt
        best = (pulls**2 / variances + np.log(variances)).sum(axis=(1, 2)).argmin()
        slopes = self._turned(pulls / values * signals[best] / variances[best] - weights, back=True)
        intercept = -self._slope[-1] / (self._level * self._parts) - self.means @ slopes
        step = np.vstack([slopes, intercept]) * DAMPING / min(len(intercept), 2)
        # Scores change by about this much, and the quadratic model holds only near by.
        reach = np.sqrt(abs(np.vdot(step, self._times(step))) / self._level)
        step /= max(1, reach / (MAX_REACH + np.abs(self.point).max() / 2))
        step += MOMENTUM * gain * (self.point - self._last)
        self._last, self.point = self.point, self.point + step
        self._slope += (change := self._times(step))
        self._doubt += DRIFT * float(np.mean(change**2)) + 1e-12

    def restart(self) -> None:
        """Moves a little, as the last sums were lost."""
        self.point, self._doubt = self.point + 1e-3, math.inf

    def _turned(self, weights: Floats, back: bool = False) -> Floats:
        """In the terms of the Hessian's axes, or back from them."""
        return weights if self._axes is None else (self._axes if back else self._axes.T) @ weights

    def _times(self, step: Floats) -> Floats:
        """The Hessian times a step."""
        level = self._level * (step[-1] + self.means @ step[:-1])
        slopes = self._turned(self._values[:, None] * self._turned(step[:-1]), back=True)
        return np.asarray(np.vstack([slopes + np.outer(self.means, level), level]) * self._parts)
