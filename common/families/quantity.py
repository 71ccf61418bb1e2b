"""What the families of a numeric label share: they are generalised linear models."""

import math
from abc import abstractmethod

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats
from copac.common.data.schema import CLIP
from copac.common.families.family import Family, Label
from copac.common.stats.scoring import QuantityScoring

SIZE_BANDS = 10  # each twice as wide as the last, in which a noised sum keeps the residuals apart


class Quantity(Family):
    """Half the deviance of a link and a variance function (McCullagh and Nelder, 1989).

    Scores and loss are scaled so that, near the label's mean, every such family is least squares
    on the standardised label: scores of zero predict the mean and lose about ½, and the Hessian
    there is 1.
    """

    estimates_dispersion = True
    constant_loss = 0.5
    # A residual is clipped at this many standard deviations in a noised sum.
    usual_residual = 1.2
    # This is wider than in the fits, whose clipping lowers a skewed mean.
    blend_gradient_bound = 4.0

    def __init__(self, label: Label) -> None:
        super().__init__(label)
        self.scale = label.scale
        self.center = label.center
        if self.center <= self.link.lowest_mean:  # a histogram can miss a few values above it
            self.center = self.link.lowest_mean + self.scale / CLIP
        center = np.array(self.center)
        self.origin = self.link.at(self.center)
        self.unit = self.scale / float(self.link.slope(center))
        self._usual_variance = float(self.variance(center))
        self.nominal_dispersion = self._usual_variance / self.scale**2
        self.constant = np.zeros(1)
        self.scoring = QuantityScoring(self.scale, self.link.lowest_mean, self.relative_spread)

    @abstractmethod
    def variance(self, mean: Floats) -> Floats | float:
        """Returns the label's variance at each mean, but for a constant factor."""

    @abstractmethod
    def deviance(self, y: Array, mean: Floats) -> Floats:
        """Returns each row's unit deviance, whose derivative is 2 (mean − y) / variance."""

    def row_losses(self, y: Array, scores: Floats) -> Floats:
        return self.deviance(y, self.predict(scores)) * (self.nominal_dispersion / 2)

    def row_derivatives(self, y: Array, scores: Floats) -> tuple[Floats, Floats]:
        mean = self.predict(scores)
        slope = self.unit * self.link.slope(mean)  # of the mean, in the score
        weight = self.nominal_dispersion * slope / self.variance(mean)
        gradient = weight * (mean - y)
        hessian = np.full_like(mean, weight * slope)
        return gradient[:, None], hessian[:, None]

    def relative_spread(self, mean: Floats) -> Floats | float:
        """Returns the label's standard deviation at each mean, over that at its center."""
        return np.asarray(np.sqrt(self.variance(mean) / self._usual_variance))

    def residuals(self, y: Array, scores: Floats) -> Floats:
        """Returns the predicted mean less the label, in standard deviations of the label."""
        return super().residuals(y, scores) / self.scale

    def reported_error(self, error: float) -> float:
        """Returns the root-mean-square error, in the label's units."""
        return self.scale * math.sqrt(max(error, 0))

    def dispersion(self, mean_loss: float) -> float:
        return max(2 * mean_loss, 1e-12)

    def negative_log_likelihood(self, total: Floats | float, rows: float) -> Floats:
        """Profiles the dispersion out, as for normal errors."""
        return np.asarray(rows / 2 * np.log(np.maximum(total, 1e-12)))

    def gradient_norms(self, scores: Floats, hessian_scale: float = 0) -> Floats:
        """Returns the norms that most rows stay within, as a quantity's gradient has no limit.

        The gradient's variance is the Hessian. No row gets less room than one at the center.
        """
        _, hessian = self.row_derivatives(np.zeros(len(scores)), scores)
        hessian = np.maximum(hessian, 1)
        return np.asarray(
            np.sqrt(self.usual_residual**2 * hessian + (hessian_scale * hessian) ** 2)
        )

    def excess_score(self, residual: float, prediction: float, noise: float) -> float:
        """Returns by how much a model's scores are too high, given two means over the rows.

        The means and their noise are in standard units, so the prediction's is from the center.
        """
        # Nearer to the link's lowest mean, noise alone could call for a change of any size.
        least = self.link.lowest_mean + self.scale * noise
        predicted = max(self.center + self.scale * prediction, least)
        observed = max(predicted - self.scale * residual, least)
        return self.score_of(predicted) - self.score_of(observed)

    def summary(self, label_total: float, dispersion: float) -> pb.Regression:
        return pb.Regression(dispersion=dispersion)

    def log_likelihood(self, loss: float, rows: int, saturated: float) -> float | None:
        return None  # a link and a variance give only a quasi-likelihood
