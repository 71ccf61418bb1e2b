"""The geometry of the report's charts. Places are percentages, so a chart fits any width."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from copac.common.arrays import Floats

POINTS = 400  # on the error curve
CELLS = 120  # along a side of the similarity map
SHADES = 8


@dataclass(frozen=True)
class Axis:
    """From zero to a round number."""

    ticks: tuple[float, ...]

    @classmethod
    def covering(cls, values: Iterable[float | None]) -> "Axis":
        top = max((value for value in values if value is not None), default=0) or 0.01
        unit = 10.0 ** math.floor(math.log10(top / 5))
        step = next(unit * times for times in (1, 2, 5, 10, 20) if 5 * unit * times >= top)
        return cls(tuple(step * i for i in range(math.ceil(round(top / step, 9)) + 1)))

    def at(self, value: float) -> float:
        return round(100 * value / self.ticks[-1], 2)


@dataclass(frozen=True)
class Curve:
    x: Axis
    y: Axis
    lines: list[list[tuple[float, float]]]  # one for each round, which starts a new model


@dataclass(frozen=True)
class Similarity:
    names: list[str]
    side: int
    paths: list[str]  # the cells of each shade, nearest first
    farthest: float


def curve(progress: list[dict[str, Any]]) -> Curve | None:
    if not progress:
        return None
    x = Axis.covering(point["bytes"] for point in progress)
    y = Axis.covering(point["error"] for point in progress)
    stride = math.ceil(len(progress) / POINTS)
    lines = []
    for _, group in groupby(progress, key=lambda point: point["round"]):
        *rest, last = group
        kept = [*rest[::stride], last]
        lines.append([(x.at(p["bytes"]), round(100 - y.at(p["error"]), 2)) for p in kept])
    return Curve(x, y, lines)


def similarity(distances: dict[str, Any] | None) -> Similarity | None:
    if not distances or len(distances["sites"]) < 2:
        return None
    from scipy.cluster.hierarchy import leaves_list, linkage

    matrix = np.array(distances["matrix"], float)
    order = leaves_list(linkage(matrix[np.triu_indices(len(matrix), 1)], "single"))
    cells = shrunk(matrix[np.ix_(order, order)])
    farthest = float(cells.max())
    shades = np.minimum(cells / (farthest or 1) * SHADES, SHADES - 1).astype(int)
    paths = [""] * SHADES
    for row, line in enumerate(shades.tolist()):
        column = 0
        for shade, run in groupby(line):
            width = len(list(run))
            paths[shade] += f"M{column} {row}h{width}v1h-{width}z"
            column += width
    return Similarity([distances["sites"][i] for i in order], len(cells), paths, farthest)


def shrunk(matrix: Floats) -> Floats:
    """Means over blocks of adjacent sites, when there are too many to draw a cell for each."""
    edges = np.linspace(0, len(matrix), min(len(matrix), CELLS) + 1).astype(int)
    sums = np.add.reduceat(np.add.reduceat(matrix, edges[:-1], axis=0), edges[:-1], axis=1)
    means: Floats = sums / np.outer(np.diff(edges), np.diff(edges))
    return means
