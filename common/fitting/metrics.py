"""A model's loss and error on the steering (validation) rows, as totals that add up over sites."""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.families.family import Family

MOST_NOISE_SHOWN = 0.05
# A difference counts if it is more than this, in log-likelihood or in standard deviations.
SIGNIFICANT = 2


@dataclass(frozen=True)
class Metrics:
    rows: float  # the effective number, as if they were independent and equally weighted
    loss: float  # the mean
    error: float  # the mean
    noise: float = 0.0  # the standard deviation of the privacy noise in both
    sites: int = 1  # whose rows they are

    @staticmethod
    def of(*totals: Floats) -> "Metrics":
        """Returns the means, given one or more totals of `metric_terms`."""
        rows, loss, error = np.sum(totals, axis=0).clip(0).tolist()
        if not rows:
            return Metrics(0, 0, 0)
        return Metrics(rows, loss / rows, error / rows)

    @property
    def has_clear_error(self) -> bool:
        """Whether the error is worth showing: its noise is small, and could not be all of it."""
        return self.noise <= min(MOST_NOISE_SHOWN, self.error)

    def chance(self, family: Family) -> float:
        """Returns how far the mean losses of two equally good models may differ on these rows."""
        return SIGNIFICANT * family.dispersion(self.loss) / self.rows

    def margin(self, family: Family) -> float:
        """Returns how far they may differ by `chance` and by the privacy noise together."""
        return self.chance(family) + SIGNIFICANT * math.sqrt(2) * self.noise

    def reaches(self, epsilon: float | None) -> bool:
        """Returns whether the error is below ε by two standard errors."""
        if epsilon is None or not self.rows:
            return False
        standard_error = math.sqrt(epsilon * (1 - epsilon) / self.rows + self.noise**2)
        return self.error + SIGNIFICANT * standard_error <= epsilon


def metric_terms(rows: Rows, family: Family, scores: Floats, max_loss: float = math.inf) -> Floats:
    """Returns three columns: a 1 for each row, its loss and its error."""
    scores = family.with_offset(rows, scores)
    losses = family.row_losses(rows.y, scores).clip(max=max_loss)
    errors = family.errors(rows.y, scores).clip(max=family.max_error(max_loss))
    return np.column_stack([np.ones(len(rows)), losses, errors])


def measure(rows: Rows, family: Family, scores: Floats) -> Metrics:
    """Returns the metrics of rows that lie in one place."""
    if not len(rows):
        return Metrics(0, 0, 0)
    means = np.average(metric_terms(rows, family, scores), axis=0, weights=rows.weights)
    return Metrics.of(rows.count * means)
