"""Each site estimates its own coin's bias, and the biases are spread evenly over [0, 1]."""

from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Array, Floats, Random
from copac.common.data.schema import Schema
from copac.common.models.model import Model
from copac.common.settings.train import Distances
from copac.simulation.scenario import Population, World, scenario, site_names


@dataclass(frozen=True)
class Coin(Population):
    """A coin's tosses. Every feature is 0, so a model is its intercept."""

    dim: int
    mean: float

    def draw(self, count: int, random: Random) -> tuple[Floats, Array]:
        return np.zeros((count, self.dim)), random.random(count) < self.mean

    def true_error(self, model: Model, schema: Schema, count: int, random: Random) -> float:
        """Returns the squared error of the estimated mean."""
        estimate = float(model.predict(self.rows(schema, 1, random))[0])
        return (estimate - self.mean) ** 2


@scenario("bernoulli", sites=100, dim=1)
def bernoulli(sites: int, dim: int, random: Random) -> World:
    means = np.linspace(0, 1, sites)
    gaps = abs(means - means[:, None])
    known = Distances(tuple(site_names(sites)), tuple(gaps.ravel().tolist()))
    return World(
        [Coin(dim, mean) for mean in means.tolist()],
        {"task": "regress", "strategy": "all-for-all", "sample": 100, "distances": known},
    )
