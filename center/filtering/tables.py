"""Gradient filtering on finite tables, where steering loss picks the radius and when to stop.

A step uses each site's whole batch. Losses are negative log-likelihoods, so the margins below
mean the same for every table and for both tasks.
"""

import math
from dataclasses import dataclass

import numpy as np

from copac.center.filtering import neighbours
from copac.center.filtering.oracle import Filter, Oracle, deliver, dimension, diverged
from copac.center.job import BudgetSpentError, Job
from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.errors import require

MARGIN = 2.0  # a worse model leads by this much on the steering rows about one time in forty
PROGRESS = 0.1
PATIENCE = 10
MOST_STEPS = 1000
RIDGE = {"classify": 1.0, "regress": 0.01}  # on a neighbourhood's summed loss


@dataclass
class Trial:
    """The best models so far for one choice of neighbourhoods."""

    near: Mask
    points: Floats
    nats: float = math.inf  # the sites' total steering loss


async def learn_from_tables(job: Job, sites: list[str], step: Filter) -> None:
    settings, size = job.settings, dimension(job)

    def check(site: str, reply: pb.Likeness) -> None:
        require(settings.distances or len(reply.signature) == size, "a fit has the wrong size")
        require(reply.smoothness >= 0, "a curvature is negative")

    known = neighbours.given(settings.distances, sites) if settings.distances else None
    job.board.next_round()
    replies = await job.board.ask(pb.Describe(signature=known is None), sites, pb.Likeness, check)
    likenesses = list(replies.values())
    distances = neighbours.between(r.signature for r in likenesses) if known is None else known
    search = Search(job, sites, likenesses, step)
    try:
        if settings.radius is None:
            await search.every_radius(distances)
        else:
            await search.attempt(distances <= settings.radius, search.alone.points)
    except BudgetSpentError:
        search.conclude(distances)
        raise
    search.conclude(distances)


class Search:
    def __init__(
        self, job: Job, sites: list[str], likenesses: list[pb.Likeness], step: Filter
    ) -> None:
        self.job, self.sites, self.step = job, sites, step
        self.smoothness = np.array([likeness.smoothness for likeness in likenesses])
        self.own = {site: like.alone for site, like in zip(sites, likenesses, strict=True)}
        self.alone = Trial(
            np.eye(len(sites), dtype=bool),
            np.zeros((len(sites), dimension(job))),
            sum(steering.nats for steering in self.own.values()),
        )
        self.trials: list[Trial] = []

    async def every_radius(self, distances: Floats) -> None:
        """One model for all is the common start of the narrower neighbourhoods."""
        everyone = await self.attempt(np.ones_like(distances, bool), self.alone.points)
        for near in neighbours.candidates(distances):
            self.job.board.next_round()
            await self.attempt(near, everyone.points)

    async def attempt(self, near: Mask, start: Floats) -> Trial:
        """Nesterov's descent along the filtered gradients, until steering loss stops falling."""
        job, settings = self.job, self.job.settings
        trial, oracle = Trial(near, start.copy()), Oracle(job, self.sites, near)
        self.trials.append(trial)
        if not oracle.sites:
            return trial
        origin = ahead = points = start[oracle.team]
        ridge = RIDGE[settings.task] / oracle.sizes
        oracle.ridge = lambda who, at: ridge[who, None] * (at - origin[who])
        curvature = self.smoothness[oracle.team] + ridge
        least, mark, progressed, streak = math.inf, math.inf, 0, 0
        for count in range(settings.steps + 1 if settings.steps else MOST_STEPS):
            move = (settings.step_size or 1) * await self.step(oracle, ahead, curvature)
            steering = [s for s in (self.own | oracle.steering).values() if s.ByteSize()]
            nats = sum(s.nats for s in steering)
            if steering:
                job.board.progress(float(np.mean([s.error for s in steering])))
            least = min(least, nats)
            # Steering loss is noisy, so a later model stands unless it is clearly worse.
            if settings.steps or nats <= least + MARGIN / 2:
                trial.points[oracle.team], trial.nats = ahead, nats
            if nats < mark - PROGRESS:
                mark, progressed = nats, count
            if not settings.steps and count > progressed * 1.25 + PATIENCE:
                break
            last, points = points, ahead - move
            streak = 0 if np.vdot(move, points - last) > 0 else streak + 1  # momentum ran uphill
            ahead = points + max(streak - 1, 0) / (streak + 2) * (points - last)
            if diverged(job, ahead):
                break
        return trial

    def conclude(self, distances: Floats) -> None:
        best = self.trials[0]
        if self.job.settings.radius is None:
            # A site with no neighbour still gets the common start, to tune if that helps it.
            alone = Trial(self.alone.near, best.points, self.alone.nats)
            for trial in (alone, *self.trials[1:]):
                if trial.nats < best.nats - MARGIN:
                    best = trial
        neighbours.record(self.job, self.sites, distances, best.near)
        deliver(self.job, self.sites, best.points)
