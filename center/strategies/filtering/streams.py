"""Gradient filtering as in the slides: one pass of stochastic descent over simulated rows."""

import math
from itertools import pairwise

import numpy as np

from copac.center.job import Job
from copac.center.strategies.filtering import neighbours
from copac.center.strategies.filtering.oracle import Filter, Oracle, delivering, describe, origin
from copac.common import pb

GROWTH = 1.5  # of the rows seen, from one step to the next


async def learn_from_streams(job: Job, sites: list[str], step: Filter) -> None:
    settings, sample = job.settings, job.settings.sample or 0
    size = job.schema.features
    job.sites.next_round()
    job.sites.only(sites).tell(pb.Begin())
    replies = await describe(job, sites, pb.Describe(signature=True, variance=True))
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
    oracle = Oracle(job, sites, distances <= radius(sample), steer=False)
    if not oracle.sites:
        return
    for site in oracle.sites:  # a simulation shows what the strategy alone makes of the rows
        job.finish[site].choose = False
    points = origin(job, len(oracle.sites))
    with delivering(job, oracle.sites, lambda: points):
        for start, seen in pairwise(schedule(sample, settings.steps)):
            job.sites.only(oracle.sites).tell(pb.Begin(skip=start, training_rows=seen))
            oracle.connect(distances <= radius(seen))
            # Simulated features are standard, so a step of 1/t keeps a model at the running
            # mean. The second term steadies the first steps, whose few rows may pull one way.
            move = await step(oracle, points, seen + size / oracle.sizes)
            if oracle.diverged(moved := points - (settings.step_size or 1) * move):
                break
            points = moved


def schedule(sample: int, steps: int | None) -> list[int]:
    """How many rows each site has seen after each step, from 0."""
    if steps:
        ends = np.linspace(0, sample, min(steps, sample) + 1)
    else:
        ends = np.append(0, np.geomspace(sample, 1, 1 + math.ceil(math.log(sample, GROWTH))))
    return sorted({round(end) for end in ends})
