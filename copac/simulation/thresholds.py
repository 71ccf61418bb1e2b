"""A threshold on one feature labels every row, so `stump` is exact ERM for the target's class."""

from dataclasses import dataclass

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Random
from copac.simulation.scenario import Population, World, scenario

LEVELS = 200


@dataclass(frozen=True)
class Window(Population):
    """Whole numbers below `LEVELS`, each feature uniform over a range that is the site's own."""

    dim: int
    low: Array
    high: Array
    feature: int
    threshold: int

    def draw(self, count: int, random: Random) -> tuple[Floats, Array]:
        x = np.floor(self.low + (self.high - self.low) * random.random((count, self.dim)))
        return x, x[:, self.feature] >= self.threshold

    def column(self, cuts: int) -> pb.Column:
        # The whole grid whatever was asked for: it must hold the target's threshold.
        return pb.Column(cuts=np.arange(0.5, LEVELS - 1), center=LEVELS / 2, scale=LEVELS / 4)


@scenario("thresholds", sites=8, dim=5)
def thresholds(sites: int, dim: int, random: Random) -> World:
    """Gives each site its own ranges, all of which hold the threshold."""
    feature = int(random.integers(dim))
    threshold = int(random.integers(80, 121))
    windows = []
    for _ in range(sites):
        low = random.integers(0, 76, dim)
        high = random.integers(125, 201, dim)
        windows.append(Window(dim, low, high, feature, threshold))
    return World(windows, {"model": "stump"})
