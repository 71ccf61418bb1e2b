"""Gradient filtering as its authors state it: one pass of stochastic descent on simulated rows."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from copac.center.job import Job
from copac.center.strategies.filtering.neighbours import (
    distances_between,
    given_distances,
    report_neighbours,
)
from copac.center.strategies.filtering.oracle import (
    GradientOracle,
    StepRule,
    ask_signatures,
    constant_points,
    delivering,
    has_diverged,
)
from copac.common import pb


@dataclass(frozen=True)
class StreamParameters:
    growth: float = 1.5  # of the rows seen, from one step to the next
    # With known distances, the last radius squared is this many times a site's own squared error.
    known_radius: float = 3
    # With estimated ones, it is like sites' expected squared distance, times a margin for chance:
    chance_margin: float = 10  # 1 plus this over the root of the number of features,
    most_margin: float = 4  # but at most this


PARAMS = StreamParameters()


async def learn_from_streams(job: Job, sites: list[str], step_rule: StepRule) -> None:
    settings = job.settings
    sample = settings.sample or 0
    job.sites.next_round()
    job.sites.only(sites).tell(pb.Begin())
    replies = await ask_signatures(job, sites, pb.Describe(signature=True, variance=True))
    variance = float(np.mean([reply.variance for reply in replies]))
    if settings.distances:
        distances = given_distances(settings.distances, sites)
    else:
        distances = distances_between(reply.signature for reply in replies)

    near = distances <= radius(job, variance, sample)
    report_neighbours(job, sites, distances, near)
    oracle = GradientOracle(job, sites, near, with_metrics=False)
    if not oracle.sites:
        return
    for site in oracle.sites:  # a simulation shows what the strategy alone makes of the rows
        job.finish[site].choose = False
    points = constant_points(job, len(oracle.sites))
    with delivering(job, oracle.sites, lambda: points):
        for seen_before, seen in pairwise(rows_seen(sample, settings.steps)):
            job.sites.only(oracle.sites).tell(pb.Begin(skip=seen_before, training_rows=seen))
            oracle.set_neighbourhoods(distances <= radius(job, variance, seen))
            # Simulated features are standard, so a step of 1/t keeps a model at the running
            # mean. The second term steadies the first steps, whose few rows may pull one way.
            curvature = seen + job.schema.features / oracle.neighbourhood_sizes
            steps = await step_rule(oracle, points, curvature)
            moved = points - (settings.step_size or 1) * steps
            if has_diverged(job, moved):
                break
            points = moved


def radius(job: Job, variance: float, seen: int) -> float:
    """Returns the radius after so many rows, given the variance of a site's fit to all of them."""
    settings = job.settings
    if settings.radius is not None:
        return settings.radius
    if settings.distances:
        # A neighbour helps while it is about as near as the site's own error. Early steps
        # are noisier, and narrow neighbourhoods would never average that noise away.
        widening = math.sqrt((settings.sample or 0) / seen)
        return math.sqrt(PARAMS.known_radius * variance * widening)
    # Like sites' estimates lie 2 × variance apart, squared, give or take a χ² spread.
    margin = min(PARAMS.most_margin, 1 + PARAMS.chance_margin / math.sqrt(job.schema.features))
    return math.sqrt(2 * variance * margin)


def rows_seen(sample: int, steps: int | None) -> list[int]:
    """Returns how many rows each site has seen after each step, from 0."""
    if steps:
        ends = np.linspace(0, sample, min(steps, sample) + 1)
    else:
        steps = 1 + math.ceil(math.log(sample, PARAMS.growth))
        ends = np.append(0, np.geomspace(sample, 1, steps))
    return sorted({round(end) for end in ends})
