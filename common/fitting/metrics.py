"""A model's loss and error on steering rows, as totals that add up over sites."""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.families.family import Family


@dataclass(frozen=True)
class Metrics:
    rows: float  # as many independent, equally weighted rows as would be worth the same
    loss: float
    error: float
    noise: float = 0.0  # the standard deviation of the privacy noise in both
    sites: int = 1  # whose rows they are

    @staticmethod
    def of(*totals: Floats) -> "Metrics":
        rows, loss, error = np.sum(totals, axis=0).clip(0).tolist()
        return Metrics(rows, loss / rows, error / rows) if rows else Metrics(0, 0, 0)

    def reaches(self, epsilon: float | None) -> bool:
        """Whether the error is below ε by two standard errors."""
        if epsilon is None or not self.rows:
            return False
        return (
            self.error + 2 * math.sqrt(epsilon * (1 - epsilon) / self.rows + self.noise**2)
            <= epsilon
        )


def metric_terms(rows: Rows, loss: Family, scores: Floats, max_loss: float = math.inf) -> Floats:
    """Each row's 1, loss and error. An error of a quantity is at most twice `max_loss`."""
    errors = np.minimum(loss.errors(rows.y, scores), math.inf if loss.categorical else 2 * max_loss)
    return np.column_stack(
        [np.ones(len(rows)), loss.row_losses(rows.y, scores).clip(max=max_loss), errors]
    )


def measure(rows: Rows, loss: Family, scores: Floats) -> Metrics:
    if not len(rows):
        return Metrics(0, 0, 0)
    return Metrics.of(rows.count * np.average(metric_terms(rows, loss, scores), 0, rows.weights))
