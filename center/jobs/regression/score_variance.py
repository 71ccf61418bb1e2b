"""Estimates the variance of a subject's weighted score under noise: the middle of the sandwich.

By the model it is the mean of w²H. That is asked as the Hessian, the mean of wH, less the mean of
w(1 − w)H, which has a smaller bound and so less noise. For independent events this is all.

Quantities, and repeated rows, may vary more than the model says, and more in some directions. The
trace of their variance is measured in full. Its shape is measured from residuals that are clipped
closer, and for independent rows is drawn towards the model's as far as the noise calls for.
"""

import math
from dataclasses import dataclass

import numpy as np

from copac.center.jobs.regression.score_sums import (
    ScoreBounds,
    ScoreSums,
    TooNoisyError,
    with_floor,
)
from copac.center.jobs.regression.sizes import SizeCounts
from copac.common import pb
from copac.common.arrays import Floats


@dataclass(frozen=True)
class VarianceParams:
    # The weights of the three sums in the budget, on the scale of `LastSteps`.
    shortfall: float = 1.5
    trace: float = 3
    shape: float = 5
    shape_quantile: float = 0.97  # at which residuals are clipped for the shape
    # Independent rows' variance is taken to differ from the model's by about this share.
    model_error: float = 0.3
    most_shape_error: float = 0.4  # from noise, in an entry, as a share of the diagonal

    def weight(self, is_bernoulli: bool) -> float:
        return self.shortfall if is_bernoulli else self.shortfall + self.trace + self.shape


VARIANCE = VarianceParams()


@dataclass(frozen=True)
class ScoreVariance:
    matrix: Floats
    dispersion: float = 1.0  # its trace over the model's
    error: float = 0.0  # that the noise leaves in it, as a share


async def score_variance(
    sums: ScoreSums, hessian: Floats, bounds: ScoreBounds, residuals: SizeCounts | None, unit: float
) -> ScoreVariance:
    """Measures it at the point that the sites were last told. A weight of 1 spends `unit`."""
    weighting = bounds.weighting
    query = pb.Curvature(weighting=weighting, shortfall=True)
    shortfall = sums.matrix(query, weighting.curvature / 4, unit * VARIANCE.shortfall)
    least = np.linalg.eigvalsh(hessian)[0] / 4
    if residuals is None:
        return ScoreVariance(with_floor(hessian - await shortfall, least))

    # Where events are rare, the quantile is among the other rows, and would clip them all.
    closer = max(residuals.quantile(VARIANCE.shape_quantile), math.sqrt(residuals.mean_square()))
    closer = min(closer, bounds.residual)
    shape_terms = (closer * weighting.reach) ** 2, unit * VARIANCE.shape
    trace_terms = bounds.score**2, unit * VARIANCE.trace
    asked = sums.mean(pb.ScoreSquares(weighting=weighting), (1,), *trace_terms)
    squares = pb.ScoreSquares(weighting=weighting, largest_residual=closer)
    shape = await sums.matrix(squares, *shape_terms)
    by_model = with_floor(hessian - await shortfall, least)
    if np.trace(shape) <= 0:
        raise TooNoisyError

    # Clipping only lowers a trace, so the shape's is a floor, with less noise.
    trace = max((await asked).item(), float(np.trace(shape)))
    shape_error = sums.noise(*shape_terms) * sums.size / np.trace(shape)
    trust = 1.0
    if not sums.model.has_repeats:
        trust = 1 / (1 + (shape_error / VARIANCE.model_error) ** 2)
    if trust * shape_error > VARIANCE.most_shape_error:
        raise TooNoisyError
    shape = with_floor(shape, sums.noise(*shape_terms))
    blend = trust * shape / np.trace(shape) + (1 - trust) * by_model / np.trace(by_model)
    error = math.hypot(sums.noise(*trace_terms) / trace, math.sqrt(trust) * shape_error)
    return ScoreVariance(trace * blend, trace / np.trace(by_model), error)
