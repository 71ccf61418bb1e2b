"""The log loss, logistic or multinomial, on labels that may be flipped at a known rate."""

import numpy as np

from copac.common.arrays import Array, Floats, logistic
from copac.common.data.schema import Schema
from copac.common.families.family import Family

FLOOR = 1e-6  # on a probability, so that no single row rules a mean


class Logistic(Family):
    """Scores are log-odds of the clean label, whose record has the chance η + (1 − 2η)p.

    A row of a withheld class is always an error, and adds nothing to the loss.
    """

    categorical = True
    max_gradient = 1.0

    def __init__(self, schema: Schema, noise: float) -> None:
        super().__init__(schema, noise)
        shares = np.array(schema.wire.shares or [1 / len(schema.classes)] * len(schema.classes))
        self.constant = log_odds(shares[None])[0]
        self.constant_loss = float(-shares @ np.log(shares))
        self.max_hessian = 0.25 if schema.outputs == 1 else 0.5
        self._classes = np.arange(len(shares))[-schema.outputs :]  # of the outputs

    def predict(self, scores: Floats) -> Array:
        return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)

    def row_losses(self, y: Array, scores: Floats) -> Floats:
        misses = np.abs(self.residuals(y, scores))
        missed = misses[:, 0] if scores.shape[1] == 1 else misses.sum(axis=1) / 2
        return np.asarray(-np.log(np.maximum(1 - missed, FLOOR)))

    def row_derivatives(self, y: Array, scores: Floats) -> tuple[Floats, Floats]:
        clean = chances(scores)
        gradient, hessian = self._residuals(y, clean), clean * (1 - clean)
        if not self.noise:
            return gradient, hessian
        slope = (1 - 2 * self.noise) * hessian  # of the recorded chance
        ratio = slope / (self.noise * (1 - self.noise) + (1 - 2 * self.noise) * slope)
        return gradient * ratio, slope * ratio

    def gradient_norms(self, scores: Floats, hessian_scale: float = 0) -> Floats:
        clean = chances(scores)
        squares = np.square(hessian_scale * clean * (1 - clean))
        if scores.shape[1] == 1:
            return np.asarray(np.sqrt(squares + np.maximum(clean, 1 - clean) ** 2))
        worst = 1 - 2 * clean.min(axis=1, keepdims=True)  # the least likely class
        return np.asarray(np.sqrt((squares + clean**2).sum(axis=1, keepdims=True) + worst))

    def residuals(self, y: Array, scores: Floats) -> Floats:
        return self._residuals(y, chances(scores))

    def _residuals(self, y: Array, clean: Floats) -> Floats:
        recorded = self.noise + (1 - 2 * self.noise) * clean if self.noise else clean
        return np.asarray((recorded - (y[:, None] == self._classes)) * (y[:, None] >= 0))

    def errors(self, y: Array, scores: Floats) -> Floats:
        return np.asarray(self.predict(scores) != y, float)

    def reported_error(self, error: float) -> float:
        return error

    def dispersion(self, mean_loss: float) -> float:
        return 1.0

    def negative_log_likelihood(self, total: Floats | float, rows: float) -> Floats:
        return np.asarray(total)


def chances(scores: Floats) -> Floats:
    """Each output's probability: the logistic function of one score, or the softmax of more."""
    if scores.shape[1] == 1:
        return logistic(scores)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def probabilities(scores: Floats) -> Floats:
    """Each class's probability."""
    found = chances(scores)
    return np.hstack([1 - found, found]) if scores.shape[1] == 1 else found


def log_odds(shares: Floats) -> Floats:
    """The scores that give these probabilities."""
    logs = np.log(shares)
    return np.asarray(logs[:, 1:] - logs[:, :1] if shares.shape[1] == 2 else logs)
