"""Gradient filtering as in the slides: one pass of stochastic descent over simulated rows."""

import math
from itertools import pairwise

import numpy as np

from copac.center.filtering import neighbours
from copac.center.filtering.oracle import Filter, Oracle, deliver, dimension, diverged
from copac.center.job import BudgetSpentError, Job
from copac.common import pb
from copac.common.errors import require

GROWTH = 1.25  # of the rows seen, from one step to the next


async def learn_from_streams(job: Job, sites: list[str], step: Filter) -> None:
    settings, size = job.settings, dimension(job)

    def check(site: str, reply: pb.StreamLikeness) -> None:
        require(len(reply.signature) == size, "a signature has the wrong size")
        require(reply.variance >= 0 and reply.sample, "a wrong description of a stream")

    job.board.next_round()
    replies = (await job.board.ask(pb.DescribeStream(), sites, pb.StreamLikeness, check)).values()
    # A neighbour helps while its squared distance is about a site's own squared error.
    threshold = 2 * float(np.mean([reply.variance for reply in replies]))
    if settings.distances:
        distances = neighbours.given(settings.distances, sites)
    else:
        distances = neighbours.between(reply.signature for reply in replies)
        # Estimates put like sites that far apart on average; leave room for their spread.
        threshold *= min(4, 1 + 10 / math.sqrt(size))
    near = distances <= (math.sqrt(threshold) if settings.radius is None else settings.radius)
    neighbours.record(job, sites, distances, near)

    oracle = Oracle(job, sites, near)
    if not oracle.sites:
        return
    points = np.zeros((len(oracle.sites), size))
    try:
        for oracle.rows in pairwise(schedule(min(r.sample for r in replies), settings.steps)):
            # Simulated features are standard, so a step of 1/t keeps a model at the running
            # mean. The second term steadies the first steps, whose few rows may pull one way.
            move = await step(oracle, points, oracle.rows[1] + size / oracle.sizes)
            if diverged(job, moved := points - (settings.step_size or 1) * move):
                break
            points = moved
    except BudgetSpentError:
        deliver(job, oracle.sites, points)
        raise
    deliver(job, oracle.sites, points)


def schedule(sample: int, steps: int | None) -> list[int]:
    """How many rows each site has seen after each step, from 0."""
    if steps:
        ends = np.linspace(0, sample, min(steps, sample) + 1)
    else:
        ends = np.append(0, np.geomspace(1, sample, 1 + math.ceil(math.log(sample, GROWTH))))
    return sorted({round(end) for end in ends})
