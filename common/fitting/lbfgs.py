"""Quasi-Newton steps by L-BFGS (Liu and Nocedal, 1989).

They need no value of the loss, so one sum of gradients over the sites makes a step.
"""

from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats
from copac.common.families.family import Family
from copac.common.fitting.early_stopping import PATIENCE


@dataclass(frozen=True)
class LBFGSParams:
    # A step is small if it promises less than the loss of so many rows under a constant model.
    # The search ends after `PATIENCE` of those in a row; after one, if the Hessian is exact.
    tolerance: float = 0.015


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
        self._history: list[tuple[Floats, Floats]] = []
        self._small_steps = 0

    def advance(self, gradient: Gradient, /) -> bool:
        exact = gradient.has_exact_hessian
        if self._gradient is not None:
            step: Floats = self.trial - self.point
            slope_before = float(np.vdot(self._gradient, step))
            slope_after = float(np.vdot(gradient.values, step))
            if slope_after > -slope_before / 2:  # it ends well uphill, so half of it is tried
                self.trial = self.point + step / 2
                return True
            flattening = slope_after - slope_before
            if flattening > 0 and not exact:
                change = gradient.values - self._gradient
                self._history.append((step, change))
                self._inverse_hessian = flattening / float(np.vdot(change, change))
            else:
                self._history.clear()
                self._inverse_hessian *= 2
        self.point = self.trial
        self._gradient = gradient.values

        step = self._direction(gradient)
        promised_fall = -np.vdot(gradient.values, step)
        longest = 1 + np.abs(self.point).max()  # so the largest weight may about double
        self.trial = self.point + step / max(1.0, float(np.abs(step).max() / longest))
        self._small_steps = self._small_steps + 1 if promised_fall < self._tolerance else 0
        if exact and self._small_steps:
            self.point = self.trial
            return False
        return bool(promised_fall > 0) and self._small_steps < PATIENCE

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
