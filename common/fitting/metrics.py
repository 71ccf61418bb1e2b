"""A model's loss and error on steering rows, as totals that add up over sites."""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.losses.loss import Loss


@dataclass(frozen=True)
class Metrics:
    rows: float  # as many independent, equally weighted rows as would be worth the same
    loss: float
    error: float

    @staticmethod
    def of(*totals: Floats) -> "Metrics":
        rows, loss, error = np.sum(totals, axis=0).clip(0).tolist()
        return Metrics(rows, loss / rows, error / rows) if rows else Metrics(0, 0, 0)

    def reaches(self, epsilon: float | None) -> bool:
        """Whether the error is below ε by two standard errors."""
        if epsilon is None or not self.rows:
            return False
        return self.error + 2 * math.sqrt(epsilon * (1 - epsilon) / self.rows) <= epsilon


def metric_totals(rows: Rows, loss: Loss, scores: Floats) -> Floats:
    """The subjects, and so many times the mean loss and the mean error."""
    if not len(rows):
        return np.zeros(3)
    parts = loss.row_losses(rows.y, scores), loss.errors(rows.y, scores)
    return np.append(rows.count, rows.count * np.average(parts, axis=1, weights=rows.weights))
