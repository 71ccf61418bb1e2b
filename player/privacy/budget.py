"""A stage's privacy budget: what each answer costs, and how much noise it needs.

Costs are in standard jobs: one job at `--privacy standard` costs at most 1. The steering rows,
which are the validation rows, have a budget apart from that of the training rows.
"""

import math
from dataclasses import dataclass

from copac.common import pb
from copac.common.errors import InputError, require
from copac.common.protocol import levels
from copac.common.settings.jobs import JobSettings

ROUNDING = 1e-6  # by which a total of costs may pass the limit


@dataclass(frozen=True)
class Cost:
    """An amount of privacy that the training rows spend, and one that the steering rows spend."""

    training: float = 0.0
    steering: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.training + other.training, self.steering + other.steering)

    @property
    def per_subject(self) -> float:
        """The most that any subject spends: each is among one of the two kinds of row."""
        return max(self.training, self.steering)


@dataclass(frozen=True)
class Charge:
    """The noise that one answer gets, and what it costs with that noise."""

    deviation: float  # the noise's standard deviation
    cost: Cost


NO_NOISE = Charge(deviation=0.0, cost=Cost())  # an exact answer is outside the ledger


class Budget:
    """Holds the center to a stage's budget: the shares of its queries add up to at most 1."""

    def __init__(self, settings: JobSettings) -> None:
        self._mu = levels.job_mu(settings)
        self._shares = Cost()  # spent so far, as parts of the whole budget
        self._split_is_fixed = False
        self.noised = self._mu < math.inf
        self.full_cost = job_cost(settings)

    def fix_split(self) -> None:
        """Notes that the columns are agreed, so that no row can move to another part."""
        self._split_is_fixed = True

    def spend(self, terms: pb.Terms, steering: bool) -> Charge:
        """Takes an answer's share of the budget. Raises if too little is left."""
        if not self.noised:
            return NO_NOISE
        require(terms.share > 0 and terms.bound > 0, "a query has no share of the privacy budget")
        self._shares += self._paid_by_rows(terms.share, steering)
        require(self._shares.per_subject <= 1, "a query is past the job's privacy budget")
        return Charge(
            deviation=levels.deviation(terms.bound, terms.share, self._mu),
            cost=self._paid_by_rows(terms.share * self.full_cost, steering),
        )

    def _paid_by_rows(self, amount: float, steering: bool) -> Cost:
        """Puts an amount on the rows that a query reads; on all, while a row may still move."""
        if not self._split_is_fixed:
            return Cost(training=amount, steering=amount)
        return Cost(steering=amount) if steering else Cost(training=amount)


def job_cost(settings: JobSettings) -> float:
    """Returns the most that a job spends, in standard jobs. An exact one is outside the ledger."""
    mu = levels.job_mu(settings)
    if mu == math.inf:
        return 0.0
    return (mu / levels.STANDARD_MU) ** 2


def passes_limit(spent: float, limit: float | None) -> bool:
    """Returns whether a total of costs is over `--privacy-limit`, if the site has one."""
    return limit is not None and spent > limit + ROUNDING


class OverLimitError(InputError):
    def __init__(self, spent: float, limit: float | None) -> None:
        super().__init__(
            f"this site's table has spent the privacy budget of {spent:.3g} standard jobs, and "
            f"this job would take it past --privacy-limit {limit:g}"
        )
