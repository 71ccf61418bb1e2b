"""Long and Servedio's data, on which a little label noise defeats any convex booster."""

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Random
from copac.common.errors import InputError
from copac.simulation.scenario import Population, World, scenario


class LongServedio(Population):
    """The majority of the 21 features, each ±1, is always the label."""

    dim = 21

    def draw(self, count: int, random: Random) -> tuple[Floats, Array]:
        """Draws the paper's three kinds of row, by which features agree with the label."""

        def some(agreeing: int, of: int) -> Array:
            return random.permuted(np.tile(np.arange(of) < agreeing, (count, 1)), axis=1)

        agrees = np.hstack([some(5, of=11), some(6, of=10)])  # half are "penalizers"
        kind = random.integers(4, size=count)
        agrees[kind == 0] = True  # a quarter have a large margin
        agrees[kind == 1] = np.arange(self.dim) < 11  # and a quarter are "pullers"
        y = random.random(count) < 0.5
        return np.where(agrees == y[:, None], 1.0, -1.0), y

    def column(self, cuts: int) -> pb.Column:
        return pb.Column(cuts=[0], center=0, scale=1)


@scenario("long-servedio", sites=16, dim=21)
def long_servedio(sites: int, dim: int, random: Random) -> World:
    if dim != LongServedio.dim:
        raise InputError("the scenario long-servedio has 21 features: drop --dim")
    return World([LongServedio()] * sites)
