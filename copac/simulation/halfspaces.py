"""Scenarios where one half-space labels every row, but each site sees only part of the space."""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Array, Floats, Random
from copac.common.data.schema import Schema
from copac.common.models.model import Linear, Model
from copac.simulation.scenario import Population, World, scenario


@dataclass(frozen=True)
class Cloud(Population):
    """A Gaussian population: x = `mean` + z @ `axes`, for standard normal z."""

    dim: int
    target: Floats
    mean: Floats
    axes: Floats

    def draw(self, count: int, random: Random) -> tuple[Floats, Array]:
        x = self.mean + random.standard_normal((count, len(self.axes))) @ self.axes
        return x, x @ self.target > 0

    def true_error(self, model: Model, schema: Schema, count: int, random: Random) -> float:
        """Returns a linear model's error exactly, and any other's from a sample."""
        if isinstance(model, Linear):
            scales = np.array([column.scale for column in schema.columns])
            centers = np.array([column.center for column in schema.columns])
            slope = model.weights[:-1, 0] / scales
            at_mean = model.weights[-1, 0] + (self.mean - centers) @ slope
            if (self.axes @ slope).any():
                truth = float(self.mean @ self.target)
                return disagreement(truth, self.axes @ self.target, at_mean, self.axes @ slope)
        return super().true_error(model, schema, count, random)


def disagreement(a: float, u: Floats, b: float, v: Floats) -> float:
    """Returns P(a + u·z and b + v·z differ in sign) for standard normal z (Owen, 1956)."""
    from scipy.special import owens_t

    h = a / np.linalg.norm(u)
    k = b / np.linalg.norm(v) or 1e-12  # the formula divides by it
    cosine = float(u @ v / np.linalg.norm(u) / np.linalg.norm(v))
    sine = math.sqrt(max(1 - cosine**2, 1e-24))
    wedges = owens_t(h, (k / h - cosine) / sine) + owens_t(k, (h / k - cosine) / sine)
    chance = 2 * wedges
    if h * k < 0:
        chance += 1
    return float(np.clip(chance, 0, 1))


def nested(widths: list[int], random: Random) -> World:
    """Builds a Gaussian population for each site, in the span of the first `width` directions.

    Every direction matters to the target, so rows of a narrower site say little about a wider one.
    """
    dim = max(widths)
    directions = np.linalg.qr(random.standard_normal((dim, dim)))[0]
    target = directions.sum(axis=0) / math.sqrt(dim)
    clouds = []
    for width in widths:
        axes = directions[:width]
        mean = 0.5 * random.standard_normal(width) @ axes
        clouds.append(Cloud(dim, target, mean, random.uniform(0.7, 1.4, (width, 1)) * axes))
    return World(clouds, {"model": "linear"})


@scenario("halfspaces", sites=16, dim=20)
def halfspaces(sites: int, dim: int, random: Random) -> World:
    """The first site spans every direction, the second half, the third a third, down to a tenth.

    The widest sites are a small part of the uniform mixture, so they need later rounds.
    """
    return nested([math.ceil(dim / min(site + 1, 10)) for site in range(sites)], random)


@scenario("outlier", sites=16, dim=20)
def outlier(sites: int, dim: int, random: Random) -> World:
    """The first site spans every direction, and all the others the same tenth of them."""
    return nested([dim] + [math.ceil(dim / 10)] * (sites - 1), random)
