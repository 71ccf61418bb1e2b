"""A stage's privacy budget: what each answer costs, and how much noise it needs.

Costs are in standard jobs: one job at `--privacy standard` costs at most 1. No subject is in two
parts of the rows, so each part has a whole budget, and a stage costs what its dearest part spends.
"""

import math
from dataclasses import dataclass

from copac.common import pb
from copac.common.errors import InputError, require
from copac.common.protocol import levels
from copac.common.protocol.parts import PARTS, Part, paying_parts
from copac.common.settings.base import JobSettings

ROUNDING = 1e-6  # by which a total of costs may pass the limit
SMALLEST_BOUND = 1e-18  # single precision holds its square, so a row's norm can be compared with it


@dataclass(frozen=True)
class Cost:
    """An amount of privacy, and the rows that spend it."""

    amount: float = 0.0
    stage: int = 0  # each stage splits the rows anew
    parts: tuple[Part, ...] = ()


@dataclass(frozen=True)
class Charge:
    """The noise that one answer gets, and what it costs with that noise."""

    deviation: float  # the noise's standard deviation
    cost: Cost


NO_NOISE = Charge(deviation=0.0, cost=Cost())  # an exact answer is outside the ledger


class Budget:
    """Holds the center to a stage's budget: the shares of its queries add up to at most 1."""

    def __init__(self, settings: JobSettings, stage: int) -> None:
        self._mu = levels.job_mu(settings)
        self._stage = stage
        self._shares = dict.fromkeys(PARTS, 0.0)  # spent so far, as parts of the whole budget
        self.noised = self._mu < math.inf
        self.full_cost = job_cost(settings)

    def spend(self, terms: pb.Terms, part: Part) -> Charge:
        """Takes an answer's share of the budget of the rows that it reads. Raises past its end."""
        if not self.noised:
            return NO_NOISE
        require(terms.share > 0 and terms.bound > 0, "a query has no share of the privacy budget")
        require(terms.bound >= SMALLEST_BOUND, "a query's bound is too small")
        payers = paying_parts(part)
        for payer in payers:
            self._shares[payer] += terms.share
            require(self._shares[payer] <= 1, "a query is past the job's privacy budget")
        sensitivity = terms.bound * max(terms.subject_rows, 1)
        return Charge(
            deviation=levels.deviation(sensitivity, terms.share, self._mu),
            cost=Cost(terms.share * self.full_cost, self._stage, payers),
        )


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
