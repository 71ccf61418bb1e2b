"""Stacking (Wolpert, 1992): weights for a few models' scores, fitted on the validation rows.

For a single model this is calibration (Platt, 1999). The validation rows are the steering rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.center.learners.relay_sums import RelaySums
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.fitting.solver import minimize
from copac.common.models.model import Blend, Model

EXACT_BOUND = 1e4  # on a row's part in an exact sum


@dataclass(frozen=True)
class BlendParams:
    # Under noise, a row weighs less once each member's score is about this large.
    score_radius: float = 2.5
    # A member with a smaller weight is left out, unless it is the last.
    least_weight: float = 0.04
    # The quadratic model holds only near by, so a step changes a weight by at most this factor.
    most_change: float = 4.0


PARAMS = BlendParams()


@dataclass(frozen=True)
class Prior:
    """A normal prior on the weights, and on the bias of a single output."""

    weights: Floats
    spread: float
    bias_spread: float  # 0 allows no bias, so that a blend of one keeps its classes
    steps: int


async def stack(sums: RelaySums, members: Sequence[Model], prior: Prior) -> tuple[Floats, Floats]:
    """Returns the most probable weights and bias, by Newton's method. No weight is negative."""
    objective = BlendObjective(sums, members, prior)
    rule = BlendNewton(objective.prior_mean, len(members))
    await minimize(objective, rule, prior.steps, stop=lambda: objective.cut_off)
    weights = rule.trial[: len(members)]
    weights[weights < min(PARAMS.least_weight, weights.max())] = 0
    if not prior.bias_spread:
        return weights, np.zeros_like(sums.job.family.constant)
    return weights, objective.bias(rule.trial)


@dataclass(frozen=True)
class BlendDerivatives:
    gradient: Floats
    hessian: Floats


class BlendObjective:
    """The negative log posterior of a point: the members' weights, and a single output's bias."""

    def __init__(self, sums: RelaySums, members: Sequence[Model], prior: Prior) -> None:
        family = sums.job.family
        self._sums = sums
        self._members = members
        self.cut_off = False  # whether an exact sum was lost, which may not be asked for again
        self._share = sums.steering_privacy / prior.steps
        self.prior_mean = prior.weights.astype(float)
        self._prior_spreads = np.full(len(members), prior.spread)
        if len(family.constant) == 1:
            self.prior_mean = np.append(self.prior_mean, 0)
            self._prior_spreads = np.append(self._prior_spreads, prior.bias_spread or 1e-9)
        # Scores are weighed as departures from a constant model's, which no weight should move.
        self._center = family.constant if prior.bias_spread else np.zeros_like(family.constant)
        mean_loss = sums.leader.metrics.loss if sums.fits else family.constant_loss
        self._dispersion = family.dispersion(mean_loss)
        if sums.sites.noised:
            self._radius = PARAMS.score_radius * math.sqrt(len(members) + 1)
            self._bound = self._radius * family.blend_gradient_bound
        else:
            self._radius = 0
            self._bound = EXACT_BOUND

    def bias(self, point: Floats) -> Floats:
        """Returns the bias of the blend that a point stands for."""
        weights, shift = np.split(point, [len(self._members)])
        return np.asarray(self._center * (1 - weights.sum()) + shift.sum())

    async def __call__(self, point: Floats) -> BlendDerivatives | None:
        sums, sites, count = self._sums, self._sums.sites, len(self._members)
        unit = weight_unit(point, count)
        at = sites.recipe(Blend(self._members, point[:count], self.bias(point)))
        query = pb.BlendSums(at=at, radius=self._radius, unit=unit)
        shape = (len(point), len(point) + 1)
        step = sums.fine_step(self._bound)
        try:
            totals = await sums.sum(query, shape, self._bound, step, self._share)
        except SiteLostError:
            self.cut_off = not sites.noised
            return None
        noise = sums.noise(self._bound, self._share)
        gradient = totals[:, 0]
        hessian = totals[:, 1:] * (self._radius or 1)
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        curvatures = curvatures.clip(0) + noise * self._radius + 1e-9

        # The sums are derivatives in the blend's own weights and bias, and not in the point's.
        jacobian = np.eye(len(point))
        jacobian[:count, :count] /= unit
        jacobian[:count, count:] = -self._center[0]
        # Along each axis, noise adds to the gradient's variance as a larger dispersion would.
        weighted_axes = jacobian @ (axes / (self._dispersion + noise**2 / curvatures))
        prior_gradient = (point - self.prior_mean) / self._prior_spreads**2
        prior_hessian = np.diag(self._prior_spreads**-2.0)
        return BlendDerivatives(
            gradient=weighted_axes @ (axes.T @ gradient) + prior_gradient,
            hessian=(weighted_axes * curvatures) @ (jacobian @ axes).T + prior_hessian,
        )


class BlendNewton:
    """A step rule that keeps the first `count` entries from being negative. It ends at `trial`."""

    def __init__(self, start: Floats, count: int) -> None:
        self.trial = start.copy()
        self._count = count

    def advance(self, derivatives: BlendDerivatives, /) -> bool:
        step = self._constrained_minimum(derivatives) - self.trial
        changes = step[: self._count] / weight_unit(self.trial, self._count)
        most_rise, most_fall = PARAMS.most_change - 1, 1 - 1 / PARAMS.most_change
        excess = max(changes.max() / most_rise, -changes.min() / most_fall)
        self.trial = self.trial + step / max(excess, 1)
        return True

    def forget(self) -> None:
        """Does nothing, as a step uses no earlier derivatives."""

    def _constrained_minimum(self, derivatives: BlendDerivatives) -> Floats:
        """Minimises the quadratic model, and holds the smallest weight at zero while it is small.

        Non-negative least squares would keep tiny weights, and so members that cost more than
        they add. It would also make every job import `scipy.optimize`.
        """
        hessian = derivatives.hessian
        target = hessian @ self.trial - derivatives.gradient
        free = np.ones(len(target), bool)
        while True:
            point = np.zeros(len(target))
            point[free] = np.linalg.solve(hessian[free][:, free], target[free])
            kept = np.flatnonzero(free[: self._count])
            smallest = kept[point[kept].argmin()]
            if point[smallest] >= PARAMS.least_weight or len(kept) == 1:
                least = PARAMS.least_weight * weight_unit(self.trial, self._count)
                point[smallest] = max(point[smallest], least)  # which keeps the rows' order
                return point
            free[smallest] = False


def weight_unit(point: Floats, count: int) -> float:
    """Returns the unit in which weights change. A single member's scores can have any size."""
    return float(point[0]) if count == 1 else 1.0
