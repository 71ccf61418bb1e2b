"""The solver of every linear model: L-BFGS (Liu and Nocedal, 1989), or Newton's method.

It is handed one gradient at a time and needs no value of the loss, so the gradients can be sums
over sites.
"""

from collections import deque

import numpy as np

from copac.common.arrays import Floats
from copac.common.losses.loss import Loss

MEMORY = 20
MAX_STEPS = 150
TOLERANCE = 0.015  # the fall in total loss that a step must promise, in rows of a constant model
CALM_STEPS = 3  # in a row within the tolerance, where the Hessian is only estimated
OVERSHOOT = 0.5  # the share of its first slope that a step may end with, uphill
MIN_CURVATURE = 0.01  # the share by which a step must flatten the slope, to tell of the Hessian
DAMPING, MOMENTUM, MAX_REACH = 0.8, 0.3, 1.0  # of a noisy step; the last in scores
NOISE_FLOOR = 0.7  # added to a noisy Hessian, in units of the noise times the root of its size


class LBFGS:
    """Hand `advance` the gradient at `trial` until it returns False; the result is `point`."""

    def __init__(self, start: Floats, loss: Loss, rows: float) -> None:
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

    It takes damped steps with momentum, and `point` is the mean of the later ones (Polyak, 1990).
    """

    def __init__(self, start: Floats, loss: Loss, rows: float) -> None:
        self.point = self.trial = self._last = start.astype(float)
        self._rows, self._trials = rows, list[Floats]()
        _, (hessian,) = loss.row_derivatives(np.zeros(1), loss.constant[None])
        self.curvature = float(hessian.sum())  # of an average row, over all outputs
        self._parts = np.maximum(hessian / self.curvature, 1 / len(hessian) ** 2)  # each output's
        self._hessian: Floats = np.full(len(start), rows * self.curvature * len(start))

    def refresh(self, hessian: Floats, noise: float, radius: float) -> None:
        """Takes a Hessian or its diagonal, and raises it by what noise could have taken off."""
        floor = 2 * noise / self._rows
        self.curvature = max(float(hessian.flat[-1]) / self._rows, floor, 1e-4)
        if hessian.ndim == 1:  # correlated features add up
            self._hessian = radius * (hessian.clip(0) + 2 * noise)
        else:
            values, axes = np.linalg.eigh((hessian + hessian.T) / 2)
            self._hessian = (
                axes * (values.clip(0) + noise * len(values) ** 0.5 * NOISE_FLOOR) @ axes.T
            )

    def advance(self, gradient: Floats, ridges: Floats) -> None:
        steps = []
        for part, column in zip(self._parts, gradient.T, strict=True):
            if self._hessian.ndim == 1:
                steps.append(column / (part * self._hessian + ridges))
            else:
                steps.append(np.linalg.solve(part * self._hessian + np.diag(ridges), column))
        step = np.transpose(steps) * (DAMPING if len(steps) == 1 else DAMPING / 2)
        # Scores change by about this much, and the quadratic model holds only near by.
        reach = np.sqrt(abs(np.vdot(step, gradient)) / (self._rows * self.curvature))
        step /= max(1, reach / (MAX_REACH + np.abs(self.trial).max() / 2))
        self._last, self.trial = (
            self.trial,
            self.trial - step + MOMENTUM * (self.trial - self._last),
        )
        self._trials.append(self.trial)
        self.point = np.mean(self._trials[len(self._trials) // 2 :], axis=0)

    def restart(self) -> None:
        """Moves to a new trial, as the last one's sums were lost."""
        self.trial = self.trial + 1e-3
