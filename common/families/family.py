"""What solvers and boosters need of a loss."""

import math
from abc import ABC, abstractmethod

import numpy as np

from copac.common.arrays import Array, Floats
from copac.common.data.rows import Rows
from copac.common.data.schema import CLIP, Schema

USUAL_RESIDUAL = 1.2  # in standard units


class Family(ABC):
    """Half the deviance of scores of shape (rows, outputs). It holds no data.

    The defaults suit a quantity, scaled so that scores of zero predict its mean and lose about ½.
    """

    categorical = False
    constant_loss = 0.5  # the mean loss of the `constant` scores, which tolerances are relative to
    max_gradient, max_hessian = CLIP, 1.0  # of a row, for sizing sums and steps

    def __init__(self, schema: Schema, noise: float) -> None:
        self.noise = noise  # the known rate of flipped labels
        self.center, self.scale = schema.wire.label.center, schema.wire.label.scale or 1.0
        self.constant: Floats = np.zeros(schema.outputs)

    @abstractmethod
    def predict(self, scores: Floats) -> Array:
        """The inverse link: each row's label."""

    @abstractmethod
    def row_losses(self, y: Array, scores: Floats) -> Floats: ...

    @abstractmethod
    def row_derivatives(self, y: Array, scores: Floats) -> tuple[Floats, Floats]:
        """The gradient and the diagonal of the expected Hessian, each shaped like the scores."""

    @property
    def constant_hessian(self) -> Floats:
        """A row's second derivative in each output, at the `constant` scores."""
        return np.asarray(self.row_derivatives(np.zeros(1), self.constant[None])[1][0])

    def gradient_norms(self, scores: Floats, hessian_scale: float = 0) -> Floats:
        """How long each row's gradient and scaled Hessian can be; or for a quantity, mostly are."""
        return np.full((len(scores), 1), math.hypot(USUAL_RESIDUAL, hessian_scale))

    def sensitivity(self, hessian_scale: float = 0) -> float:
        """The `reach` of every row once it is `evened`."""
        return float(self.gradient_norms(self.constant[None], hessian_scale).item())

    def equalizing_weights(self, scores: Floats, hessian_scale: float = 0) -> Floats:
        """Weights that give every row the same `reach`, and so make the most of a sum's bound.

        They ignore the label. Clipping would favour the rows that the model gets right.
        """
        return self.sensitivity(hessian_scale) / self.gradient_norms(scores, hessian_scale)

    def residuals(self, y: Array, scores: Floats) -> Floats:
        return np.asarray((self.predict(scores) - y) / self.scale)[:, None]

    def errors(self, y: Array, scores: Floats) -> Floats:
        return np.square(self.residuals(y, scores)[:, 0])

    def reported_error(self, error: float) -> float:
        """A mean of `errors` as people read it: here, the root-mean-square error."""
        return float(self.scale * math.sqrt(max(error, 0)))

    def dispersion(self, mean_loss: float) -> float:
        """What to divide a difference in loss by, to get one in log-likelihood."""
        return max(2 * mean_loss, 1e-12)

    def negative_log_likelihood(self, total: Floats | float, rows: float) -> Floats:
        """The negative log-likelihood of rows with this total loss, but for a constant."""
        return np.asarray(rows / 2 * np.log(np.maximum(total, 1e-12)))

    def value(self, rows: Rows, scores: Floats) -> float:
        """The rows' total loss."""
        losses = self.row_losses(rows.y, scores)
        return float(losses.sum(dtype=float) if rows.weights is None else rows.weights @ losses)

    def derivatives(self, rows: Rows, scores: Floats) -> tuple[Floats, Floats]:
        gradient, hessian = self.row_derivatives(rows.y, scores)
        if rows.weights is None:
            return gradient, hessian
        return gradient * rows.weights[:, None], hessian * rows.weights[:, None]
