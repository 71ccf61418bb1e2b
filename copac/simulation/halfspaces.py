"""One half-space labels every row, but each site sees only part of the space."""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Array, Floats, Random
from copac.common.errors import InputError
from copac.common.models import Linear, Model
from copac.common.schema import Schema
from copac.simulation.scenario import Population, World, scenario


@dataclass(frozen=True)
class Cloud(Population):
    """Normal rows: `mean` plus a standard normal amount of each of the `axes`."""

    target: Floats
    mean: Floats
    axes: Floats

    @property
    def dim(self) -> int:  # type: ignore[override]
        return len(self.target)

    def draw(self, count: int, random: Random) -> tuple[Floats, Array]:
        x = self.mean + random.standard_normal((count, len(self.axes))) @ self.axes
        return x, x @ self.target > 0

    def true_error(self, model: Model, schema: Schema, count: int, random: Random) -> float:
        if isinstance(model, Linear):
            scales = np.array([column.scale for column in schema.columns])
            centers = np.array([column.center for column in schema.columns])
            slope = model.weights[:-1, 0] / scales
            at_mean = model.weights[-1, 0] + (self.mean - centers) @ slope
            if (self.axes @ slope).any():
                truth = (self.mean @ self.target, self.axes @ self.target)
                return disagreement(*truth, at_mean, self.axes @ slope)
        return super().true_error(model, schema, count, random)


def disagreement(a: float, u: Floats, b: float, v: Floats) -> float:
    """The chance that a + u·z and b + v·z differ in sign, for standard normal z (Owen, 1956)."""
    from scipy.special import owens_t

    h, k = a / np.linalg.norm(u), b / np.linalg.norm(v) or 1e-12
    cosine = float(u @ v / np.linalg.norm(u) / np.linalg.norm(v))
    sine = math.sqrt(max(1 - cosine**2, 1e-24))
    wedges = owens_t(h, (k / h - cosine) / sine) + owens_t(k, (h / k - cosine) / sine)
    return float(np.clip(2 * wedges + (h * k < 0), 0, 1))


def world(groups: list[int], widths: list[int], random: Random) -> World:
    """Each group of sites has a subspace of that width to itself, and each site its own region."""
    dim = sum(widths)
    rotation = np.linalg.qr(random.standard_normal((dim, dim)))[0]
    subspaces = np.split(rotation, np.cumsum(widths)[:-1])
    target = np.sum([axes[0] for axes in subspaces], axis=0)
    clouds = []
    for group in groups:
        axes = subspaces[group]
        mean = 0.5 * random.standard_normal(len(axes)) @ axes
        clouds.append(Cloud(target, mean, random.uniform(0.7, 1.4, (len(axes), 1)) * axes))
    return World(clouds, {"model": "linear"})


@scenario("halfspaces", sites=16, dim=20)
def halfspaces(sites: int, dim: int, random: Random) -> World:
    """Half the sites share a subspace, a quarter the next, and so on down to a single site.

    A model that is good on the uniform mixture has seen too little of the rare subspaces.
    """
    count = max(1, min(sites.bit_length(), dim // 2))
    groups = [min(site.bit_length(), count - 1) for site in range(sites)]
    return world(groups, [len(part) for part in np.array_split(range(dim), count)], random)


@scenario("outlier", sites=16, dim=20)
def outlier(sites: int, dim: int, random: Random) -> World:
    """The last site alone has rows in four fifths of the dimensions."""
    if dim < 2:
        raise InputError("the scenario outlier needs --dim 2 or more")
    common = math.ceil(dim / 5)
    return world([0] * (sites - 1) + [1], [common, dim - common], random)
