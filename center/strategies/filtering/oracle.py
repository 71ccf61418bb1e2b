"""Asks a team of sites for gradients, and hands them their models."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from copac.center.job import Job
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats, Ints, Mask
from copac.common.errors import require
from copac.common.fitting.linear import constant_linear
from copac.common.models.model import Linear

RUNAWAY = 1e9  # in standard units, no weight gets here but by diverging
SET_MODEL = 24  # the most bytes that go around a model's weights


class Oracle:
    """Sites are known by their places in `sites`, and a point is a model's weights in a row."""

    def __init__(self, job: Job, sites: list[str], near: Mask, steer: bool) -> None:
        self._job, self._steer, self._units = job, steer, units(job)
        self.team = near.sum(axis=1) > 1  # a site with no neighbour sends no gradient
        self.sites = [site for site, member in zip(sites, self.team, strict=True) if member]
        self.connect(near)
        self.ridge = np.zeros(len(self.sites))  # each site's, which pulls towards `origin`
        self.origin = np.zeros((len(self.sites), len(self._units)))
        self.metrics: dict[str, Floats] = {}  # each site's totals at its own point

    def connect(self, near: Mask) -> None:
        near = near[np.ix_(self.team, self.team)]
        self.sizes: Ints = near.sum(axis=1)
        self.weights: Floats = near / self.sizes[:, None]  # the slides' Λ

    async def gradients(self, who: Ints, points: Floats, own: Mask) -> Floats:
        """One step: each of these sites at its point, which for those marked is their own."""
        sites, weights = self._job.sites, (points * self._units).tolist()
        queries = {self.sites[i]: pb.Gradient(weights=w) for i, w in zip(who, weights, strict=True)}
        self._job.sites.next_step()
        asked = sites.numbers(queries, len(self._units))
        if self._steer:
            steered = sites.only(self.sites[i] for i in who[own]).numbers(pb.TrialMetrics(), 3)
            self.metrics |= await steered
        if len(replies := await asked) < len(queries):
            raise SiteLostError
        gradients: Floats = np.array([replies[site] for site in queries]) * self._units
        return gradients + self.ridge[who, None] * (points - self.origin[who])

    def diverged(self, points: Floats) -> bool:
        if not (bounded := np.abs(points).max() < RUNAWAY):
            self._job.note("The descent diverged and was stopped: lower --step-size.")
        return not bounded


Filter: TypeAlias = Callable[[Oracle, Floats, Floats], Awaitable[Floats]]
"""From each site's point and a bound on its loss's curvature, the step down that each takes."""


def units(job: Job) -> Floats:
    """What turns a point into a model's weights."""
    return job.schema.units(job.settings.scaling).repeat(job.schema.outputs)


def origin(job: Job, count: int) -> Floats:
    """The constant model's point, for so many sites."""
    return np.tile(constant_linear(job.schema, job.family).weights.ravel(), (count, 1)).astype(
        float
    )


async def describe(job: Job, sites: list[str], query: pb.Describe) -> list[pb.SiteSignature]:
    def check(site: str, reply: pb.SiteSignature) -> None:
        size = len(units(job)) * query.signature
        require(len(reply.signature) == size, "a signature has the wrong size")
        require(min(reply.smoothness, reply.variance) >= 0 < reply.dispersion, "a wrong scale")

    replies = await job.sites.only(sites).each(query, pb.SiteSignature, check)
    if len(replies) < len(sites):
        raise SiteLostError
    return list(replies.values())


@contextmanager
def delivering(job: Job, sites: list[str], best: Callable[[], Floats]) -> Iterator[None]:
    """Delivers the best points however the block ends. A site whose point is NaN learns alone."""
    job.truncated = True
    try:
        with job.budget.keeping(len(sites) * (4 * len(units(job)) + SET_MODEL) * 1.01):
            yield
            job.truncated = False
    finally:
        for site, point in zip(sites, best() * units(job), strict=True):
            if not np.isnan(point).any():
                model = Linear(point.reshape(job.schema.features, -1))
                job.deliver(model, job.sites.only([site]), rank=0)
