"""Linear regression at groups of like sites."""

from dataclasses import dataclass, replace

import numpy as np

from copac.common.arrays import Array, Floats, Random
from copac.common.data.schema import Schema
from copac.common.models.model import Linear, Model
from copac.simulation.scenario import Population, World, scenario

CLUSTERS = 4


@dataclass(frozen=True)
class LinearPopulation(Population):
    """A linear outcome of standard normal features, with normal noise."""

    dim: int
    coefficients: Floats
    noise: float = 1.0  # its standard deviation

    def draw(self, count: int, random: Random) -> tuple[Floats, Array]:
        x = random.normal(size=(count, self.dim))
        return x, x @ self.coefficients + self.noise * random.normal(size=count)

    def true_error(self, model: Model, schema: Schema, count: int, random: Random) -> float:
        """Returns the squared error in excess of the noise's."""
        if not isinstance(model, Linear):
            return Population.true_error(replace(self, noise=0), model, schema, count, random)
        true_weights = np.append(self.coefficients, 0)  # the intercept comes last
        return float(np.square(model.weights[:, 0] - true_weights).sum())


@scenario("clusters", sites=100, dim=10)
def clusters(sites: int, dim: int, random: Random, groups: int = CLUSTERS) -> World:
    """Sites with neighbouring numbers form a cluster, whose coefficients are standard normal."""
    populations = [
        LinearPopulation(dim, coefficients) for coefficients in random.normal(size=(groups, dim))
    ]
    return World(
        [populations[i * groups // sites] for i in range(sites)],
        {"task": "regress", "strategy": "all-for-all", "sample": 300},
    )
