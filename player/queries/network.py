"""The site's half of learning a neural network from sums."""

import numpy as np

from copac.common import pb
from copac.common.errors import require
from copac.common.fitting.network import STEPS, Adam, initial, train
from copac.common.models.layers import Layers
from copac.common.models.model import Network
from copac.common.protocol.packing import unpack_numbers
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import Sum
from copac.player.queries.relay import Batch


@handles(pb.BeginNetwork, on=Batch)
class Training:
    """A site's optimiser, which remembers the size of its gradients from round to round."""

    def __init__(self, batch: Batch, post: pb.BeginNetwork) -> None:
        layers = Layers.of(batch.site.schema, post.hidden, post.periodic)
        batch.network = initial(batch.site.schema, layers, post.seed)
        self.batch, self.adam = batch, Adam(layers.size)


@handles(pb.MoveNetwork, on=Training)
def move_network(state: Training, post: pb.MoveNetwork) -> None:
    network = state.batch.begun_network
    change = unpack_numbers(post.change, network.layers.size)
    state.batch.network = Network(network.layers, network.weights + change)


@handles(pb.NetworkGradient, on=Training)
def network_gradient(state: Training, post: pb.NetworkGradient) -> Sum:
    rows, network = state.batch.training, state.batch.begun_network
    into, out = network.layers.forward(network.matrices, rows.inputs)
    slopes = state.batch.site.family.derivatives(rows, out[-1])[0]
    pairs = zip(network.layers.backward(network.matrices, out, slopes), into, strict=True)
    return Sum.of(*(Sum(rows, slope, inputs) for slope, inputs in pairs))


@handles(pb.TrainNetwork, on=Training)
def train_network(state: Training, post: pb.TrainNetwork) -> Sum:
    require(post.steps <= STEPS and 0 < post.rate < 1, "too many steps, or too large ones")
    site, rows, start = state.batch.site, state.batch.training, state.batch.begun_network
    end = train(start, rows, site.family, state.adam, post.steps, post.rate, site.random)
    return Sum(rows, np.atleast_2d(len(rows) * (end.weights - start.weights)))
