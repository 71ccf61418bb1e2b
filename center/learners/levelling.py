"""Shifts a model's scores so that its mean prediction is that of the training rows.

Two bounds on a noised sum bias a model's level. Clipping lowers a skewed quantity's mean, and a
cap on each subject's rows underweighs the subjects who come often. Where events are rare, the noise
itself leaves the level unsure. The steering rows are too few to mend these. One sum of a few
numbers can bear wider bounds, and so puts the level right.
"""

import math
from dataclasses import dataclass

import numpy as np

from copac.center.learners.relay_sums import RelaySums
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.families.logistic import output_probabilities
from copac.common.families.quantity import OCTAVES, Quantity
from copac.common.models.model import Model


@dataclass(frozen=True)
class LevellingParameters:
    rare_information: float = 0.25  # a row has less where under about 7% of the rows are events
    # A typical residual is taken to be at least this, in standard deviations of the label.
    least_typical_residual: float = 0.1
    least_first_octave: float = 3.0  # in standard deviations of the label


PARAMS = LevellingParameters()


def level_is_unsure(sums: RelaySums) -> bool:
    """Tells whether noised sums clip a quantity, cap a subject's rows, or seek a rare event."""
    family = sums.job.family
    rare = family.information < PARAMS.rare_information
    return sums.sites.noised and (not family.categorical or sums.levelling_cap > 1 or rare)


async def excess_scores(sums: RelaySums, model: Model, share: float) -> Floats:
    """Returns by how much each of a model's scores is too high, for a share of the budget."""
    family = sums.job.family
    query = pb.ResidualTotal(model=sums.sites.send(model))
    try:
        if isinstance(family, Quantity):
            return await excess_for_quantity(sums, family, query, share)
        return await excess_for_classes(sums, query, share)
    except SiteLostError:
        return np.zeros(sums.job.schema.outputs)


async def excess_for_classes(sums: RelaySums, query: pb.ResidualTotal, share: float) -> Floats:
    """Returns the logarithm of each class's expected over its observed rows.

    A rare class's Hessian is about its expected rows. For others this is about a Newton step.
    """
    sites, cap, outputs = sums.sites, sums.levelling_cap, sums.job.schema.outputs
    bound = math.sqrt(min(outputs, 2))  # no row's gradient and Hessian are longer together
    gradient, hessian = await sites.sum(query, (2, outputs), bound, sums.all_rows, 0, share, cap)
    noise = sites.noise(bound * cap, share)
    # Of an output that most rows have, it is the other rows that are counted.
    signs = np.where(output_probabilities(sums.job.family.constant[None])[0] < 0.5, 1, -1)
    expected = hessian.clip(0)
    observed = (expected - signs * gradient).clip(0)
    step = signs * np.log((expected + noise) / (observed + noise))
    # Several outputs all move at once, and so each goes less far.
    return np.asarray(step if outputs == 1 else step * (outputs - 1) / outputs)


async def excess_for_quantity(
    sums: RelaySums, family: Quantity, query: pb.ResidualTotal, share: float
) -> Floats:
    """Returns the score's excess, from sums in octaves of the residuals' size.

    An octave's noise is in proportion to its size, so no bound need be known beforehand. The
    octaves are added up to one past the last that clearly has rows.
    """
    sites, cap = sums.sites, sums.levelling_cap
    query.radius = radius = first_octave(sums)
    totals = await sites.sum(query, (OCTAVES, 2), radius, sums.all_rows, 0, share, cap)
    noise = sites.noise(radius * cap, share)
    # A far octave is unlikely to have rows, and its noise is large, so it must be the clearer.
    octaves = np.arange(OCTAVES)
    clear = octaves[np.abs(totals[:, 0]) > noise * (3 + octaves) / 2]
    sizes = 2.0 ** octaves[: clear.max(initial=0) + 2]
    rows = sums.all_rows * sums.job.subject_sizes.kept_share(cap)
    residual, prediction = sizes @ totals[: len(sizes)] / rows
    noise *= math.hypot(*sizes) / rows
    return np.array([family.excess_score(residual, prediction, noise)])


def first_octave(sums: RelaySums) -> float:
    """Returns a size that grows with the rows, so that its noise stays under their own chance."""
    metrics = sums.leader.metrics
    typical = max(math.sqrt(metrics.error), PARAMS.least_typical_residual) if metrics.rows else 1
    return max(typical * math.sqrt(sums.rows) / sums.levelling_cap / 4, PARAMS.least_first_octave)
