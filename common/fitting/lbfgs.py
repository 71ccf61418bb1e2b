"""Quasi-Newton steps by L-BFGS (Liu and Nocedal, 1989).

They need no value of the loss, so one sum of gradients over the sites makes a step.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats
from copac.common.families.family import Family


@dataclass(frozen=True)
class LBFGSParams:
    # So many of the last steps correct the Hessian.
    memory: int = 20
    # A step is small if it promises less than the loss of so many rows under a constant model.
    tolerance: float = 0.015
    # The search ends after so many small steps in a row; after one, if the Hessian is exact.
    small_steps: int = 3
    # A step is taken back if it ends uphill, with more than this share of its first slope.
    overshoot: float = 0.5
    # It is then tried again, with at least this share of its length.
    least_backtrack: float = 0.1
    # A step says something of the Hessian only if it flattens the slope by this share.
    min_curvature: float = 0.01
    # If it does not, the guess at the inverse Hessian grows by this factor.
    growth: float = 4.0
    # No weight moves by more than this, plus the largest weight.
    max_step: float = 2.0


PARAMS = LBFGSParams()


@dataclass(frozen=True)
class Gradient:
    values: Floats  # of shape (features, outputs)
    hessian: Floats | None = None  # shared by all outputs: a matrix, or only its diagonal

    @property
    def has_exact_hessian(self) -> bool:
        return self.hessian is not None and self.hessian.ndim == 2 and self.values.shape[1] == 1


class LBFGS:
    """A step rule that corrects a rough Hessian by the gradient's changes. The result is `point`.

    An exact Hessian needs no correction, and then these are Newton's steps.
    """

    def __init__(self, start: Floats, family: Family, rows: float) -> None:
        self.point: Floats = start.astype(float)
        self.trial = self.point
        self._tolerance = PARAMS.tolerance * family.constant_loss
        self._inverse_hessian = 1 / max(rows, 1)  # a guess, as a multiple of the identity
        self._gradient: Floats | None = None  # at `point`
        # Each is a step, and the change in the gradient over it.
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=PARAMS.memory)
        self._small_steps = 0

    def advance(self, gradient: Gradient, /) -> bool:
        exact = gradient.has_exact_hessian
        if self._gradient is not None:
            step: Floats = self.trial - self.point
            slope_before = float(np.vdot(self._gradient, step))
            slope_after = float(np.vdot(gradient.values, step))
            if slope_after > -PARAMS.overshoot * slope_before:
                level = slope_before / (slope_before - slope_after)  # where the slope would be 0
                self.trial = self.point + step * max(PARAMS.least_backtrack, level)
                return True
            flattening = slope_after - slope_before
            if flattening > -PARAMS.min_curvature * slope_before and not exact:
                change = gradient.values - self._gradient
                self._history.append((step, change))
                self._inverse_hessian = flattening / float(np.vdot(change, change))
            else:
                self._history.clear()
                self._inverse_hessian *= PARAMS.growth
        self.point = self.trial
        self._gradient = gradient.values

        step = self._direction(gradient)
        promised_fall = -np.vdot(gradient.values, step)
        longest = PARAMS.max_step + np.abs(self.point).max()
        self.trial = self.point + step / max(1.0, float(np.abs(step).max() / longest))
        self._small_steps = self._small_steps + 1 if promised_fall < self._tolerance else 0
        if exact and self._small_steps:
            self.point = self.trial
            return False
        return bool(promised_fall > 0) and self._small_steps < PARAMS.small_steps

    def forget(self) -> None:
        self._gradient = None
        self.trial = (self.point + self.trial) / 2

    def _direction(self, gradient: Gradient) -> Floats:
        """Returns the corrected inverse Hessian times minus the gradient, by two loops."""
        direction = -gradient.values
        shares = []
        for step, change in reversed(self._history):
            shares.append(np.vdot(step, direction) / np.vdot(step, change))
            direction = direction - shares[-1] * change
        if gradient.hessian is None:
            direction = direction * self._inverse_hessian
        elif gradient.hessian.ndim == 1:
            direction = direction / gradient.hessian[:, None]
        else:
            direction = np.linalg.solve(gradient.hessian, direction)
        for (step, change), share in zip(self._history, reversed(shares), strict=True):
            direction += (share - np.vdot(change, direction) / np.vdot(step, change)) * step
        return direction
