"""The arithmetic of a small neural network, whose weights are one flat array."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from copac.common import limits
from copac.common.arrays import Floats, Matrix, logistic
from copac.common.data.schema import Schema
from copac.common.errors import require


@dataclass(frozen=True)
class Layers:
    widths: tuple[int, ...]  # from the features to the outputs
    periodic: bool  # sines (Sitzmann et al., 2020) learn in fewer steps, and SiLU in the end more

    @staticmethod
    def of(schema: Schema, hidden: Sequence[int], periodic: bool) -> "Layers":
        layers = Layers((schema.features, *hidden, schema.outputs), periodic)
        require(0 < len(hidden) <= 4 and 1 < min(hidden) <= max(hidden) <= 256, "wrong layers")
        require(layers.size <= limits.NETWORK_WEIGHTS, "a network is too large")
        return layers

    @property
    def size(self) -> int:
        return sum(a * b for a, b in pairwise(self.widths))

    def matrices(self, weights: Floats) -> list[Floats]:
        """Each layer's weights, as a view."""
        shapes = list(pairwise(self.widths))
        parts = np.split(weights, np.cumsum([a * b for a, b in shapes[:-1]]))
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def forward(self, matrices: list[Floats], inputs: Matrix) -> tuple[list[Matrix], list[Floats]]:
        """What goes into each layer, and what comes out before its activation: last, the scores."""
        into, out = [inputs], [inputs @ matrices[0]]
        for matrix in matrices[1:]:
            units = np.sin(out[-1]) if self.periodic else out[-1] * logistic(out[-1])
            units[:, -1] = 1
            into.append(units)
            out.append(units @ matrix)
        return into, out

    def backward(self, matrices: list[Floats], out: list[Floats], gradient: Floats) -> list[Floats]:
        """The loss's gradient in what comes out of each layer, given that in the scores."""
        gradients = [gradient.astype(np.float32, copy=False)]
        for matrix, z in zip(matrices[:0:-1], out[-2::-1], strict=True):
            slope = np.cos(z) if self.periodic else (s := logistic(z)) * (1 + z * (1 - s))
            slope[:, -1] = 0
            slope *= np.dot(gradients[0], matrix.T)
            gradients.insert(0, slope)
        return gradients
