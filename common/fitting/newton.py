"""Newton steps on an exact Hessian, and the ways in which a convex loss can have no minimum."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats, Ints


@dataclass(frozen=True)
class NewtonParams:
    # The search has converged when the next step's squared length, in standard errors, is under
    # this. That length is the Newton decrement.
    tolerance: float = 1e-8
    # It must also be under this in the standard errors that the starting point had.
    start_tolerance: float = 1e-4
    # There is no minimum once so many steps in a row meet the first test and fail the second.
    flat_steps: int = 4
    # Above this decrement a step can overshoot, so several lengths of it are tried at once.
    far: float = 10.0
    lengths: tuple[float, ...] = (1.0, 0.6, 0.3)
    # A loss may rise by this share of the first one through rounding alone.
    rounding: float = 1e-12
    # A term is aliased if earlier terms leave no more than this share of its curvature.
    aliased_share: float = 1e-9
    # A term is named if its part in a combination is at least this share of the largest part.
    aliased_part: float = 1e-3
    # The same, for a direction in which the loss falls without end.
    diverging_part: float = 0.1


@dataclass(frozen=True)
class Quadratic:
    """A loss at one point, with its derivatives."""

    loss: float
    gradient: Floats
    hessian: Floats
    pearson: float = 0.0  # Pearson's statistic, which a regression needs of its last point


class Newton:
    """A step rule with a backtracking line search. Each row of `trial` is a point to evaluate.

    Of collinear terms, those that come later in `order` stay at their start.

    Near a minimum the decrement is squared with every step, so a step soon vanishes by any
    measure. Under separation the loss flattens too, but the steps keep their length. A far outlier
    can make one or two steps look like that, and so it takes `flat_steps` to tell.
    """

    def __init__(
        self, start: Floats, order: Sequence[int], params: NewtonParams | None = None
    ) -> None:
        self.point = start
        self.trial: Floats = start[None]
        self.converged = False
        self.inverse_hessian: Floats = np.zeros((len(start), len(start)))  # zero where aliased
        self.aliased: dict[int, list[int]] = {}  # each with the terms that it is a combination of
        self._order = order
        self._params = params or NewtonParams()
        self._step = np.zeros_like(start)
        self.forget()

    def forget(self) -> None:
        self._started = False
        self._length = 1.0  # of the longest trial, in Newton steps
        self._flat_steps = 0

    def advance(self, trials: Sequence[Quadratic], /) -> bool:
        params = self._params
        if not self._started:
            self._started = True
            self._first = self.current = trials[0]
            self.aliased = find_aliased(self._first.hessian, self._order, params)
        best = int(np.argmin(np.nan_to_num([trial.loss for trial in trials], nan=np.inf)))
        if trials[best].loss <= self.current.loss + params.rounding * abs(self._first.loss):
            self.point = self.trial[best]
            self.current = trials[best]
            self._length = 1.0
        else:
            self._length *= params.lengths[-1] / 2

        if not self._invert_hessian():
            return False
        self._step = step = -self.inverse_hessian @ self.current.gradient
        decrement = -step @ self.current.gradient
        if decrement >= params.tolerance:
            self._flat_steps = 0
        elif step @ self._first.hessian @ step > params.start_tolerance:
            self._flat_steps += 1
        else:
            self.point = self.point + step
            self.converged = True
            return False

        may_overshoot = decrement > params.far or self._length < 1
        lengths = params.lengths if may_overshoot else params.lengths[:1]
        self.trial = self.point + np.outer(self._length * np.array(lengths), step)
        return self._flat_steps < params.flat_steps

    def diverging(self) -> Ints:
        """Returns the terms that were still growing, where the search did not converge."""
        standard_step = self._step * np.sqrt(self._first.hessian.diagonal().clip(0))
        return large_parts(standard_step, self._params.diverging_part)

    def _invert_hessian(self) -> bool:
        """Inverts the Hessian of the terms that are not aliased. Returns False if singular."""
        free = [j for j in range(len(self.point)) if j not in self.aliased]
        block = np.ix_(free, free)
        try:
            root = np.linalg.inv(np.linalg.cholesky(self.current.hessian[block]))
        except np.linalg.LinAlgError:
            return False
        self.inverse_hessian[block] = root.T @ root
        return True


def find_aliased(
    hessian: Floats, order: Sequence[int], params: NewtonParams
) -> dict[int, list[int]]:
    """Finds the terms that are linear combinations of earlier ones, by the sweep operator."""
    swept = hessian.copy()
    kept: list[int] = []
    aliased: dict[int, list[int]] = {}
    least = params.aliased_share * hessian.diagonal().max()  # the terms are in standard units
    for j in order:
        if hessian[j, j] <= least:  # the term does not vary
            aliased[j] = []
        elif swept[j, j] <= least:
            aliased[j] = [kept[i] for i in large_parts(swept[kept, j], params.aliased_part)]
        else:
            column = swept[:, j] / swept[j, j]
            swept -= np.outer(column, swept[j])
            swept[j] = swept[:, j] = column
            kept.append(j)
    return aliased


def large_parts(direction: Floats, share: float) -> Ints:
    """Returns the places of the entries that are at least a share of the largest."""
    sizes = np.abs(direction)
    return np.flatnonzero(sizes >= share * sizes.max(initial=0))
