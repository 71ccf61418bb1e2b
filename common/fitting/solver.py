"""L-BFGS for logistic regression, fed one summed gradient at a time.

It uses gradients alone, so sites need send no loss.
"""

from collections import deque

import numpy as np

from copac.common.arrays import Floats

MEMORY = 20
MOST_STEPS = 150
SETTLED = 0.01  # the fall in total log loss that a further step must promise


class LBFGS:
    """Ask for the gradient at `trial`, hand it to `advance`, and read the result in `point`."""

    def __init__(self, start: Floats, rows: float, ridge: float | None = None) -> None:
        self.point = self.trial = self._start = start.astype(float)
        self._ridge = ridge
        self._scale = 1 / max(rows, 1)  # a guess at the inverse curvature
        self._gradient: Floats | None = None
        self._pairs: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)
        self._calm = 0

    def advance(self, gradient: Floats) -> bool:
        """Takes the gradient of the rows' total loss. Returns whether to go on."""
        gradient = gradient + self._penalty(self.trial - self._start)
        if self._gradient is not None:
            step = self.trial - self.point
            before, after = np.vdot(self._gradient, step), np.vdot(gradient, step)
            if after > -0.5 * before:  # it overshot the lowest point on this line
                self.trial = self.point + step * max(0.1, before / (before - after))
                return True
            if after - before > -0.01 * before:
                change = gradient - self._gradient
                self._pairs.append((step, change))
                self._scale = (after - before) / np.vdot(change, change)
            else:  # no curvature to go by
                self._pairs.clear()
                self._scale *= 4
        self.point, self._gradient = self.trial, gradient
        step = self._newton(-gradient)
        promise = -np.vdot(gradient, step)
        self.trial = self.point + step / max(1, np.abs(step).max() / (2 + np.abs(self.point).max()))
        self._calm = self._calm + 1 if promise < SETTLED else 0
        return bool(promise > 0) and self._calm < 3

    def _penalty(self, moved: Floats) -> Floats:
        """Unless it was fixed, the ridge eases as the rows prove large weights right."""
        ridge = self._ridge or moved.size / (moved.shape[1] + np.vdot(moved, moved))
        pull = ridge * moved
        pull[-1] = 0.1 * min(ridge, 1) * moved[-1]  # the intercept is all but free
        return pull

    def _newton(self, direction: Floats) -> Floats:
        shares = []
        for step, change in reversed(self._pairs):
            shares.append(np.vdot(step, direction) / np.vdot(step, change))
            direction = direction - shares[-1] * change
        direction = direction * self._scale
        for (step, change), share in zip(self._pairs, reversed(shares), strict=True):
            direction += (share - np.vdot(change, direction) / np.vdot(step, change)) * step
        return direction
