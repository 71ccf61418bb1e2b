"""What a scenario is, and the scenarios by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Random
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.models.model import Model
from copac.common.plugins import import_all
from copac.common.settings.options import one_of

CHUNK = 50_000  # rows that are drawn at once to measure an error


class Population(ABC):
    """One site's distribution. Its features are numbers, and its classes 0 and 1."""

    dim: int

    @abstractmethod
    def draw(self, count: int, random: Random) -> tuple[Floats, Array]:
        """Draws features of shape (count, dim), and their labels before any is flipped."""

    def column(self, cuts: int) -> pb.Column:
        """Returns the grid and scale of every feature, which a scenario's sites have in common."""
        normal = [NormalDist().inv_cdf((i + 1) / (cuts + 1)) for i in range(cuts)]
        return pb.Column(cuts=normal, center=0, scale=1)

    def rows(self, schema: Schema, count: int, random: Random) -> Rows:
        """Draws rows, with their columns in the schema's order."""
        x, y = self.draw(count, random)
        order = [int(column.name.removeprefix("x")) for column in schema.columns]
        return Rows(
            schema, x.astype(np.float32)[:, order], y.astype(int if schema.classes else float)
        )

    def true_error(self, model: Model, schema: Schema, count: int, random: Random) -> float:
        """Measures the error on true labels, or the mean squared error, on `count` fresh rows.

        A population that can work it out exactly overrides this.
        """
        loss = 0.0
        for start in range(0, count, CHUNK):
            rows = self.rows(schema, min(CHUNK, count - start), random)
            loss += float(np.square(model.predict(rows) - rows.y).sum())
        return loss / count


@dataclass(frozen=True)
class World:
    """The sites of one simulated job."""

    populations: Sequence[Population]
    settings: Mapping[str, Any] = field(default_factory=dict)  # defaults for the job's options


Build: TypeAlias = Callable[[int, int, Random], World]
"""Makes a world from the number of sites, the number of features and a random source."""


@dataclass(frozen=True)
class Scenario:
    build: Build
    sites: int
    dim: int


SCENARIOS: dict[str, Scenario] = {}


def scenario(name: str, *, sites: int, dim: int) -> Callable[[Build], Build]:
    """Registers a scenario with its default size. Any module of this package may hold one."""

    def register(build: Build) -> Build:
        SCENARIOS[name] = Scenario(build, sites, dim)
        return build

    return register


def find(name: str) -> Scenario:
    import_all("copac.simulation")
    one_of("the scenario", name, tuple(sorted(SCENARIOS)))
    return SCENARIOS[name]


def site_names(count: int) -> list[str]:
    """Names the sites so that they sort in the order of the world's populations."""
    return _numbered("site", count)


def feature_names(dim: int) -> list[str]:
    return _numbered("x", dim)


def _numbered(prefix: str, count: int) -> list[str]:
    width = len(str(count - 1))
    return [f"{prefix}{number:0{width}}" for number in range(count)]
