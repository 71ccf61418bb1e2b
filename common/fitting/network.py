"""Trains a small neural network: by Adam (Kingma and Ba, 2015) here, and by its updates summed."""

import math

import numpy as np

from copac.common.arrays import Floats, Random, random_source
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.families import family_of
from copac.common.families.family import Family
from copac.common.fitting.boosting import Boosting, EarlyStopping
from copac.common.fitting.metrics import measure
from copac.common.models.layers import Layers
from copac.common.models.model import Network

HIDDEN = 64, 32
GAIN, LAST_GAIN = 1.4, 0.5  # of the first weights, over the root of a layer's inputs
ROUNDS, RATE, DECAY = 30, 0.02, 0.05  # the decay of the weights is in units of the rate
BATCH, STEPS = 128, 256  # rows in a step, and a round's steps over all sites, at most
PASSES = 1.5  # over the rows in a round, at most
STOPPING = Boosting(patience=5, slack=0.5, blind_trees=ROUNDS)  # in rounds


def initial(schema: Schema, layers: Layers, seed: int) -> Network:
    random, network = random_source(seed, "network"), Network(layers, np.zeros(layers.size))
    *hidden, last = network.matrices
    for matrix, inputs in zip(hidden, (len(schema.columns) + 1, *layers.widths[1:]), strict=False):
        matrix[:] = random.normal(0, GAIN / math.sqrt(inputs), matrix.shape)
    last[:] = random.normal(0, LAST_GAIN * layers.periodic / math.sqrt(len(last)), last.shape)
    last[-1] = family_of(schema).constant
    return network


def annealed(rate: float, step: int, steps: int) -> float:
    """Holds a rate for half of the steps, and then lowers it evenly."""
    return rate * min(1, 2 * (1 - step / steps))


def local_steps(rows: float, sites: int) -> int:
    """The steps that each site takes in a round, given the rows of all."""
    return math.ceil(min(STEPS / min(sites, 8), max(PASSES * rows / sites / BATCH, 4)))


class Adam:
    def __init__(self, size: int, momentum: float = 0.9, memory: float = 0.99) -> None:
        self.mean, self._square = np.zeros((2, size), np.float32)
        self._momentum, self._memory, self._steps = momentum, memory, 0

    def direction(self, gradient: Floats) -> Floats:
        self._steps += 1
        self.mean += (1 - self._momentum) * (gradient - self.mean)
        self._square += max(1 - self._memory, 1 / self._steps) * (gradient**2 - self._square)
        return np.asarray(self.mean / (np.sqrt(self._square) + 1e-3))


def train(
    start: Network, rows: Rows, loss: Family, adam: Adam, steps: int, rate: float, random: Random
) -> Network:
    """Takes steps on batches of the rows."""
    layers, adam.mean[:] = start.layers, 0
    network = Network(layers, start.weights)
    for batch in random.integers(len(rows), size=(steps, BATCH)) if len(rows) else ():
        into, out = layers.forward(network.matrices, rows.inputs[batch])
        slopes = loss.row_derivatives(rows.y[batch], out[-1])[0]
        pairs = zip(into, layers.backward(network.matrices, out, slopes), strict=True)
        gradient = np.concatenate([(inputs.T @ slope).ravel() for inputs, slope in pairs])
        network.weights -= rate * (adam.direction(gradient) + DECAY * network.weights)
    return network


def fit_network(training: Rows, steering: Rows, loss: Family, random: Random) -> Network:
    """Fits a network to one site's rows, for as long as its steering loss falls."""
    layers = Layers.of(training.schema, HIDDEN, periodic=False)
    best = network = initial(training.schema, layers, int(random.integers(2**32)))
    adam, stopping = Adam(layers.size), EarlyStopping(STOPPING, loss)
    for count in range(ROUNDS + 1):
        done = stopping.update(count, measure(steering, loss, network.scores(steering)))
        best = network if stopping.best == count else best
        if done or count == ROUNDS:
            break
        steps, rate = local_steps(len(training), 1), annealed(RATE / 2, count, ROUNDS)
        network = train(network, training, loss, adam, steps, rate, random)
    return best
