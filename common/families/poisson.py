"""The Poisson family, for counts and rates."""

import math

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats
from copac.common.families.family import register
from copac.common.families.links import LOG
from copac.common.families.quantity import Quantity


@register
class Poisson(Quantity):
    """Scores are in proportion to the logarithm of the mean count. An exposure is an offset."""

    name = "poisson"
    task = "poisson"
    link = LOG
    measure = "rate ratio"
    options = ("exposure",)
    estimates_dispersion = False
    # A regression gets a note where Pearson's statistic is this many times its degrees of freedom.
    overdispersed = 1.5

    @classmethod
    def invalid_value(cls, values: Floats) -> str | None:
        return "a negative value" if (values < 0).any() else None

    @classmethod
    def needs_variation(cls, value: float) -> bool:
        return value == 0  # equal counts over unequal exposures are unequal rates

    def variance(self, mean: Floats) -> Floats:
        return mean

    def deviance(self, y: Array, mean: Floats) -> Floats:
        ratio = np.where(y > 0, y / mean, 1)
        return np.asarray(2 * (y * np.log(ratio) - y + mean))

    def gradient_scales(self, scores: Floats) -> Floats:
        """Allows for one event more than the standard deviation, which is less for a rare one."""
        return np.asarray(np.sqrt(self.predict(scores) + 1)[:, None] / self.scale)

    def summary(self, label_total: float, dispersion: float) -> pb.Regression:
        return pb.Regression(events=label_total, dispersion=dispersion)

    @classmethod
    def saturated_log_likelihood(cls, label: Floats) -> float:
        from scipy.special import gammaln, xlogy

        return float((xlogy(label, label) - label - gammaln(label + 1)).sum())

    def log_likelihood(self, loss: float, rows: int, saturated: float) -> float:
        return saturated - loss / self.nominal_dispersion

    @classmethod
    def cautions(cls, result: pb.Regression) -> list[str]:
        # Standard errors that allow for subjects allow for this too.
        if result.HasField("subjects") or result.dispersion <= cls.overdispersed:
            return []
        return [
            f"The counts vary {result.dispersion:.2g} times as much as Poisson's do, so the "
            f"intervals should be about {math.sqrt(result.dispersion):.2g} times as wide."
        ]
