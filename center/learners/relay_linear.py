"""The relay's linear model: L-BFGS on exact sums, and Newton's method on noised ones."""

import itertools
import math

import numpy as np

from copac.center.learners.relay_sums import RelaySums
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import CLIP, Schema
from copac.common.fitting.boosting import Fit
from copac.common.fitting.linear import constant_linear
from copac.common.fitting.metrics import Metrics
from copac.common.fitting.solver import LBFGS, NoisyNewton
from copac.common.models.model import Linear

GRADIENT_STEPS = 2**31 - 2**21  # of an exact grid, either side of zero
NOISED_STEPS, JOINED_STEPS = 12, 6  # twice the first for more than two classes
HESSIAN_STEPS = 0, 2, 5  # at which the Hessian is asked for too
HESSIAN_SHARE = 0.3  # of the model's privacy budget
FULL_HESSIAN = 300  # features, beyond which only its diagonal is


class RelayLinear:
    def __init__(self, sums: RelaySums, steps: int) -> None:
        job, self._sums, self._steps = sums.job, sums, steps
        self._start = constant_linear(job.schema, job.family).weights.astype(float)
        self._start[-1] += sums.offset
        self._solver = LBFGS(self._start, job.family, sums.rows)

    async def fit(self) -> None:
        """Descends; once the steering rows have joined, from where it was."""
        sums, going = self._sums, False
        if sums.sites.noised:
            solver = NoisyNewton(self._start, sums.job.family, sums.rows)
            await descend_noised(
                sums, solver, min(self._steps, NOISED_STEPS * min(sums.job.schema.outputs, 2))
            )
            weights = solver.point
        else:
            if sums.joined:
                self._solver.restart()
            going = await self._descend(JOINED_STEPS if sums.joined else self._steps)
            weights = self._solver.point
        for model in Linear(weights), Linear(weights + 1e-3):  # a lost question is not asked again
            looked = sums.look(pb.TrialMetrics(model=sums.sites.send(model)))
            if (metrics := await sums.read(looked)) or not (looked and sums.sites):
                break
        sums.keep("linear", Fit(model, metrics or Metrics(0, 0, 0), going))

    async def _descend(self, steps: int) -> bool:
        """Runs the solver on exact gradients, and returns whether it was still improving."""
        sums, solver, bound = self._sums, self._solver, CLIP * self._sums.job.family.max_gradient
        for count in range(steps):
            query, step = pb.Gradient(weights=solver.trial.ravel().tolist()), bound * sums.rows
            asked = sums.sites.sum(
                query, self._start.shape, bound, sums.rows, step / GRADIENT_STEPS
            )
            looked = sums.look(pb.TrialMetrics()) if sums.fits and count % 8 == 7 else None
            try:
                moved = solver.trial - self._start
                if not solver.advance(await asked + ridges(moved)[:, None] * moved):
                    return False
            except SiteLostError:
                solver.restart()
            if (now := await sums.read(looked)) and sums.outclassed(0.9 * now.loss, now.sites):
                return False
            if sums.steps_left < 1:
                break
        return True


async def descend_noised(sums: RelaySums, solver: NoisyNewton, steps: int) -> None:
    """Spends the linear model's share of the privacy budget on a fixed number of steps."""
    schema, loss, sites, start = sums.job.schema, sums.job.family, sums.sites, solver.point
    size, diagonal = schema.features, schema.features > FULL_HESSIAN
    center, radius = center_and_radius(schema, np.zeros(size))
    refreshed = [step for step in HESSIAN_STEPS if step < steps]
    hessian_share = sums.take("linear", HESSIAN_SHARE) / len(refreshed)
    for step in range(steps):
        if sums.steps_left < 1:
            break
        share, bound = sums.take("linear", 1 / (steps - step)), radius * loss.sensitivity()
        query = pb.Gradient(weights=solver.point.ravel().tolist(), radius=radius)
        query.center.extend(center.tolist() if center.any() else ())
        asked = sites.sum(query, start.shape, bound, sums.rows, 0, share)
        try:
            if step in refreshed:
                # Most rows' curvature is near the mean, and a lower bound means less noise.
                most = radius**2 * min(
                    4 * solver.curvature, loss.sensitivity() * 2 * loss.max_hessian, 1
                )
                shape = (size,) if diagonal else (size, size)
                second = pb.Hessian(at=query, diagonal=diagonal)
                hessian = await sites.sum(second, shape, most, sums.rows, 0, hessian_share)
                hessian = uncentred(uncentred(hessian, center).T, center)
                solver.refresh(hessian, sites.noise(most, hessian_share), radius)
            solver.advance(uncentred(await asked, center), sites.noise(bound, share))
        except SiteLostError:
            solver.restart()
        if step == 0 and not diagonal:
            center, radius = center_and_radius(schema, solver.means)


def center_and_radius(schema: Schema, means: Floats) -> tuple[Floats, float]:
    """The features' center, and a typical row's distance from it, given about their means."""
    center = np.zeros(schema.features)
    for span in itertools.compress(schema.spans, schema.text):
        center[span] = (shares := means[span].clip(0)) / max(shares.sum(), 1)
    center = center.astype(np.float32).astype(float)
    return center, math.sqrt(len(schema.columns) + 1 - center @ center)


def uncentred(totals: Floats, center: Floats) -> Floats:
    """Turns sums over centred features, of which the last is 1, into sums over the features."""
    return np.asarray(totals + np.multiply.outer(center, totals[-1]))


def ridges(weights: Floats) -> Floats:
    """Each feature's ridge, whose strength is estimated from the weights' own size."""
    ridge = weights.size / (weights.shape[1] + np.vdot(weights, weights))
    return np.append(np.full(len(weights) - 1, ridge), 0.1 * min(ridge, 1))  # a free intercept
