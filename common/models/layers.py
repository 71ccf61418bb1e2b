"""The arithmetic of a small neural network, whose weights are one flat array."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from copac.common import limits
from copac.common.arrays import Floats, Matrix, logistic
from copac.common.data.schema import Schema
from copac.common.errors import require

MOST_HIDDEN_LAYERS = 4
MOST_WIDTH = 256


@dataclass(frozen=True)
class Layers:
    """The last unit of each hidden layer is always 1, and so gives the next layer its bias."""

    widths: tuple[int, ...]  # from the features to the outputs
    periodic: bool  # sines (Sitzmann et al., 2020) learn in fewer steps, and SiLU in the end more

    @staticmethod
    def of(schema: Schema, hidden: Sequence[int], periodic: bool) -> "Layers":
        """Returns the layers with these hidden widths, or raises if they are out of bounds."""
        require(0 < len(hidden) <= MOST_HIDDEN_LAYERS, "wrong layers")
        require(all(1 < width <= MOST_WIDTH for width in hidden), "wrong layers")
        layers = Layers((schema.features, *hidden, schema.outputs), periodic)
        require(layers.size <= limits.NETWORK_WEIGHTS, "a network is too large")
        return layers

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum(inputs * outputs for inputs, outputs in pairwise(self.widths))

    def matrices(self, weights: Floats) -> list[Floats]:
        """Returns each layer's weights, as a view of shape (inputs, outputs)."""
        shapes = list(pairwise(self.widths))
        ends = np.cumsum([inputs * outputs for inputs, outputs in shapes[:-1]])
        parts = np.split(weights, ends)
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def forward(
        self, matrices: list[Floats], features: Matrix
    ) -> tuple[list[Matrix], list[Floats]]:
        """Returns each layer's inputs, and its outputs before activation: the last are scores."""
        inputs = [features]
        outputs = [features @ matrices[0]]
        for matrix in matrices[1:]:
            units = self._activation(outputs[-1])
            units[:, -1] = 1
            inputs.append(units)
            outputs.append(units @ matrix)
        return inputs, outputs

    def backward(
        self, matrices: list[Floats], outputs: list[Floats], score_gradient: Floats
    ) -> list[Floats]:
        """Returns the loss's gradient in each layer's outputs, by back-propagation."""
        gradients = [score_gradient.astype(np.float32, copy=False)]
        for layer in reversed(range(len(matrices) - 1)):
            gradient = self._activation_slope(outputs[layer])
            gradient[:, -1] = 0
            gradient *= np.dot(gradients[0], matrices[layer + 1].T)
            gradients.insert(0, gradient)
        return gradients

    def _activation(self, z: Floats) -> Floats:
        return np.sin(z) if self.periodic else z * logistic(z)

    def _activation_slope(self, z: Floats) -> Floats:
        if self.periodic:
            return np.cos(z)
        sigmoid = logistic(z)
        return np.asarray(sigmoid * (1 + z * (1 - sigmoid)))
