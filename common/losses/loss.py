"""The log loss of scores against recorded labels, some of which may have been flipped."""

import numpy as np

from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.models.model import decide, probabilities

FLOOR = 1e-6  # on a probability, so that no single row rules a mean


class Loss:
    """Scores are log-odds of the clean label, so declared noise does not blunt them."""

    def __init__(self, rows: Rows, noise: float) -> None:
        self._y = rows.y
        self._noise = noise
        outputs = rows.schema.outputs
        self._truth = (rows.y[:, None] == (np.arange(outputs) if outputs > 1 else 1)).astype("f4")

    def _chances(self, scores: Floats) -> Floats:
        return probabilities(scores) if scores.shape[1] > 1 else 0.5 + 0.5 * np.tanh(scores / 2)

    def slopes(self, scores: Floats) -> tuple[Floats, Floats]:
        """Each row's gradient and expected curvature, for each output."""
        clean = self._chances(scores)
        spread = clean * (1 - clean)
        if not self._noise:
            return clean - self._truth, spread
        recorded = self._noise + (1 - 2 * self._noise) * clean
        rise = (1 - 2 * self._noise) * spread
        trust = rise / np.maximum(recorded * (1 - recorded), FLOOR)
        return (recorded - self._truth) * trust, rise * trust

    def mean(self, scores: Floats) -> float:
        chances = self._chances(scores)
        if scores.shape[1] > 1:
            right = (chances * self._truth).sum(axis=1)
        else:
            right = 1 - np.abs(chances - self._truth)
        right = self._noise + (1 - 2 * self._noise) * right
        return abs(float(np.log(np.maximum(right, FLOOR)).sum(dtype=float))) / max(len(scores), 1)

    def error(self, scores: Floats) -> float:
        return np.count_nonzero(decide(scores) != self._y) / max(len(scores), 1)
