"""Gradient filtering as in the slides: one pass of stochastic descent over simulated rows."""

import math
from itertools import pairwise

import numpy as np

from copac.center.job import BudgetSpentError, Job
from copac.center.strategies.filtering import neighbours
from copac.center.strategies.filtering.oracle import Filter, Oracle, deliver, dimension, diverged
from copac.common import pb
from copac.common.errors import require

GROWTH = 1.5  # of the rows seen, from one step to the next


async def learn_from_streams(job: Job, sites: list[str], step: Filter) -> None:
    settings, size = job.settings, dimension(job)

    def check(site: str, reply: pb.StreamLikeness) -> None:
        require(len(reply.signature) == size, "a signature has the wrong size")
        require(reply.variance >= 0 and reply.sample, "a wrong description of a stream")

    job.board.next_round()
    replies = (await job.board.ask(pb.DescribeStream(), sites, pb.StreamLikeness, check)).values()
    sample = min(reply.sample for reply in replies)
    variance = float(np.mean([reply.variance for reply in replies]))
    if settings.distances:
        distances = neighbours.given(settings.distances, sites)
    else:
        distances = neighbours.between(reply.signature for reply in replies)

    def radius(seen: int) -> float:
        if settings.radius is not None:
            return settings.radius
        if settings.distances:
            # A neighbour helps while it is about as near as the site's own error. Early steps
            # are noisier, and narrow neighbourhoods would never average that noise away.
            return math.sqrt(3 * variance * math.sqrt(sample / seen))
        # Like sites' estimates lie 2 × variance apart, squared, give or take a χ² spread.
        return math.sqrt(2 * variance * min(4, 1 + 10 / math.sqrt(size)))

    neighbours.record(job, sites, distances, distances <= radius(sample))
    oracle = Oracle(job, sites, distances <= radius(sample))
    job.board.tell(pb.Deliver(), set(sites) - set(oracle.sites))
    if not oracle.sites:
        return
    points = np.zeros((len(oracle.sites), size))
    try:
        for start, seen in pairwise(schedule(sample, settings.steps)):
            oracle.rows = (start, seen)
            oracle.connect(distances <= radius(seen))
            # Simulated features are standard, so a step of 1/t keeps a model at the running
            # mean. The second term steadies the first steps, whose few rows may pull one way.
            move = await step(oracle, points, seen + size / oracle.sizes)
            if diverged(job, moved := points - (settings.step_size or 1) * move):
                break
            points = moved
    except BudgetSpentError:
        deliver(job, oracle.sites, points, 1 / oracle.sizes)
        raise
    deliver(job, oracle.sites, points, 1 / oracle.sizes)


def schedule(sample: int, steps: int | None) -> list[int]:
    """How many rows each site has seen after each step, from 0."""
    if steps:
        ends = np.linspace(0, sample, min(steps, sample) + 1)
    else:
        ends = np.append(0, np.geomspace(sample, 1, 1 + math.ceil(math.log(sample, GROWTH))))
    return sorted({round(end) for end in ends})
