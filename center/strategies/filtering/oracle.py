"""Asks sites for their gradients and signatures, and hands them their models.

A point is a linear model's weights as one flat row, in the units of `--scaling`. An array of points
has a row for each site.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from copac.center.job import Delivery, Job
from copac.center.sites import FLOAT_BYTES, SiteLostError
from copac.common import pb
from copac.common.arrays import Floats, Ints, Mask
from copac.common.errors import require
from copac.common.fitting.linear import constant_linear
from copac.common.models.model import Linear

DIVERGED_WEIGHT = 1e9  # in standard units, no weight gets here but by diverging
MODEL_OVERHEAD_BYTES = 24  # the most that go around a model's weights
CHUNKING_MARGIN = 1.01  # the most by which a message grows when it is sent in chunks


class GradientOracle:
    """Gives the gradients of the sites that have a neighbour. A site with none sends no gradient.

    Those sites are known by their places in `sites`, and `included` marks them among all.
    """

    def __init__(self, job: Job, sites: list[str], near: Mask, with_metrics: bool) -> None:
        self._job = job
        self._with_metrics = with_metrics
        self._units = weight_units(job)
        self.included = near.sum(axis=1) > 1
        self.sites = [site for site, included in zip(sites, self.included, strict=True) if included]
        self.set_neighbourhoods(near)
        # Each site's loss has a ridge of this strength, which pulls towards this point.
        self.ridge = np.zeros(len(self.sites))
        self.ridge_centers = np.zeros((len(self.sites), len(self._units)))
        self.steering_totals: dict[str, Floats] = {}  # each site's metrics at its own point

    def set_neighbourhoods(self, near: Mask) -> None:
        near = near[np.ix_(self.included, self.included)]
        self.neighbourhood_sizes: Ints = near.sum(axis=1)
        self.weights: Floats = near / self.neighbourhood_sizes[:, None]  # Λ

    async def gradients(self, places: Ints, points: Floats, at_own_point: Mask) -> Floats:
        """Returns each of these sites' gradient at the point given for it, in one step."""
        sites = self._job.sites
        size = len(self._units)
        queries = {
            self.sites[place]: pb.Gradient(weights=weights)
            for place, weights in zip(places, (points * self._units).tolist(), strict=True)
        }
        sites.next_step()
        question = sites.numbers(queries, size)
        if self._with_metrics:
            measuring = sites.only(self.sites[place] for place in places[at_own_point])
            self.steering_totals |= await measuring.numbers(pb.TrialMetrics(), 3)
        replies = await question
        if len(replies) < len(queries):
            raise SiteLostError
        gradients: Floats = np.array([replies[site] for site in queries]) * self._units
        return gradients + self.ridge[places, None] * (points - self.ridge_centers[places])


StepRule: TypeAlias = Callable[[GradientOracle, Floats, Floats], Awaitable[Floats]]
"""From each site's point and a bound on its loss's curvature, gives the step to subtract."""


def has_diverged(job: Job, points: Floats) -> bool:
    """Tells whether the points have run away, and if so says it in the report."""
    if np.abs(points).max() < DIVERGED_WEIGHT:
        return False
    job.note("The descent diverged and was stopped: lower --step-size.")
    return True


def weight_units(job: Job) -> Floats:
    """Returns the factors that turn a point into a model's weights."""
    return job.schema.units(job.settings.scaling).repeat(job.schema.outputs)


def constant_points(job: Job, sites: int) -> Floats:
    """Returns the constant model's point, once for each of so many sites."""
    point = constant_linear(job.schema, job.family).weights.ravel()
    return np.tile(point, (sites, 1)).astype(float)


async def ask_signatures(job: Job, sites: list[str], query: pb.Describe) -> list[pb.SiteSignature]:
    """Returns every site's reply, in order. Raises if a site is lost."""
    size = len(weight_units(job)) if query.signature else 0

    def check(site: str, reply: pb.SiteSignature) -> None:
        require(len(reply.signature) == size, "a signature has the wrong size")
        sound = reply.smoothness >= 0 and reply.variance >= 0 and reply.dispersion > 0
        require(sound, "a wrong scale")

    replies = await job.sites.only(sites).each(query, pb.SiteSignature, check)
    if len(replies) < len(sites):
        raise SiteLostError
    return list(replies.values())


@contextmanager
def delivering(job: Job, sites: list[str], best_points: Callable[[], Floats]) -> Iterator[None]:
    """Delivers the best points however the block ends. A site whose point is NaN learns alone.

    The bytes that this takes are kept back from the block.
    """
    units = weight_units(job)
    model_bytes = FLOAT_BYTES * len(units) + MODEL_OVERHEAD_BYTES
    job.truncated = True  # unless the block runs to its end
    try:
        with job.budget.keeping(len(sites) * model_bytes * CHUNKING_MARGIN):
            yield
            job.truncated = False
    finally:
        for site, weights in zip(sites, best_points() * units, strict=True):
            if not np.isnan(weights).any():
                model = Linear(weights.reshape(job.schema.features, -1))
                job.deliver(model, job.sites.only([site]), Delivery.FIRST)
