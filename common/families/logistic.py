"""The logistic family: the log loss of two or more classes, whose labels may be flipped."""

import numpy as np

from copac.common.arrays import Array, Floats, logistic
from copac.common.families.family import Family, Label, register
from copac.common.families.links import LOGIT
from copac.common.stats.scoring import ClassScoring

FLOOR = 1e-6  # on a probability, so that no single row rules a mean


@register
class Logistic(Family):
    """Scores are log-odds of the clean label. Two classes have one output, and more have one each.

    Where labels flip at the known rate η, a class of probability p is recorded with probability
    η + (1 − 2η)p. A row of a withheld class, whose label is −1, is always an error, and adds
    nothing to the loss.
    """

    name = "logistic"
    task = "classify"
    link = LOGIT
    categorical = True
    measure = "odds ratio"
    options = ("positive",)
    max_gradient = 1.0
    blend_gradient_bound = 1.05

    def __init__(self, label: Label) -> None:
        super().__init__(label)
        shares = np.array(label.shares or [1 / label.classes] * label.classes)
        self.constant = log_odds(shares[None])[0]
        self.constant_loss = float(-shares @ np.log(shares))
        self.scoring = ClassScoring(label.classes)
        if label.classes == 2:
            self.max_hessian = 0.25
            self._output_classes = np.array([1])
        else:
            self.max_hessian = 0.5
            self._output_classes = np.arange(label.classes)

    def predict(self, scores: Floats) -> Array:
        """Returns the place of each row's likeliest class."""
        if scores.shape[1] == 1:
            return (scores[:, 0] > 0).astype(np.intp)
        return np.asarray(scores.argmax(axis=1))

    def row_losses(self, y: Array, scores: Floats) -> Floats:
        gaps = np.abs(self.residuals(y, scores))
        # The probability of the other classes is counted twice where each has an output.
        others = gaps[:, 0] if scores.shape[1] == 1 else gaps.sum(axis=1) / 2
        return np.asarray(-np.log(np.maximum(1 - others, FLOOR)))

    def unclipped_losses(self, y: Array, scores: Floats) -> Floats:
        """Returns the log loss of two classes without noise, which is all a regression has."""
        return np.asarray(np.logaddexp(0, (1 - 2 * y) * scores[:, 0]))

    def row_derivatives(self, y: Array, scores: Floats) -> tuple[Floats, Floats]:
        clean = output_probabilities(scores)
        gradient = self._residuals(y, clean)
        hessian = clean * (1 - clean)
        if not self.noise:
            return gradient, hessian
        slope = (1 - 2 * self.noise) * hessian  # of the recorded probability, in the score
        variance = self.noise * (1 - self.noise) + (1 - 2 * self.noise) * slope
        weight = slope / variance
        return gradient * weight, slope * weight

    def gradient_norms(self, scores: Floats, hessian_scale: float = 0) -> Floats:
        """Returns the norms under each row's least likely class, which are the largest."""
        clean = output_probabilities(scores)
        hessian_squares = np.square(hessian_scale * clean * (1 - clean))
        if scores.shape[1] == 1:
            return np.asarray(np.sqrt(hessian_squares + np.maximum(clean, 1 - clean) ** 2))
        squares = (hessian_squares + clean**2).sum(axis=1, keepdims=True)
        label_part = 1 - 2 * clean.min(axis=1, keepdims=True)  # (p − 1)² in the place of p²
        return np.asarray(np.sqrt(squares + label_part))

    def gradient_scales(self, scores: Floats) -> Floats:
        return self.gradient_norms(scores)  # which no gradient passes

    def residuals(self, y: Array, scores: Floats) -> Floats:
        return self._residuals(y, output_probabilities(scores))

    def _residuals(self, y: Array, clean: Floats) -> Floats:
        recorded = self.noise + (1 - 2 * self.noise) * clean if self.noise else clean
        residuals = recorded - (y[:, None] == self._output_classes)
        residuals[y < 0] = 0
        return np.asarray(residuals)

    def errors(self, y: Array, scores: Floats) -> Floats:
        """Returns 1 for each row whose class is predicted wrongly, and else 0."""
        return np.asarray(self.predict(scores) != y, float)

    def max_error(self, max_loss: float) -> float:
        return 1.0


def output_probabilities(scores: Floats) -> Floats:
    """Returns each output's probability: the logistic function of one score, or the softmax."""
    if scores.shape[1] == 1:
        return logistic(scores)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def probabilities(scores: Floats) -> Floats:
    """Returns each class's probability."""
    found = output_probabilities(scores)
    return np.hstack([1 - found, found]) if scores.shape[1] == 1 else found


def log_odds(shares: Floats) -> Floats:
    """Returns the scores that give these probabilities."""
    logs = np.log(shares)
    return np.asarray(logs[:, 1:] - logs[:, :1] if shares.shape[1] == 2 else logs)
