"""Asks a team of sites for gradients, and hands them their models."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

import numpy as np

from copac.center.job import BudgetSpentError, Job
from copac.common import pb
from copac.common.arrays import Floats, Ints, Mask
from copac.common.errors import require

ENVELOPE = 64  # more bytes than go around one point or gradient
RUNAWAY = 1e9  # in standard units, no weight gets here but by diverging


class Oracle:
    """Sites are known by their places in `sites`, and a point is a model's weights in a row."""

    def __init__(self, job: Job, sites: list[str], near: Mask) -> None:
        self.job = job
        self.team = near.sum(axis=1) > 1  # a site with no neighbour sends no gradient
        self.sites = [site for site, member in zip(sites, self.team, strict=True) if member]
        self.connect(near)
        self.rows = (0, 0)  # of a stream
        self.ridge: Callable[[Ints, Floats], Floats | float] = lambda who, points: 0.0
        self.steering: dict[str, pb.Steering] = {}

    def connect(self, near: Mask) -> None:
        near = near[np.ix_(self.team, self.team)]
        self.sizes: Ints = near.sum(axis=1)
        self.weights: Floats = near / self.sizes[:, None]  # the slides' Λ

    async def gradients(self, who: Ints, points: Floats, own: Mask) -> Floats:
        """One step: each of these sites at its point, which for those marked is their own."""
        board, size = self.job.board, points.shape[1]
        if board.bytes_left < (2 * len(who) + len(self.job.members)) * (4 * size + ENVELOPE):
            raise BudgetSpentError  # while there is still enough to deliver the models

        def check(site: str, reply: pb.Gradient) -> None:
            require(len(reply.values) == size, "a gradient has the wrong size")

        start, stop = self.rows
        posts = {
            self.sites[i]: pb.Differentiate(
                point=point, steer=steer and not stop, start=start, stop=stop
            )
            for i, point, steer in zip(who, points.tolist(), own.tolist(), strict=True)
        }
        board.next_step()
        replies = await board.ask_each(posts, pb.Gradient, check)
        self.steering |= {site: replies[site].steering for site in posts if posts[site].steer}
        gradients: Floats = np.array([list(replies[site].values) for site in posts])
        return gradients + self.ridge(who, points)


Filter: TypeAlias = Callable[[Oracle, Floats, Floats], Awaitable[Floats]]
"""From each site's point and a bound on its loss's curvature, the step down that each takes."""


def dimension(job: Job) -> int:
    return job.schema.features * job.schema.outputs


def diverged(job: Job, points: Floats) -> bool:
    if np.abs(points).max() < RUNAWAY:
        return False
    job.notes.append("The descent diverged and was stopped: lower --step-size.")
    return True


def deliver(job: Job, sites: list[str], points: Floats, shares: Floats) -> None:
    """A site whose point is still at the origin learns alone."""
    for site, point, share in zip(sites, points.tolist(), shares.tolist(), strict=True):
        job.board.tell(pb.Deliver(point=point, share=share) if any(point) else pb.Deliver(), [site])
