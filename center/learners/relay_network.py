"""The relay's neural network.

With exact sums it is federated averaging with momentum at the center (Hsu et al., 2019). No row's
part in such an update is bounded, so under noise the center takes each step, on clipped gradients
(Abadi et al., 2016).
"""

from dataclasses import dataclass

import numpy as np

from copac.center.learners.relay_sums import SUMS, RelaySums
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.fitting.boosting import MeasuredModel
from copac.common.fitting.early_stopping import EarlyStopping
from copac.common.fitting.metrics import Metrics
from copac.common.fitting.network import (
    NETWORK,
    Adam,
    annealed,
    batches_per_round,
    exact_layers,
    initial,
)
from copac.common.fitting.solver import ROUNDS
from copac.common.models.layers import Layers
from copac.common.models.model import Network
from copac.common.protocol.packing import pack_numbers, unpack_numbers


@dataclass(frozen=True)
class RelayNetworkParameters:
    # With exact sums. `NetworkParameters` has the rest.
    change_grid_steps: int = 100  # to which a site's change is rounded, either side of zero

    # Under noise.
    noised_rate: float = 0.25
    output_scale: float = 0.25  # of the last layer's gradient and steps, beside the first layer's
    # With fewer rows for each weight it would learn them by heart, and so takes shorter steps.
    rows_per_weight: float = 1.8


PARAMS = RelayNetworkParameters()


def layers_for(sums: RelaySums) -> Layers:
    """Returns the network's layers: one of sines under noise, and otherwise two of SiLU units."""
    schema = sums.job.schema
    if sums.sites.noised:
        return Layers.of(schema, [sum(NETWORK.hidden)], periodic=True)
    return exact_layers(schema)


class RelayNetwork:
    """Keeps the same weights as every site: all start from one seed, and get each change."""

    def __init__(self, sums: RelaySums, most_steps: int, will_join: bool) -> None:
        self._sums = sums
        self._sites = sums.sites
        layers = layers_for(sums)
        seed = int(sums.job.random.integers(2**32))
        hidden = layers.widths[1:-1]
        self._sites.tell(pb.BeginNetwork(hidden=hidden, periodic=layers.periodic, seed=seed))
        self._network = initial(sums.job.schema, layers, seed)
        self._taken = 0
        self._steps = min(most_steps, ROUNDS)
        self._joined_steps = int(SUMS.joined_share * self._steps) if will_join else 0
        self._velocity = np.zeros(layers.size)  # with exact sums
        self._adam = Adam(layers.size)  # under noise

    async def fit(self) -> None:
        """Trains; or once the steering rows have joined, takes the last steps if they would pay."""
        if not self._sums.joined:
            await self._train(until=self._steps - self._joined_steps)
        elif self._taken < self._steps and self._was_still_improving():
            await self._train(until=self._steps)

    def _was_still_improving(self) -> bool:
        """Tells whether training ran out of steps, with its last network the best."""
        best = self._sums.fits["network"]
        return best.truncated and best.model is self._network

    async def _train(self, until: int) -> None:
        """Takes steps until so many have been taken in all, or the steering loss stops falling."""
        sums = self._sums
        check_every = sums.check_every(self._steps)
        stopping = EarlyStopping(sums.job.family, sums.target_error)
        done = measured = False
        while not done:
            # One round trip measures the network as it is, and finds its next change.
            last = self._taken >= until or sums.round_trips_left < 1
            check_due = last or (self._taken > 0 and self._taken % check_every == 0)
            question = sums.ask_metrics(pb.TrialMetrics(network=True)) if check_due else None
            change = None if last else await self._next_change()
            metrics = await sums.read_metrics(question)

            if metrics:
                measured = True
                # The best model goes on through a plateau, since the falling rate will end it.
                stalled = stopping.update(metrics) and not sums.leads("network")
                done = stalled or sums.goal_is_met
            best_so_far = metrics is not None and stopping.latest_is_best
            never_measured = last and not measured
            if best_so_far or never_measured:
                self._sites.tell(pb.KeepModel(model=self._sites.number(self._network)))
                sums.record_best(
                    "network",
                    MeasuredModel(self._network, metrics or Metrics(0, 0, 0), truncated=last),
                )
            if change is None:
                return
            self._move(change)

    def _move(self, change: Floats) -> None:
        """Posts a change of the weights, and makes it here, rounded as the sites get it."""
        post = pb.MoveNetwork(change=pack_numbers(change))
        self._sites.tell(post)
        weights = self._network.weights + unpack_numbers(post.change, len(change))
        self._network = Network(self._network.layers, weights)
        self._taken += 1

    async def _next_change(self) -> Floats:
        try:
            if self._sites.noised:
                return await self._gradient_step()
            return await self._averaged_step()
        except SiteLostError:
            # It coasts, so that the next exact total is taken a whole step from the last.
            return NETWORK.momentum * self._velocity

    async def _averaged_step(self) -> Floats:
        """Has each site train for a round, and returns the mean change with Nesterov's momentum."""
        rows = self._sums.rows
        sites = self._sites
        rate = annealed(NETWORK.rate, self._taken, self._steps)
        batches = batches_per_round(rows / len(sites))
        bound = rate * batches
        total = await sites.sum(
            pb.TrainNetwork(steps=batches, rate=rate),
            shape=self._velocity.shape,
            bound=bound,
            rows=rows + rows / SUMS.training_per_steering_row,  # as those may have joined
            step=bound * rows / (PARAMS.change_grid_steps * len(sites)),
        )
        change = total / rows
        self._velocity = NETWORK.momentum * self._velocity + change
        return change + NETWORK.momentum * self._velocity

    async def _gradient_step(self) -> Floats:
        """Returns Adam's step on the noised sum of the rows' clipped gradients."""
        rows = self._sums.rows
        weights = self._network.weights
        gradient = await self._sums.sum(
            pb.NetworkGradient(output_scale=PARAMS.output_scale),
            shape=weights.shape,
            bound=1,
            step=0,
            share=self._sums.take_privacy("network", 1 / (self._steps - self._taken)),
        )
        direction = self._adam.direction(gradient) + NETWORK.weight_decay * weights
        self._network.layers.matrices(direction)[-1] *= PARAMS.output_scale
        rate = PARAMS.noised_rate * min(rows / PARAMS.rows_per_weight / len(weights), 1)
        return -annealed(rate, self._taken, self._steps) * direction
