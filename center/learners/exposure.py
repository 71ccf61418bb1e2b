"""Limits what noised sums over leaves can tell a reader who knows every row's features.

Each leaf is an equation in the labels, and so a Gaussian channel (Shannon, 1948). Where a model
errs often, many leaves would tell such a reader far more than they teach the model.
"""

import math

import numpy as np

from copac.common.arrays import Floats

GAIN = 0.025  # the share of the labels that a reader may get right where the model does not
BITS_A_LABEL = 4.0  # that the readers of `make audit` need for each, while many are left to gain
# An error under the first, and under the second share of the last, may yet leave little to gain.
LOW_ERROR, PROGRESS = 0.15, 0.9


class Exposure:
    def __init__(self, rows: float) -> None:
        self._rows, self._bits = rows, 0.0
        self._before = self.error = 1.0  # the best model's, at the last two looks

    def add(self, hessians: Floats, noise: float) -> None:
        """Takes the Hessian in some leaves, which is the variance that their labels cause."""
        self._bits += float(np.log2(1 + hessians.clip(0) / noise**2).sum()) / 2

    def look(self, error: float) -> None:
        self._before, self.error = self.error, error

    @property
    def spent(self) -> bool:
        """Whether a reader would now gain too much. The error may yet fall, and that with it."""
        gain = -self.error * math.expm1(-self._bits / (BITS_A_LABEL * self.error * self._rows + 1))
        return gain > GAIN and self.error > min(LOW_ERROR, PROGRESS * self._before)
