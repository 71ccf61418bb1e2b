"""The linear family: least squares, for a quantity."""

import math

import numpy as np

from copac.common.arrays import Array, Floats
from copac.common.families.family import register
from copac.common.families.links import IDENTITY
from copac.common.families.quantity import Quantity


@register
class Gaussian(Quantity):
    """Scores are the label in standard units."""

    name = "linear"
    task = "regress"
    link = IDENTITY
    measure = "difference"

    def variance(self, mean: Floats) -> float:
        return 1.0

    def deviance(self, y: Array, mean: Floats) -> Floats:
        return np.asarray(np.square(y - mean))

    def log_likelihood(self, loss: float, rows: int, saturated: float) -> float:
        """Returns that of normal errors, at the likeliest variance."""
        variance = 2 * loss / self.nominal_dispersion / rows
        return -rows / 2 * (math.log(2 * math.pi * variance) + 1)
