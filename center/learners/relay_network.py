"""The relay's neural network.

With exact sums it is federated averaging with momentum at the center (Hsu et al., 2019). No row's
part in such an update is bounded, so under noise the center takes each step, on clipped gradients
(Abadi et al., 2016).
"""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from copac.center.learners.relay_sums import RelaySums
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.fitting import network as local
from copac.common.fitting.boosting import EarlyStopping, Fit
from copac.common.fitting.metrics import Metrics
from copac.common.models.layers import Layers
from copac.common.models.model import Network
from copac.common.protocol.packing import pack_numbers, unpack_numbers

MOMENTUM = 0.6
MOST_CHANGE, CHANGE_STEPS = 40, 100  # of a weight in a round, in rates; and that grid's steps
MANY, MANY_HIDDEN = 8, (80, 48)  # classes, beyond which the layers are wider
JOINED_SHARE = 0.2  # of the rounds, for after the steering rows have joined
NOISED_HIDDEN, NOISED_STEPS, NOISED_LOOKS = (64,), 50, 5
NOISED_RATE, NOISED_DECAY, NOISED_BOUND = 0.11, 0.1, 1.5
ROWS_A_WEIGHT = 3.5  # under which it would learn the rows by heart, and so takes shorter steps


def layers_for(sums: RelaySums) -> Layers:
    noised = sums.sites.noised
    hidden = MANY_HIDDEN if sums.job.schema.outputs > MANY else local.HIDDEN
    return Layers.of(sums.job.schema, NOISED_HIDDEN if noised else hidden, noised)


class RelayNetwork:
    def __init__(self, sums: RelaySums, most: int, joining: bool) -> None:
        self._sums, self._sites, job, layers = sums, sums.sites, sums.job, layers_for(sums)
        seed = int(job.random.integers(2**32))
        self._sites.tell(
            pb.BeginNetwork(hidden=layers.widths[1:-1], periodic=layers.periodic, seed=seed)
        )
        self._network, self._count = local.initial(job.schema, layers, seed), 0
        self._steps = min(most, NOISED_STEPS if self._sites.noised else local.ROUNDS)
        self._steered = self._steps - int(JOINED_SHARE * self._steps) * joining
        self._adam, self._velocity = local.Adam(layers.size, MOMENTUM, 0.95), np.zeros(layers.size)

    async def fit(self) -> None:
        """Trains; or once the steering rows have joined, takes the last steps if they would pay."""
        sums = self._sums
        if sums.joined and not (sums.fits["network"].truncated and self._count < self._steps):
            return
        every = math.ceil(self._steps / NOISED_LOOKS) if self._sites.noised else 1
        params = replace(local.STOPPING, target=sums.target, blind_trees=self._steps)
        stopping = EarlyStopping(
            replace(params, patience=max(params.patience, 2 * every)), sums.job.family
        )
        end, done = self._steps if sums.joined else self._steered, False
        while not done:
            last = self._count >= end or sums.steps_left < 1
            steer = last or (self._count and self._count % every == 0)
            looked = sums.look(pb.TrialMetrics(network=True)) if steer else None
            change = None if last else await self._change()
            if metrics := await sums.read(looked):
                # The best model goes on through a plateau, since the falling rate will end it.
                leads = "network" in sums.fits and sums.fits["network"] is sums.leader
                done = (stopping.update(self._count, metrics) and not leads) or sums.hopeless(
                    stopping
                )
            if (metrics and stopping.best == self._count) or (last and stopping.best is None):
                self._sites.tell(pb.Keep(model=self._sites.number(self._network)))
                sums.keep("network", Fit(self._network, metrics or Metrics(0, 0, 0), last))
            if change is None:
                return
            self._sites.tell(post := pb.MoveNetwork(change=pack_numbers(change)))
            moved = self._network.weights + unpack_numbers(post.change, len(change))
            self._network, self._count = Network(self._network.layers, moved), self._count + 1

    async def _change(self) -> Floats:
        with suppress(SiteLostError):
            return await (self._descend() if self._sites.noised else self._average())
        return np.full(len(self._velocity), 1e-4)  # so that the next question is another

    async def _average(self) -> Floats:
        rows, rate = self._sums.rows, local.annealed(local.RATE, self._count, self._steps)
        query = pb.TrainNetwork(steps=local.local_steps(rows, len(self._sites)), rate=rate)
        bound = rate * min(MOST_CHANGE, query.steps)
        step = bound * rows / (CHANGE_STEPS * len(self._sites))
        change = await self._sites.sum(query, self._velocity.shape, bound, 1.2 * rows, step) / rows
        self._velocity = MOMENTUM * self._velocity + change
        return change + MOMENTUM * self._velocity

    async def _descend(self) -> Floats:
        weights, share = (
            self._network.weights,
            self._sums.take("network", 1 / (self._steps - self._count)),
        )
        terms = NOISED_BOUND, self._sums.rows, 0, share
        gradient = await self._sites.sum(pb.NetworkGradient(), weights.shape, *terms)
        direction = self._adam.direction(gradient) + NOISED_DECAY * weights
        rate = NOISED_RATE * min(self._sums.rows / ROWS_A_WEIGHT / len(weights), 1)
        return -local.annealed(rate, self._count, self._steps) * direction
