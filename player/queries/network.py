"""The site's half of the relay's neural network."""

import numpy as np

from copac.common import pb
from copac.common.data.blocks import Which
from copac.common.data.rows import Rows
from copac.common.errors import require
from copac.common.fitting.network import NETWORK, Adam, initial, train_round
from copac.common.models.layers import Layers
from copac.common.models.model import Network
from copac.common.protocol.packing import unpack_numbers
from copac.player.jobs.handlers import handles
from copac.player.privacy.releases import Sum
from copac.player.queries.relay import RelayFit


@handles(pb.BeginNetwork, on=RelayFit)
class NetworkTraining:
    """A site's optimiser, which remembers the size of its gradients from round to round."""

    def __init__(self, fit: RelayFit, post: pb.BeginNetwork) -> None:
        layers = Layers.of(fit.site.schema, post.hidden, post.periodic)
        fit.network = initial(fit.site.schema, layers, post.seed)
        self.fit = fit
        self.adam = Adam(layers.size)


@handles(pb.MoveNetwork, on=NetworkTraining)
def move_network(state: NetworkTraining, post: pb.MoveNetwork) -> None:
    network = state.fit.begun_network
    change = unpack_numbers(post.change, network.layers.size)
    state.fit.network = Network(network.layers, network.weights + change)


@handles(pb.NetworkGradient, on=NetworkTraining)
def network_gradient(state: NetworkTraining, post: pb.NetworkGradient) -> Sum:
    """Gives each row's gradient in each layer as an outer product, so that it can be clipped."""
    network = state.fit.begun_network

    def of_block(_: Which, rows: Rows) -> Sum:
        inputs, outputs = network.layers.forward(network.matrices, rows.inputs)
        score_gradient = state.fit.site.family.derivatives(rows, outputs[-1])[0]
        output_gradients = network.layers.backward(network.matrices, outputs, score_gradient)
        output_gradients[-1] *= post.output_scale
        by_layer = [
            Sum(rows, gradient, design=layer_inputs)
            for gradient, layer_inputs in zip(output_gradients, inputs, strict=True)
        ]
        return Sum.of(*by_layer)

    return Sum.by_blocks(state.fit.training, of_block)


@handles(pb.TrainNetwork, on=NetworkTraining)
def train_network(state: NetworkTraining, post: pb.TrainNetwork) -> Sum:
    """Trains a copy of the network for a round, and gives its change times the site's rows."""
    sound = post.steps <= NETWORK.most_batches and 0 < post.rate < 1
    require(sound, "too many steps, or too large ones")
    site = state.fit.site
    rows = state.fit.training
    start = state.fit.begun_network
    end = train_round(start, rows, site.family, state.adam, post.steps, post.rate, site.random)
    return Sum(rows, np.atleast_2d(len(rows) * (end.weights - start.weights)))
