"""The squared loss, for a quantity."""

import numpy as np

from copac.common.arrays import Array, Floats
from copac.common.families.family import Family


class Gaussian(Family):
    """Scores are the label in standard units."""

    def predict(self, scores: Floats) -> Array:
        return np.asarray(self.center + self.scale * scores[:, 0].astype(float))

    def row_losses(self, y: Array, scores: Floats) -> Floats:
        return self.errors(y, scores) / 2

    def row_derivatives(self, y: Array, scores: Floats) -> tuple[Floats, Floats]:
        return self.residuals(y, scores), np.ones_like(scores)
