"""Lowers the learning rate of trees that are fitted to the same gradient.

The relay adds several trees in a step. Most of what each corrects is its own, but what they have
in common is corrected several times over. That overshoot comes back in the next step as a rise in
every tree's gain, and the size of the rise estimates how much the trees overlap.
"""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats
from copac.common.fitting.leaf_values import LEAF, leaf_gains


@dataclass(frozen=True)
class DampingParameters:
    chance_rise: float = 1.1  # the factor by which the gain may rise in a step with no overshoot


PARAMS = DampingParameters()


def set_intercept_apart(trees: list[Floats], noise: float) -> tuple[list[Floats], Floats | float]:
    """Takes the mean gradient out of the sums in some trees' leaves.

    Also returns what each tree must add to all its leaves, so that together they correct it once.
    """
    if len(trees) == 1:
        return trees, 0
    whole = np.mean([totals.sum(axis=1, keepdims=True) for totals in trees], axis=0)
    mean_gradient = whole[0] / (whole[1].clip(0) + LEAF.least_ridge + noise * len(trees))
    centred = [np.stack([g - h.clip(0) * mean_gradient, h]) for g, h in trees]
    # Several outputs all move at once, and so each goes less far.
    return centred, -mean_gradient / len(trees) / min(mean_gradient.size, 2)


class Damping:
    def __init__(self) -> None:
        self._usual_gain = math.inf  # of a leaf, which falls as the forest grows

    def damped(self, rate: float, trees: list[Floats], noise: float) -> float:
        """Returns the rate for one step's trees, given the sums in their leaves."""
        totals = np.concatenate(trees, axis=1)
        gradient = totals[0]
        if len(trees) == 1 or not gradient.any():
            return rate
        gain = float(leaf_gains(totals, noise).mean())
        self._usual_gain = min(gain, PARAMS.chance_rise * self._usual_gain)
        overlap = 1 - self._usual_gain / gain
        return rate / (1 + rate * (len(trees) - 1) * overlap)
