"""The geometry of the report's charts. Places are percentages, so a chart fits any width."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from copac.common.arrays import Floats

POINTS = 400  # the most on the error curve
CELLS = 120  # the most along a side of the similarity map
SHADES = 8  # of the similarity map's colour


@dataclass(frozen=True)
class Axis:
    """An axis from zero to a round number."""

    ticks: tuple[float, ...]

    @classmethod
    def covering(cls, values: Iterable[float | None]) -> "Axis":
        """Covers the values in at most five steps, each 1, 2 or 5 times a power of ten."""
        top = max((value for value in values if value is not None), default=0) or 0.01
        unit = 10.0 ** math.floor(math.log10(top / 5))
        step = next(unit * times for times in (1, 2, 5, 10, 20) if 5 * unit * times >= top)
        steps = math.ceil(round(top / step, 9))
        return cls(tuple(step * i for i in range(steps + 1)))

    def at(self, value: float) -> float:
        """Returns a value's place along the axis."""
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
    """Lays out the error against the bytes sent."""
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
    """Lays out the distances between sites as a heat map, with like sites side by side."""
    if not distances or len(distances["sites"]) < 2:
        return None
    from scipy.cluster.hierarchy import leaves_list, linkage

    matrix = np.array(distances["matrix"], float)
    pairs = matrix[np.triu_indices(len(matrix), 1)]
    order = leaves_list(linkage(pairs, "single"))
    cells = block_means(matrix[np.ix_(order, order)])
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


def block_means(matrix: Floats) -> Floats:
    """Averages blocks of adjacent sites, when there are too many to draw a cell for each."""
    edges = np.linspace(0, len(matrix), min(len(matrix), CELLS) + 1).astype(int)
    sums = np.add.reduceat(np.add.reduceat(matrix, edges[:-1], axis=0), edges[:-1], axis=1)
    means: Floats = sums / np.outer(np.diff(edges), np.diff(edges))
    return means
