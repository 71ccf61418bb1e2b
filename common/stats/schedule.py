"""The rounds and targets of BHR's algorithms, as `--constants paper` runs them."""

import math
from dataclasses import dataclass

from copac.common.settings.jobs import TrainSettings

FAST_TEST_RISK = 0.01  # Lemma 30


@dataclass(frozen=True)
class Schedule:
    rounds: int
    learn_to: float  # the error that each round's model aims at, on the mixture
    test_at: float  # the error that each round's test is for
    delta: float  # δ′


def paper_schedule(settings: TrainSettings, sites: int) -> Schedule:
    """Returns the schedule of a job's strategy, for so many sites."""
    epsilon, delta = settings.epsilon, settings.delta
    assert epsilon is not None
    if settings.strategy == "centralized":
        rounds = 150 * math.ceil(math.log2(sites / delta))
        # Algorithm 3 hands FAST-TEST ε, where its proof needs ε′ = ε/6, as in Algorithm 4.
        return Schedule(rounds, epsilon / 6 / 16, epsilon / 6, delta / (4 * rounds))
    if settings.strategy == "personalized":
        # Halving k sites down to none takes ⌊log₂ k⌋ + 1 rounds, not the paper's ⌈log k⌉.
        rounds = sites.bit_length()
        return Schedule(rounds, epsilon / 4, epsilon, delta / (2 * rounds))
    return Schedule(1, epsilon / 2, epsilon, delta / 2)  # TEST needs ε/2 of the baseline too
