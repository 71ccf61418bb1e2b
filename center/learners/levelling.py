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
from copac.center.privacy_budget import SIDE_SHARE
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.families.logistic import output_probabilities
from copac.common.families.quantity import SIZE_BANDS, Quantity
from copac.common.fitting.metrics import SIGNIFICANT
from copac.common.models.model import Model


@dataclass(frozen=True)
class LevellingParameters:
    rare_information: float = 0.25  # a row has less where under about 7% of the rows are events
    chance_per_noise: float = 4.0  # the labels' own chance is to be so many times the noise
    first_band: float = 3.0  # in standard deviations of the label


PARAMS = LevellingParameters()


def levelling_share(sums: RelaySums, privacy: float) -> float:
    """Returns the part of this share of the budget that the level needs, which is often none.

    It needs some if noised sums clip a quantity, cap a subject's rows, or seek a rare event. With
    very few events it gets up to half, as little else can be learned from them.
    """
    family = sums.job.family
    rare = family.information < PARAMS.rare_information
    if not sums.sites.noised or (family.categorical and sums.levelling_cap == 1 and not rare):
        return 0
    chance = math.sqrt(sums.all_rows * family.constant_hessian.sum())
    noise = sums.sites.noise(sums.levelling_cap * event_size(sums), share=1)
    needed = (PARAMS.chance_per_noise * noise / chance) ** 2
    return min(max(needed, SIDE_SHARE * privacy), privacy / 2)


def event_size(sums: RelaySums) -> float:
    """Returns about the largest residual of the rows that make up the label's mean.

    An amount that is mostly zero has few such rows, which lie many standard deviations out.
    """
    if sums.job.family.categorical:
        return 1
    return PARAMS.first_band / math.sqrt(sums.job.varying_share)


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
    """Returns the score's excess, from sums of the residuals and of the predictions."""
    sites, cap = sums.sites, sums.levelling_cap
    query.radius = radius = PARAMS.first_band
    totals = await sites.sum(query, (2, SIZE_BANDS), radius, sums.all_rows, 0, share, cap)
    noise = sites.noise(radius * cap, share)
    rows = sums.all_rows * sums.job.subject_sizes.kept_share(cap)
    residual, residual_noise = total_of_bands(totals[0], noise)
    prediction, _ = total_of_bands(totals[1], noise)
    return np.array(
        [family.excess_score(residual / rows, prediction / rows, residual_noise / rows)]
    )


def total_of_bands(totals: Floats, noise: float) -> tuple[float, float]:
    """Adds up sums in bands of size, to one past the last that clearly has rows.

    It also returns the total's noise. A band's noise is in proportion to its size, so no bound need
    be known beforehand. A far band is unlikely to have rows, and so must be the clearer.
    """
    bands = np.arange(len(totals))
    clear = bands[np.abs(totals) > noise * (SIGNIFICANT + bands / 2)]
    sizes = 2.0 ** bands[: clear.max(initial=0) + 2]
    return float(sizes @ totals[: len(sizes)]), noise * math.hypot(*sizes)
