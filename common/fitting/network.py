"""Trains a small neural network by Adam (Kingma and Ba, 2015), with decoupled weight decay.

Training goes in rounds of many small batches. A site uses this to fit a network alone, and for
its part in each round of the relay's federated averaging.
"""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats, Random, random_source
from copac.common.data.blocks import are_kept
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.families import family_of
from copac.common.families.family import Family
from copac.common.fitting.early_stopping import EarlyStopping
from copac.common.fitting.metrics import measure
from copac.common.fitting.solver import ROUNDS
from copac.common.models.layers import Layers
from copac.common.models.model import Network


@dataclass(frozen=True)
class NetworkParameters:
    hidden: tuple[int, ...] = (64, 32)  # the widths of the hidden layers, less one for each output
    gain: float = 1.7  # a layer's first weights have this deviation, over the root of its inputs
    rate: float = 0.025  # the first learning rate
    weight_decay: float = 0.05  # in units of the learning rate
    batch_rows: int = 100
    passes: int = 2  # over the rows, in a round
    most_batches: int = 64  # at a site, in a round
    momentum: float = 0.6  # Adam's β₁, and the center's in federated averaging


NETWORK = NetworkParameters()


def exact_layers(schema: Schema) -> Layers:
    """Returns the layers of a network that is trained without noise. More classes need more."""
    return Layers.of(schema, [width + schema.outputs for width in NETWORK.hidden], periodic=False)


def initial(schema: Schema, layers: Layers, seed: int) -> Network:
    """Returns a network with random weights, which predicts about what a constant model does."""
    random = random_source(seed, "network")
    network = Network(layers, np.zeros(layers.size))
    *hidden, output = network.matrices
    # A text column has many features, of which a row sets only one.
    input_counts = (len(schema.columns) + 1, *layers.widths[1:])
    for matrix, inputs in zip(hidden, input_counts, strict=False):
        matrix[:] = random.normal(0, NETWORK.gain / math.sqrt(inputs), matrix.shape)
    output[-1] = family_of(schema).constant
    return network


def annealed(rate: float, step: int, steps: int) -> float:
    """Lowers a rate evenly to zero."""
    return rate * (1 - step / steps)


def batches_per_round(rows: float) -> int:
    """Returns how many batches a site of so many rows trains on in a round."""
    return min(math.ceil(NETWORK.passes * rows / NETWORK.batch_rows), NETWORK.most_batches)


class Adam:
    """Keeps running means of the gradient and of its square."""

    def __init__(self, size: int) -> None:
        self._mean = np.zeros(size, np.float32)
        self._square = np.zeros(size, np.float32)
        self._steps = 0

    def forget_momentum(self) -> None:
        self._mean[:] = 0

    def direction(self, gradient: Floats) -> Floats:
        """Takes the next gradient, and returns the direction to step against."""
        self._steps += 1
        self._mean += (1 - NETWORK.momentum) * (gradient - self._mean)
        self._square += (gradient**2 - self._square) / self._steps
        return np.asarray(self._mean / (np.sqrt(self._square) + 1e-8))


def train_round(
    start: Network,
    rows: Rows,
    family: Family,
    adam: Adam,
    batches: int,
    rate: float,
    random: Random,
) -> Network:
    """Returns a copy of the network after a step on each of so many random batches."""
    layers = start.layers
    network = Network(layers, start.weights)
    adam.forget_momentum()
    if not len(rows):
        return network
    draws = random.integers(len(rows), size=(batches, NETWORK.batch_rows))
    if not are_kept(len(rows), rows.width):  # only the drawn rows' inputs are worked out
        rows, draws = rows[draws.ravel()], np.arange(draws.size).reshape(draws.shape)
    for batch in draws:
        inputs, outputs = layers.forward(network.matrices, rows.inputs[batch])
        score_gradient, _ = family.row_derivatives(rows.y[batch], outputs[-1])
        output_gradients = layers.backward(network.matrices, outputs, score_gradient)
        by_layer = zip(inputs, output_gradients, strict=True)
        gradient = np.concatenate([(into.T @ out).ravel() for into, out in by_layer])
        decay = NETWORK.weight_decay * network.weights
        network.weights -= rate * (adam.direction(gradient) + decay)
    return network


def fit_network(training: Rows, steering: Rows, family: Family, random: Random) -> Network:
    """Fits a network to one site's rows, for as long as its steering loss falls."""
    layers = exact_layers(training.schema)
    best = network = initial(training.schema, layers, seed=int(random.integers(2**32)))
    adam = Adam(layers.size)
    stopping = EarlyStopping(family)
    batches = batches_per_round(len(training))
    for taken in range(ROUNDS):
        rate = annealed(NETWORK.rate, taken, ROUNDS)
        network = train_round(network, training, family, adam, batches, rate, random)
        converged = stopping.update(measure(steering, family, network.scores(steering)))
        if stopping.latest_is_best:
            best = network
        if converged:
            break
    return best
