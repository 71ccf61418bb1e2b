"""Shifts a model's scores so that its mean prediction is that of the training rows.

Two bounds on a noised sum bias a model's level. Clipping lowers a skewed quantity's mean, and a
cap on each subject's rows underweighs the subjects who come often. The steering rows are too few
to mend either. One sum of a few numbers can bear wider bounds, and so puts the level right.
"""

import math
from dataclasses import dataclass

import numpy as np

from copac.center.learners.relay_sums import RelaySums
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.families.quantity import Quantity
from copac.common.models.model import Model


@dataclass(frozen=True)
class LevellingParameters:
    # A quantity's residuals are clipped between so many typical ones.
    least_residual_bound: float = 5.0
    most_residual_bound: float = 64.0
    # A typical residual is taken to be at least this, in standard deviations of the label.
    least_typical_residual: float = 0.1


PARAMS = LevellingParameters()


def level_is_biased(sums: RelaySums) -> bool:
    """Tells whether the fit's sums clip a quantity, or cap the rows of a subject."""
    return sums.sites.noised and (not sums.job.family.categorical or sums.levelling_cap > 1)


async def excess_scores(sums: RelaySums, model: Model, share: float) -> Floats:
    """Returns by how much each of a model's scores is too high, for a share of the budget."""
    family = sums.job.family
    outputs = sums.job.schema.outputs
    sites = sums.sites
    cap = sums.levelling_cap
    query = pb.ResidualTotal(model=sites.send(model))
    try:
        if isinstance(family, Quantity):
            bound = residual_bound(sums)
            (total,) = await sites.sum(query, (1,), bound, sums.all_rows, 0, share, cap)
            rows = sums.all_rows * sums.job.subject_sizes.kept_share(cap)
            noise = sites.noise(bound * cap, share)
            return np.array([family.excess_score(float(total / rows), noise / rows)])
        bound = math.sqrt(min(outputs, 2))  # no row's gradient and Hessian are longer together
        totals = await sites.sum(query, (2, outputs), bound, sums.all_rows, 0, share, cap)
    except SiteLostError:
        return np.zeros(outputs)

    # One step of Newton's method. Several outputs all move at once, and so each goes less far.
    gradient, hessian = totals
    step = gradient / (hessian.clip(0) + sites.noise(bound * cap, share))
    return np.asarray(step if outputs == 1 else step * (outputs - 1) / outputs)


def residual_bound(sums: RelaySums) -> float:
    """Returns a bound that grows with the rows, so that the noise stays under their own chance."""
    metrics = sums.leader.metrics
    typical = max(math.sqrt(metrics.error), PARAMS.least_typical_residual) if metrics.rows else 1
    multiple = max(math.sqrt(sums.rows) / sums.levelling_cap / 2, PARAMS.least_residual_bound)
    return typical * min(multiple, PARAMS.most_residual_bound)
