"""How many rows, draws and steps the learners that send rows need."""

import math
from dataclasses import dataclass

from copac.center.job import Goal, Job
from copac.center.registry import LEARNERS
from copac.center.sites import Sites
from copac.common import limits
from copac.common.data.schema import Schema

BETA = 0.2  # the weighted error that a weak model is expected to stay under
GAMMA = (0.5 - BETA) / 2
RESERVOIR = 4  # times the pooled sample


@dataclass(frozen=True)
class Sizes:
    rows: int  # to train on, at all sites together
    draws: int  # in a step; for hard-rows, in its first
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
    first = settings.sample or max(16, min(d, 32))
    return Sizes(rows_for(job, mixture, goal, RESERVOIR), first, settings.steps or 200)


def weak_samples(job: Job, mixture: Sites, goal: Goal) -> Sizes:
    settings, d = job.settings, dimension(model_kind(job), job.schema)
    rows = rows_for(job, mixture, goal, RESERVOIR)
    draws, steps = (4 if goal.epsilon else 16) * max(d, 8) * 2**goal.effort, 400
    if settings.constants == "paper" and goal.epsilon:
        # Lemmas 5 to 7 and Theorem 20, with 1 for every hidden constant.
        draws = math.ceil(d / BETA * math.log(1 / BETA)) * 2**goal.effort
        steps = math.ceil(math.log(1 / goal.epsilon) / GAMMA**2)
        rows = sample_size(job, goal, mean_noise(job, mixture), d * steps)
    return Sizes(rows, settings.sample or draws, settings.steps or steps)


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
