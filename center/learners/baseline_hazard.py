"""Fits the baseline hazard to a finished model's scores.

The schema's baseline knows no feature. It falls too fast, as the rows at high risk leave first,
and clipping biases the level of the scores. One sum of a few numbers puts both right.
"""

from copac.center.learners.relay_sums import RelaySums
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.models.model import Model
from copac.common.models.survival import with_baseline
from copac.common.stats.hazard import BaselineHazard

ROW_BOUND = 2.0  # under noise; a row's expected events are spread over the intervals, and few pass
EXACT_BOUND = 64.0  # on the mean row of a site
EXACT_STEP = 2.0**-8


async def with_fitted_baseline(sums: RelaySums, model: Model, share: float) -> Model:
    """Returns the model with a baseline of its own, for a share of the budget."""
    sites, survival, cap = sums.sites, sums.job.schema.wire.survival, sums.levelling_cap
    baseline = BaselineHazard.of(survival)
    bound = ROW_BOUND if sites.noised else EXACT_BOUND
    query = pb.SumHazards(model=sites.send(model))
    shape = (2 * len(baseline.rates),)
    try:
        totals = await sites.sum(query, shape, bound, 2 * sums.all_rows, EXACT_STEP, share, cap)
    except SiteLostError:
        return model
    noise = sites.noise(bound * cap, share) if share else 0
    return with_baseline(model, baseline.refitted(totals, noise), survival)
