"""The relay's boosted trees: some sites grow shapes, and all sum their gradients in them."""

import math
from collections import deque
from contextlib import suppress
from dataclasses import replace

import numpy as np

from copac.center.learners.combs import Combs
from copac.center.learners.exposure import Exposure
from copac.center.learners.relay_sums import RelaySums
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.fitting.boosting import Boosting, EarlyStopping, Fit, Step, boost
from copac.common.fitting.metrics import Metrics
from copac.common.fitting.random_shapes import random_shape
from copac.common.models.model import Forest, Tree
from copac.common.models.shape import Shape
from copac.common.protocol.packing import pack_numbers, pack_shape, unpack_numbers

# A shape flatters the sums of the site that grew it, so small leaves need a heavy ridge.
EXACT = Boosting(trees=300, leaf_l2_rows=30, steer_every=5, width=10, last_rate=0.6)
LEAF_STEP = 1 / 32  # of an exact grid: small against the least ridge on a leaf
EXACT_ROWS_A_TREE = 12  # few steering rows would not stop the trees in time
JOINED_SHARE = 0.15  # of the trees, for after the steering rows have joined
MOST_VALUES = 30_000  # in the leaves of a forest that is not the best model
# Under noise, with rows counted in units of the noise that the trees' whole budget would have:
ROWS_A_TREE, FEWEST_TREES = 50, 12
RANDOM_TREE_ROWS, RANDOM_LEAVES = 25, 16  # for shapes that no site grew, which need more trees
NOISED = replace(EXACT, width=8, first_rate=3, last_rate=0.85)
LOOKS = 7
COMB_SHARE = 0.08  # of what the trees have left of the privacy budget
HESSIAN_SCALES = {True: 1.5, False: 0.4}  # under noise, for classes and for a quantity
# Under noise, where a model of two classes errs often, more leaves would only fit chance.
ERRORS, LEAVES_AT = (0.06, 0.14), (64, 12)


class RelayTrees:
    """The remote `Sums`. Shapes are grown while the ones before them are summed."""

    def __init__(self, sums: RelaySums, most: int, joining: bool, narrow: bool) -> None:
        """A `narrow` fit has one tree a step, which makes the most of few bytes."""
        self._sums, self._job, self._sites = sums, sums.job, sums.sites
        self.loss, self.rows = sums.job.family, sums.rows
        self._strict = sums.job.settings.privacy == "strict"
        self._gains = dict.fromkeys(self._sites, math.inf)  # of the shape that each site last grew
        self._grown: deque[tuple[Shape, str]] = deque()  # each with the site that grew it
        self._summed: list[Shape] = []  # those that await their values
        self._forest = Forest(self.loss.constant + sums.offset)
        self._bound, self._hessian_scale, self.noise = self.loss.max_gradient, 1.0, 0.0
        labels = self._sites.noised and len(self._job.schema.classes) == 2
        self._exposure = Exposure(sums.rows) if labels else None
        bearable = max(int(sums.worth / EXACT_ROWS_A_TREE), 30)
        params = replace(EXACT, trees=most if sums.can_grow else min(most, bearable))
        params = self._noised(most) if self._sites.noised else params
        self._combs = None if narrow or self._strict else Combs(self._job.schema)
        self._joined = int(JOINED_SHARE * params.trees) * joining
        self._params = replace(params, trees=params.trees - self._joined, target=sums.target)
        self._params = replace(self._params, width=1) if narrow else self._params

    async def fit(self) -> None:
        """Boosts; or once the steering rows have joined, adds the last trees if they would pay."""
        params, fits = self._params, self._sums.fits
        if self._sums.joined:
            if not (fits["trees"].truncated and isinstance(best := fits["trees"].model, Forest)):
                return
            if len(best.trees) < len(self._forest.trees):
                return
            params = replace(params, trees=self._joined, learning_rate=params.last_rate)
        fits["trees"] = await boost(self, self._forest, params)

    @property
    def trees_left(self) -> float:
        return 0 if self._exposure and self._exposure.spent else self._sums.steps_left

    @property
    def _left(self) -> int:
        return self._params.trees - len(self._forest.trees)

    def hopeless(self, stopping: EarlyStopping) -> bool:
        """With many classes a tree takes many bytes, which only the best model is worth."""
        values = sum(tree.values.size for tree in self._forest.trees)
        behind = self._sums.fits and self._sums.leader is not self._sums.fits.get("trees")
        return bool(behind and values > MOST_VALUES) or self._sums.hopeless(stopping)

    async def step(self, trees: int, steer: bool) -> Step:
        looked = self._sums.look(pb.TrialMetrics(trees=True)) if steer else None
        combs = self._combs.due(self._forest.trees)[:trees] if self._combs else []
        if (
            self._combs and combs and self._left > trees
        ):  # the last share of the budget must give trees
            step = self._combs.sift(combs, await self._leaf_sums(combs, COMB_SHARE), self.noise)
        else:
            step = await self._grown_shapes(trees)
        metrics = await self._sums.read(looked)
        if metrics and self._exposure:
            errors = (fit.metrics.error for fit in self._sums.fits.values())
            self._exposure.look(min([metrics.error, *errors]))
        return step._replace(metrics=metrics)

    async def _grown_shapes(self, trees: int) -> Step:
        job, sites, leaves = self._job, self._sites, self._params.leaves
        if self._exposure and not self._strict:
            leaves = min(leaves, int(np.interp(self._exposure.error, ERRORS, LEAVES_AT)))
        ready = [self._grown.popleft() for _ in range(min(trees, len(self._grown)))]
        if self._strict:
            ready = [(random_shape(job.schema, job.random, leaves), "") for _ in range(trees)]
        # Until a site has grown one, a stump at least mends the intercept.
        ready = ready or [(random_shape(job.schema, job.random, 2), "")]
        growers = [] if self._strict else self._pick_growers(trees - len(self._grown))
        query = pb.GrowTree(leaves=leaves)
        growing = [(s, sites.only([s]).each(query, pb.TreeShape, job.shape)) for s in growers]
        totals = await self._leaf_sums(shapes := [shape for shape, _ in ready])
        for site, question in growing:
            with suppress(SiteLostError):
                self._grown.append((job.shape(site, (await question)[site]), site))
        for (_, author), (gradient, hessian) in zip(ready, totals, strict=True):
            self._gains[author] = float((gradient**2 / (hessian.clip(0) + 1 + self.noise)).sum())
        return Step(shapes, totals, None)

    async def metrics(self) -> Metrics | None:
        return await self._sums.read(self._sums.look(pb.TrialMetrics(trees=True)))

    def add(self, shape: Shape, values: Floats) -> Tree:
        skip = self._summed.index(shape)
        self._summed = self._summed[skip + 1 :]
        self._sites.tell(post := pb.AddTree(values=pack_numbers(values), skip=skip))
        tree = Tree(shape, unpack_numbers(post.values, *values.shape))
        self._forest.trees += (tree,)
        return tree

    def keep(self, fit: Fit) -> None:
        model = fit.model
        assert isinstance(model, Forest)
        self._sites.tell(pb.Keep(model=self._sites.number(model), trees=len(model.trees)))
        self._sums.keep("trees", fit)

    async def _leaf_sums(self, shapes: list[Shape], least: float = 0) -> list[Floats]:
        """Zeros if they are lost with a site, so that those trees get no values."""
        schema, sizes = self._job.schema, [shape.size for shape in shapes]
        query = pb.LeafSums(hessian_scale=self._hessian_scale, evened=self._sites.noised)
        query.shapes.extend(pack_shape(shape, schema) for shape in shapes)
        self._summed = shapes
        share = self._sums.take("trees", max(len(shapes) / max(self._left, 1), least))
        bound = self._bound * math.sqrt(len(shapes) if self._sites.noised else 1)
        self.noise = self._sites.noise(bound, share)
        totals = np.zeros((sum(sizes), 2, schema.outputs))
        with suppress(SiteLostError):
            totals += await self._sites.sum(query, totals.shape, bound, self.rows, LEAF_STEP, share)
        totals[:, 1] /= self._hessian_scale
        if self._exposure:
            self._exposure.add(totals[:, 1], self.noise)
        return np.split(totals.transpose(1, 0, 2), np.cumsum(sizes[:-1]), axis=1)

    def _pick_growers(self, count: int) -> list[str]:
        """Draws sites by their weight and by the gain of their last shapes, new sites first."""
        names = list(self._sites)
        gains = np.array([self._gains[site] for site in names])
        gains = gains.clip(1e-9, 2 * gains[gains < math.inf].max(initial=1e-9))
        odds = (gains * [self._sites[s] * max(self._sums.counts[s], 1) for s in names]).cumsum()
        # Evenly spaced draws spread the work, as all wait for the slowest site.
        marks = (np.arange(max(count, 0)) + self._job.random.random()) / max(count, 1)
        return [names[i] for i in odds.searchsorted(marks * odds[-1])]

    def _noised(self, most: int) -> Boosting:
        """As many trees and leaves as the rows can bear on their share of the privacy budget."""
        loss, strict = self.loss, self._strict
        self._hessian_scale = HESSIAN_SCALES[loss.categorical]
        self._bound = loss.sensitivity(self._hessian_scale)
        signal = self.rows / self._sites.noise(self._bound, self._sums.privacy["trees"])
        rows = RANDOM_TREE_ROWS if strict else ROWS_A_TREE
        trees = min(max(int(signal / rows), FEWEST_TREES), most)
        curvature = loss.constant_hessian.mean()
        leaves = np.clip(signal / trees**0.5 * curvature, 4, RANDOM_LEAVES if strict else 64)
        every = trees if strict else math.ceil(trees / (LOOKS - 1))  # strict's looks are too noisy
        return replace(
            NOISED,
            trees=trees,
            blind_trees=trees,
            leaves=int(leaves),
            steer_every=every,
            patience=3 * every,
            last_rate=0.3 if strict else NOISED.last_rate,
        )
