"""Doubling the sample: starts small and grows it, where the proofs fix a size too large to use."""

import math
from dataclasses import dataclass

from copac.center.job import UNLIMITED, Delivery, Goal, Job, Learned
from copac.center.methods import Learn
from copac.center.sites import Sites
from copac.common.models.model import Model
from copac.common.stats import bounds


@dataclass(frozen=True)
class DoublingParameters:
    most: int = 6  # doublings of the first sample
    patience: int = 3  # doublings in a row that may fail to lower the steering error


DOUBLING = DoublingParameters()


class SampleDoubling:
    """Runs a learner for a strategy's rounds, with more effort after each that falls short."""

    _latest: Learned

    def __init__(self, job: Job, learn: Learn, epsilon: float | None, delta: float) -> None:
        self._job = job
        self._learn = learn
        self._epsilon = epsilon
        self._delta = delta
        self._least_gain = (epsilon or 0) / 2  # a smaller fall in the steering error is no progress
        self._effort = 0
        self._some_site_could_pass = True
        self.start_over()

    def start_over(self) -> None:
        """Forgets the errors seen so far, which were of other sites."""
        self._lowest_error = math.inf
        self._doublings_without_gain = 0

    async def learn(self, mixture: Sites) -> Model:
        """Learns a model; under label noise, on twice the rows for as long as doubling pays.

        A doubling gains about half as much as the one before, so it is made only if that one
        gained twice the least gain. The declared rate of noise plays no part in this, as an
        overstated one flatters any model whose error is near it.
        """
        job = self._job
        noisy = any(job.members[site].noise for site in mixture)
        self._some_site_could_pass = any(could_pass(job, site) for site in mixture)
        effort = self._effort
        error_before = math.inf
        while True:
            self._latest = await self._learn(job, mixture, Goal(self._epsilon, self._delta, effort))
            pays = self._error < error_before - 2 * self._least_gain
            if not (noisy and pays and self._can_grow(effort)):
                return self._latest.model
            effort += 1
            error_before = self._error
            job.deliver(self._latest.model, mixture, Delivery.LAST)  # should the budget end here

    def double(self) -> bool:
        """Doubles the next rounds' sample. Returns False if that cannot help, or has not."""
        if self._error < self._lowest_error - self._least_gain:
            self._doublings_without_gain = 0
        else:
            self._doublings_without_gain += 1
        self._lowest_error = min(self._lowest_error, self._error)
        if self._doublings_without_gain >= DOUBLING.patience:
            return False
        if not (self._some_site_could_pass and self._can_grow(self._effort)):
            return False
        self._effort += 1
        return True

    def _can_grow(self, effort: int) -> bool:
        practical = self._job.settings.constants == "practical"
        return practical and self._latest.can_grow and effort < DOUBLING.most

    @property
    def _error(self) -> float:
        """The latest model's steering error, or 1 if it is not known."""
        return 1.0 if self._latest.error is None else self._latest.error


def could_pass(job: Job, site: str) -> bool:
    """Tells whether the site has the certificate rows to show ε of a perfect model."""
    epsilon = job.settings.epsilon
    if epsilon is None:
        return True
    member = job.members[site]
    recorded_limit = bounds.recorded(epsilon, member.noise)
    needed = bounds.rows_to_show(
        member.noise, recorded_limit, job.settings.delta / len(job.members)
    )
    return member.rows(UNLIMITED, "certificate") >= needed
