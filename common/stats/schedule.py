"""How a site's δ is divided among its tests, and the rounds and targets of `--constants paper`."""

import math
from dataclasses import dataclass

from copac.common.settings.train import TrainSettings

FAST_TEST_RISK = 0.01  # Lemma 30
# With --sensitivity, the error bound keeps this part of a test's share of δ, and specificity gets
# as much. Sensitivity gets the other half, as events are the scarcest rows.
ERROR_PART = 0.25
# Of the last test's share under noise, the center's model gets this part. The rest is for a model
# that the site may keep instead, which therefore passes if it is no worse, despite the noise.
SENT_MODEL_PART = 1 / 3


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


class DeltaShares:
    """Divides a site's share of δ among the tests of its error, for a union bound."""

    def __init__(self, settings: TrainSettings, sites: int) -> None:
        self.schedule = paper_schedule(settings, sites) if settings.constants == "paper" else None
        self._site_part = (ERROR_PART if settings.sensitivity else 1.0) / sites
        self.whole = self._site_part * settings.delta
        self.left = self.whole
        self.tests = 0  # so far

    @property
    def has_next(self) -> bool:
        """Whether there is a share for another test before the last."""
        return self.left > 0 and not (self.schedule and self.tests >= self.schedule.rounds)

    @property
    def next(self) -> float:
        if self.schedule:
            return self._site_part * self.schedule.delta
        return self.whole / ((self.tests + 1) * (self.tests + 2))  # these add up to the whole

    def spend(self, last: bool = False) -> float:
        """Returns a test's share. The last gets all that is left."""
        share = self.left if last else self.next
        self.left -= share
        self.tests += 1
        return share
