"""Boosting at one site with noise, since exact leaf values would give its labels away."""

import math
from typing import Any

from copac.common.arrays import Floats, Mask
from copac.common.fitting.booster import Booster
from copac.common.fitting.boosting import Step
from copac.common.models.shape import Shape
from copac.common.protocol.levels import STANDARD_MU
from copac.player.privacy.keystream import Chance

NOISED_TREES = 50


class NoisedBooster(Booster):
    """Grows each shape on a secret sample, and adds a standard job's noise to the gradients."""

    noise = math.sqrt(NOISED_TREES) / STANDARD_MU

    def __init__(self, chance: Chance, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._chance = chance

    def grow(self, gradient: Floats, leaves: int, among: Mask | None = None) -> Shape:
        return super().grow(gradient, leaves, self._chance.half(len(gradient)))

    async def step(self, trees: int, steer: bool) -> Step:
        step = await super().step(trees, steer)
        gradient = step.totals[0][0]
        gradient += self.noise * self._chance.normal(gradient.size).reshape(gradient.shape)
        return step
