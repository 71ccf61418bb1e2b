"""Where the shapes of the relay's trees come from. A shape is a tree's splits, without values."""

import math
from collections import deque
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np

from copac.center.learners.relay_sums import RelaySums
from copac.center.sites import Question, SiteLostError
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.fitting.leaf_values import leaf_gains
from copac.common.fitting.shape_search import ShapeSearch
from copac.common.models.shape import Shape


class ShapeSource(Protocol):
    def next_shapes(self, count: int, leaves: int) -> list[Shape]:
        """Returns from 1 to `count` shapes for this step."""

    async def end_step(self, totals: list[Floats], noise: float) -> None:
        """Takes the sums in the leaves of those shapes."""


class CenterShapes:
    """Shapes that the center makes, which owe nothing to any row but through the noised sums."""

    def __init__(self, sums: RelaySums) -> None:
        self._search = ShapeSearch(sums.job.schema, sums.job.random)

    def next_shapes(self, count: int, leaves: int) -> list[Shape]:
        return self._search.next_shapes(count, leaves)

    async def end_step(self, totals: list[Floats], noise: float) -> None:
        self._search.learn(totals, noise)


class GrownShape(NamedTuple):
    shape: Shape
    site: str  # that grew it


class GrownShapes:
    """Shapes that sites grow on their own rows, which only an exact job may ask for.

    The shapes for the next step are grown in the same round trip that sums this step's.
    """

    def __init__(self, sums: RelaySums) -> None:
        self._sums = sums
        self._job = sums.job
        self._gains = dict.fromkeys(sums.sites, math.inf)  # of the shape that each site last grew
        self._growing: list[tuple[str, Question[dict[str, pb.TreeShape]]]] = []
        self._ready: deque[GrownShape] = deque()
        self._in_step: list[GrownShape] = []

    def next_shapes(self, count: int, leaves: int) -> list[Shape]:
        self._in_step = [self._ready.popleft() for _ in range(min(count, len(self._ready)))]
        shapes = [grown.shape for grown in self._in_step]
        if not shapes:  # until a site has grown one, a stump at least corrects the intercept
            shapes = ShapeSearch(self._job.schema, self._job.random).next_shapes(1, leaves=2)
        self._growing = []
        for site in self._pick_growers(count - len(self._ready)):
            grower = self._sums.sites.only([site])
            question = grower.each(pb.GrowTree(leaves=leaves), pb.TreeShape, self._job.read_shape)
            self._growing.append((site, question))
        return shapes

    async def end_step(self, totals: list[Floats], noise: float) -> None:
        for site, question in self._growing:
            with suppress(SiteLostError):
                replies = await question
                self._ready.append(GrownShape(self._job.read_shape(site, replies[site]), site))
        for grown, shape_totals in zip(self._in_step, totals, strict=False):
            self._gains[grown.site] = float(leaf_gains(shape_totals, noise).sum())

    def _pick_growers(self, count: int) -> list[str]:
        """Draws so many sites, with odds of their weight times the gain of their last shape.

        A site that has grown none is credited with twice the best gain. The draws are evenly
        spaced (systematic sampling), which spreads the work, as all wait for the slowest site.
        """
        sites = self._sums.sites
        names = list(sites)
        gains = np.array([self._gains[site] for site in names])
        best_gain = gains[gains < math.inf].max(initial=1e-9)
        weights = [sites[site] * max(self._sums.training_rows[site], 1) for site in names]
        cumulative_odds = (gains.clip(1e-9, 2 * best_gain) * weights).cumsum()
        quantiles = (np.arange(max(count, 0)) + self._job.random.random()) / max(count, 1)
        return [names[i] for i in cumulative_odds.searchsorted(quantiles * cumulative_odds[-1])]
