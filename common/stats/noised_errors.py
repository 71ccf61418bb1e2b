"""A site's error, and an exact bound on it, from noised counts of wrong and right rows."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from copac.common import pb
from copac.common.stats import bounds

ROWS_RISK_PART = 0.04  # of a bound's risk: that there were fewer independent rows than it assumes
ROUNDING = 1 / 64  # of the noise: the most that a site's rounding takes off a count


@dataclass(frozen=True)
class NoisedErrors:
    """Two counts, each with independent normal noise."""

    wrong: float
    right: float
    noise: float  # its standard deviation
    repeated_rows: int = 0  # of the whole table: at most so many repeat another
    held_out_share: float = 1  # the chance that a row of the table is among those counted
    spare: float = 0  # so many more errors would still be within the bound

    @property
    def rows(self) -> float:
        return self.wrong + self.right

    @property
    def error(self) -> float:
        return min(max(self.wrong / max(self.rows, 1), 0), 1)

    def bound(self, risk: float) -> float:
        """Returns an upper limit on the true error, which is too low with probability ≤ `risk`.

        A small part of the risk buys a lower limit on the number of rows, and the rest is spent
        on `noised_upper_bound` with that many (Berger and Boos, 1994).
        """
        rows_risk = ROWS_RISK_PART * risk
        fewest = self._fewest_independent_rows(rows_risk)
        wrong = max(self.wrong + ROUNDING * self.noise, 0) + self.spare
        return max(
            bounds.noised_upper_bound(wrong, fewest, self.noise, risk - rows_risk), self.error
        )

    def _fewest_independent_rows(self, risk: float) -> int:
        """Returns a lower limit on the counted rows that repeat no other.

        No sum can leave out the copies, as whether a row is one depends on other rows. So they
        are assumed to be among the right ones. Of the rows that have a twin there are at most
        twice as many as repeat another, and each is held out by its own hash.
        """
        copies = 0
        if self.repeated_rows:
            risk /= 2
            with_twins = bounds.most_successes(2 * self.repeated_rows, self.held_out_share, risk)
            copies = min(with_twins, self.repeated_rows)
        deviations = math.sqrt(2) * NormalDist().inv_cdf(1 - risk) + 2 * ROUNDING
        return max(math.ceil(self.rows - deviations * self.noise) - copies, 0)

    def outcome(self, risk: float, earlier_jobs: int) -> pb.Outcome:
        """Returns the error and its bound, as a report has them."""
        outcome = pb.Outcome(error=self.error, error_bound=self.bound(risk), delta_share=risk)
        outcome.bound_rows = round(self.rows)
        if earlier_jobs:
            outcome.best_of_jobs_bound = self.bound(risk / (earlier_jobs + 1))
        return outcome
