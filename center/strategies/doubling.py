"""What the rounds of BHR's strategies share: a sample that doubles, and TEST."""

import math

from copac.center.job import UNLIMITED, Goal, Job
from copac.center.methods import Learn
from copac.center.sites import Sites
from copac.common import pb
from copac.common.models.model import Model
from copac.common.stats import bounds

MOST_DOUBLINGS = 6
PATIENCE = 3  # doublings in a row that may fail to lower the steering error


class SampleDoubling:
    """Starts small and doubles the sample, where the proofs fix a size too large to use."""

    def __init__(self, job: Job, learn: Learn, epsilon: float | None, delta: float) -> None:
        self._job = job
        self._learn = learn
        self._goal = epsilon, delta
        self._tolerance = (epsilon or 0) / 2
        self._level = 0
        self._provable = True
        self.start_over()

    def start_over(self) -> None:
        """Forgets the errors seen so far, which were of other sites."""
        self._lowest, self._idle = math.inf, 0

    async def learn(self, mixture: Sites) -> Model:
        """Learns a model; under noise, on twice the rows for as long as doubling pays.

        A doubling gains about half as much as the one before, so it is worth making only if that
        one gained twice the tolerance. The declared rate has no say, as an overstated one flatters
        any model whose error is near it.
        """
        noisy = any(self._job.members[site].noise for site in mixture)
        self._provable = any(could_pass(self._job, site) for site in mixture)
        level, before = self._level, math.inf
        while True:
            self._learned = await self._learn(self._job, mixture, Goal(*self._goal, level))
            pays = self._error < before - 2 * self._tolerance
            if not (noisy and pays and self._can_grow(level)):
                return self._learned.model
            level, before = level + 1, self._error
            self._job.deliver(self._learned.model, mixture, rank=-1)  # should the budget end here

    def double(self) -> bool:
        """Follows a round that fell short. False if a larger sample cannot help, or has not."""
        self._idle = 0 if self._error < self._lowest - self._tolerance else self._idle + 1
        self._lowest = min(self._lowest, self._error)
        if self._idle >= PATIENCE or not self._provable or not self._can_grow(self._level):
            return False
        self._level += 1
        return True

    def _can_grow(self, level: int) -> bool:
        practical = self._job.settings.constants == "practical"
        return practical and self._learned.can_grow and level < MOST_DOUBLINGS

    @property
    def _error(self) -> float:
        return 1.0 if self._learned.error is None else self._learned.error


def could_pass(job: Job, site: str) -> bool:
    """Whether the site has the certificate rows to show ε of a perfect model."""
    member, epsilon = job.members[site], job.settings.epsilon
    if epsilon is None:
        return True
    limit, share = bounds.recorded(epsilon, member.noise), job.settings.delta / len(job.members)
    rows = member.rows(UNLIMITED, "certificate")
    return rows >= bounds.rows_to_show(member.noise, limit, share)


async def test(job: Job, sites: Sites, model: Model) -> Sites:
    """TEST, or CN-TEST at a noisy site. Those that pass are finished; returns the others."""
    job.deliver(model, sites, rank=-1)  # a tie goes to the earlier model, which more sites made
    for site, verdict in (await sites.each(pb.Test(model=sites.number(model)), pb.Verdict)).items():
        if verdict.passed:
            job.passed[site] = job.sites.round
    return sites.only(sites.keys() - job.passed.keys())
