"""How many rows, draws and steps the learners that send rows need.

The symbols are those of Blum, Heinecke and Reyzin (2021): the learner is to reach error ε with
probability 1 − δ, labels are flipped at the rate η, and d is the models' VC dimension.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from copac.center.job import Goal, Job
from copac.center.methods import LEARNERS, SampleSizes
from copac.center.sites import Sites
from copac.common import limits
from copac.common.data.schema import Schema


@dataclass(frozen=True)
class SizeParameters:
    splits_per_tree: int = 8  # d for trees is guessed to be that of so many stumps
    reservoir_samples: int = 4  # a reservoir holds this many times the pooled sample
    training_per_steering_row: int = 4

    # The boosters.
    weak_error: float = 0.2  # β: the weighted error that a weak model is expected to stay under
    draws_per_dimension: int = 4  # in a step
    draws_per_dimension_without_epsilon: int = 16
    least_dimension: int = 8
    most_boosting_steps: int = 400

    # hard-rows.
    fewest_hard_draws: int = 16  # in a step
    most_first_draws: int = 32  # on clean labels, where it is otherwise d
    band_draws: float = 1.5  # in a step under label noise, times d / (1 − 2η)²
    most_hard_steps: int = 200

    @property
    def edge(self) -> float:
        """γ = (½ − β) / 2."""
        return (0.5 - self.weak_error) / 2


SIZES = SizeParameters()


def model_kind(job: Job) -> str:
    """Returns the job's `--model`, with `auto` replaced by what it means for the job's learner."""
    settings = job.settings
    return LEARNERS[settings.learner].auto if settings.model == "auto" else settings.model


def dimension(job: Job) -> int:
    """Returns d: the VC dimension of a linear model or a stump, and a guess at it for trees."""
    schema = job.schema
    stump = math.ceil(math.log2(2 * sum(schema.bin_counts) + 2))
    linear = schema.features * (len(schema.classes) - 1)
    kind = model_kind(job)
    if kind == "stump":
        return stump
    if kind == "linear":
        return linear
    return max(linear, SIZES.splits_per_tree * stump)


def mean_noise(job: Job, mixture: Sites) -> float:
    """Returns η for a mixture."""
    return sum(weight * job.members[site].noise for site, weight in mixture.items())


def sample_size(job: Job, goal: Goal, noise: float, d: int | None = None) -> int:
    """Returns m(ε, δ, η) of Theorem 2, doubled for each unit of effort.

    m = (d ln(1/ε) + ln(1/δ)) / (ε (1 − 2η)²). The practical constants drop the logarithms.
    """
    assert goal.epsilon is not None
    numerator: float = d or dimension(job)
    if job.settings.constants == "paper":
        numerator = numerator * math.log(1 / goal.epsilon) + math.log(1 / goal.delta)
    return math.ceil(2.0**goal.effort * numerator / (goal.epsilon * (1 - 2 * noise) ** 2))


def rows_for(job: Job, mixture: Sites, goal: Goal, samples: int = 1) -> int:
    """Returns so many times the sample that ε calls for; with no ε, all of the sites' rows."""
    if goal.epsilon is None:
        return sum(job.members[site].rows() for site in mixture)
    return samples * sample_size(job, goal, mean_noise(job, mixture))


def sizes_for(job: Job, mixture: Sites, goal: Goal) -> SampleSizes:
    """Returns the sizes of the job's learner."""
    sizes = LEARNERS[job.settings.learner].sizes or hard_rows_sizes
    return sizes(job, mixture, goal)


def pooled_sizes(job: Job, mixture: Sites, goal: Goal) -> SampleSizes:
    rows = job.settings.sample or rows_for(job, mixture, goal)
    return SampleSizes(rows, draws=rows, steps=1)


def hard_rows_sizes(job: Job, mixture: Sites, goal: Goal) -> SampleSizes:
    d = dimension(job)
    noise = mean_noise(job, mixture)
    if noise:
        draws = math.ceil(SIZES.band_draws * d / (1 - 2 * noise) ** 2)
        draws = max(SIZES.fewest_hard_draws, draws) * 2**goal.effort
    else:
        draws = max(SIZES.fewest_hard_draws, min(d, SIZES.most_first_draws))
    return SampleSizes(
        rows=rows_for(job, mixture, goal, SIZES.reservoir_samples),
        draws=job.settings.sample or draws,
        steps=job.settings.steps or SIZES.most_hard_steps,
    )


def adaboost_sizes(job: Job, mixture: Sites, goal: Goal) -> SampleSizes:
    d = dimension(job)
    if job.settings.constants == "paper" and goal.epsilon:
        # Lemmas 5 to 7 and Theorem 20, with 1 for every hidden constant.
        beta = SIZES.weak_error
        draws = math.ceil(d / beta * math.log(1 / beta))
        steps = boosting_steps(goal.epsilon)
        rows = sample_size(job, goal, mean_noise(job, mixture), d * steps)
    else:
        per_dimension = SIZES.draws_per_dimension
        if not goal.epsilon:
            per_dimension = SIZES.draws_per_dimension_without_epsilon
        draws = per_dimension * max(d, SIZES.least_dimension)
        steps = SIZES.most_boosting_steps
        rows = rows_for(job, mixture, goal, SIZES.reservoir_samples)
    return SampleSizes(
        rows,
        draws=job.settings.sample or draws * 2**goal.effort,
        steps=job.settings.steps or steps,
    )


def smoothboost_sizes(job: Job, mixture: Sites, goal: Goal) -> SampleSizes:
    """Returns adaboost's sizes, with as many steps as the paper allows."""
    sizes = adaboost_sizes(job, mixture, goal)
    if job.settings.steps or not goal.epsilon:
        return sizes
    return replace(sizes, steps=boosting_steps(goal.epsilon))


def boosting_steps(epsilon: float) -> int:
    """Returns T = ln(1/ε) / γ²."""
    return math.ceil(math.log(1 / epsilon) / SIZES.edge**2)


def steering_rows(
    job: Job, mixture: Sites, goal: Goal, training: Mapping[str, int]
) -> dict[str, int]:
    """Returns how many rows each site is to steer by, given how many it trains on.

    Under label noise they are the same rows at every effort, so that the flipped labels among them
    cancel when the errors before and after a doubling are compared.
    """
    noise = mean_noise(job, mixture)
    if goal.epsilon and noise:
        rows = min(sample_size(job, replace(goal, effort=0), noise), most_rows(job.schema))
        return {site: math.ceil(weight * rows) for site, weight in mixture.items()}
    ratio = SIZES.training_per_steering_row
    return {site: math.ceil(training.get(site, 0) / ratio) for site in mixture}


def row_bytes(schema: Schema) -> int:
    """Returns the most that a row takes on the wire, with its label, its place and its weight."""
    return 4 * len(schema.columns) + 16


def most_rows(schema: Schema) -> int:
    """Returns how many rows one message holds."""
    return limits.MESSAGE_BYTES // row_bytes(schema)
