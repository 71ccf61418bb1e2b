"""Limits what noised sums over leaves can tell an attacker who knows every row's features.

Each leaf's sum is a noisy equation in the labels, and so a Gaussian channel (Shannon, 1948) that
carries at most ½ log₂(1 + signal / noise) bits. Where a model errs often, many leaves would tell
such an attacker far more than they teach the model.
"""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats


@dataclass(frozen=True)
class ExposureParameters:
    # The share of the labels that an attacker may get right where the model does not.
    most_gain: float = 0.025
    bits_per_label: float = 4.0  # that the attacks of `make audit` need, while many are left
    # The limit waits while the error is low and falling fast, as that may leave little to gain.
    low_error: float = 0.15
    fast_fall: float = 0.9  # the error is at most this times the one before
    # Where a model errs often, more leaves would only fit chance. The most leaves in a tree fall
    # evenly from the first number to the second as the error rises from the first to the second.
    leaves_range: tuple[int, int] = (64, 12)
    error_range: tuple[float, float] = (0.06, 0.14)


PARAMS = ExposureParameters()


class ExposureLimit:
    """Counts the bits that a forest's sums have carried about labels of two classes."""

    def __init__(self, rows: float) -> None:
        self._rows = rows
        self._bits = 0.0
        self._error = 1.0  # of the best model on the steering rows
        self._previous_error = 1.0

    def record_sums(self, hessians: Floats, noise: float) -> None:
        """Takes the Hessian in some leaves, which is the variance that their labels cause."""
        self._bits += float(np.log2(1 + hessians.clip(0) / noise**2).sum()) / 2

    def record_error(self, error: float) -> None:
        self._previous_error = self._error
        self._error = error

    @property
    def most_leaves(self) -> int:
        return int(np.interp(self._error, PARAMS.error_range, PARAMS.leaves_range))

    @property
    def reached(self) -> bool:
        """Whether an attacker would gain too much, so that boosting must stop."""
        if self._error <= min(PARAMS.low_error, PARAMS.fast_fall * self._previous_error):
            return False
        bits_for_all_mistakes = PARAMS.bits_per_label * self._error * self._rows + 1
        mistakes_found = -math.expm1(-self._bits / bits_for_all_mistakes)
        return self._error * mistakes_found > PARAMS.most_gain
