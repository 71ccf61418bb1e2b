"""How many rows, draws and steps the learners that send rows need."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from copac.center.job import Goal, Job
from copac.center.methods import LEARNERS
from copac.center.sites import Sites
from copac.common import limits
from copac.common.data.schema import Schema

BETA = 0.2  # the weighted error that a weak model is expected to stay under
GAMMA = (0.5 - BETA) / 2
RESERVOIR = 4  # times the pooled sample
BAND_DRAWS = 1.5  # in a step of hard-rows under noise, times d / (1 − 2η)²


@dataclass(frozen=True)
class Sizes:
    rows: int  # to train on, at all sites together
    draws: int  # in a step; for hard-rows on clean labels, in its first
    steps: int  # at most

    @property
    def most_sent(self) -> int:
        return min(self.rows, self.draws * self.steps)


def model_kind(job: Job) -> str:
    settings = job.settings
    return LEARNERS[settings.learner].auto if settings.model == "auto" else settings.model


def dimension(kind: str, schema: Schema) -> int:
    """d: the VC dimension of a linear model or a stump, and a first guess at it for trees."""
    split = math.ceil(math.log2(2 * sum(schema.bin_counts) + 2))
    if kind == "stump":
        return split
    line = schema.features * (len(schema.classes) - 1)
    return line if kind == "linear" else max(line, 8 * split)


def mean_noise(job: Job, mixture: Sites) -> float:
    return sum(weight * job.members[site].noise for site, weight in mixture.items())


def sample_size(job: Job, goal: Goal, noise: float, d: int | None = None) -> int:
    """m(ε, δ, η) of BHR's Theorem 2, doubled for each unit of effort."""
    assert goal.epsilon is not None
    d = d or dimension(model_kind(job), job.schema)
    paper = job.settings.constants == "paper"
    need = d * math.log(1 / goal.epsilon) + math.log(1 / goal.delta) if paper else d
    return math.ceil(2.0**goal.effort * need / (goal.epsilon * (1 - 2 * noise) ** 2))


def one_sample(job: Job, mixture: Sites, goal: Goal) -> Sizes:
    rows = job.settings.sample or rows_for(job, mixture, goal, 1)
    return Sizes(rows, rows, 1)


def handfuls(job: Job, mixture: Sites, goal: Goal) -> Sizes:
    settings, d = job.settings, dimension(model_kind(job), job.schema)
    draws = max(16, min(d, 32))
    if noise := mean_noise(job, mixture):
        draws = max(16, math.ceil(BAND_DRAWS * d / (1 - 2 * noise) ** 2)) * 2**goal.effort
    rows = rows_for(job, mixture, goal, RESERVOIR)
    return Sizes(rows, settings.sample or draws, settings.steps or 200)


def weak_samples(job: Job, mixture: Sites, goal: Goal) -> Sizes:
    settings, d = job.settings, dimension(model_kind(job), job.schema)
    rows = rows_for(job, mixture, goal, RESERVOIR)
    draws, steps = (4 if goal.epsilon else 16) * max(d, 8) * 2**goal.effort, 400
    if settings.constants == "paper" and goal.epsilon:
        # Lemmas 5 to 7 and Theorem 20, with 1 for every hidden constant.
        draws = math.ceil(d / BETA * math.log(1 / BETA)) * 2**goal.effort
        steps = boosting_steps(goal.epsilon)
        rows = sample_size(job, goal, mean_noise(job, mixture), d * steps)
    return Sizes(rows, settings.sample or draws, settings.steps or steps)


def smooth_samples(job: Job, mixture: Sites, goal: Goal) -> Sizes:
    """Returns a booster's sizes, with no more steps than the paper allows."""
    found = weak_samples(job, mixture, goal)
    if job.settings.steps or not goal.epsilon:
        return found
    return replace(found, steps=boosting_steps(goal.epsilon))


def boosting_steps(epsilon: float) -> int:
    return math.ceil(math.log(1 / epsilon) / GAMMA**2)


def steering_rows(
    job: Job, mixture: Sites, goal: Goal, training: Mapping[str, int]
) -> dict[str, int]:
    """Returns how many rows each site is to steer by: a quarter as many as it trains on.

    Under noise they are the same rows at every effort, so that the flipped labels among them
    cancel when the errors before and after a doubling are compared.
    """
    if goal.epsilon and (noise := mean_noise(job, mixture)):
        rows = min(sample_size(job, replace(goal, effort=0), noise), most_rows(job.schema))
        return {site: math.ceil(weight * rows) for site, weight in mixture.items()}
    return {site: math.ceil(training.get(site, 0) / 4) for site in mixture}


def rows_for(job: Job, mixture: Sites, goal: Goal, times: int) -> int:
    """So many times the sample that ε calls for; with no ε, what the sites have."""
    if goal.epsilon is None:
        return sum(job.members[site].rows() for site in mixture)
    return times * sample_size(job, goal, mean_noise(job, mixture))


def plan(job: Job, mixture: Sites, goal: Goal) -> Sizes:
    sizes: Sizes = (LEARNERS[job.settings.learner].sizes or handfuls)(job, mixture, goal)
    return sizes


def row_bytes(schema: Schema) -> int:
    """The most that a row takes on the wire, with its label, its place and its weight."""
    return 4 * len(schema.columns) + 16


def most_rows(schema: Schema) -> int:
    """As many as one message holds."""
    return limits.MESSAGE_BYTES // row_bytes(schema)
