"""A forest in the making, with its scores on rows that lie in one place."""

import math

import numpy as np

from copac.common.arrays import Floats, Ints, Random
from copac.common.data.rows import Rows
from copac.common.fitting.boosting import Boosting, Fit, boost
from copac.common.fitting.grower import grow
from copac.common.fitting.metrics import Metrics, metric_totals
from copac.common.losses.loss import Loss
from copac.common.models.model import Forest, Model, Tree
from copac.common.models.shape import Shape


class Booster:
    """The local `Sums`, and a site's part in the relay's."""

    steps_left = math.inf

    def __init__(
        self,
        training: Rows,
        steering: Rows,
        loss: Loss,
        params: Boosting,
        random: Random,
        start: Forest,
    ) -> None:
        self.training, self.steering, self.loss, self.start = training, steering, loss, start
        self.rows: float = len(training)
        self.trees: list[Tree] = []
        self._params, self._random = params, random
        self._bins = np.hstack([training.bins, steering.bins])
        self._scores = np.vstack([start.scores(training), start.scores(steering)]).astype("f4")
        self._derivatives: tuple[Floats, Floats] | None = None

    def fit(self, rival: Model | None = None) -> Model:
        """Runs `boost` to its end, which takes no event loop as nothing here ever waits."""
        rows, to_beat = self.steering, None
        if rival:
            to_beat = Fit(rival, Metrics.of(metric_totals(rows, self.loss, rival.scores(rows))))
        try:
            boost(self, self.start, self._params, to_beat).send(None)
        except StopIteration as end:
            model: Model = end.value.model
        return model

    @property
    def derivatives(self) -> tuple[Floats, Floats]:
        if self._derivatives is None:
            scores = self._scores[: len(self.training)]
            self._derivatives = self.loss.derivatives(self.training, scores)
        return self._derivatives

    def grow(self, gradient: Floats) -> Shape:
        sizes = self._params.leaves, self._params.min_leaf, self._params.every_column
        root = self.trees[-1].shape.nodes[0] if self.trees else None
        favourite = root.column if root else None
        return grow(self.training, gradient, self.derivatives[1], self._random, *sizes, favourite)

    def leaf_sums(self, shape: Shape) -> tuple[Floats, Ints]:
        """The sums in each leaf of the next tree, and each training row's leaf."""
        self._leaves = shape.leaves(self._bins)
        leaves = self._leaves[: len(self.training)]
        return leaf_sums(leaves, shape.size, *self.derivatives), leaves

    def metric_totals(self) -> Floats:
        return metric_totals(self.steering, self.loss, self._scores[len(self.training) :])

    async def step(self, steer: bool) -> tuple[Shape, Floats, Metrics | None]:
        shape = self.grow(self.derivatives[0])
        return shape, self.leaf_sums(shape)[0], await self.metrics() if steer else None

    async def metrics(self) -> Metrics:
        return Metrics.of(self.metric_totals())

    def add(self, shape: Shape, values: Floats) -> Tree:
        """Adds a tree with the shape that was last summed."""
        self.trees.append(tree := Tree(shape, values))
        self._scores += tree.values.take(self._leaves, axis=0)
        self._derivatives = None
        return tree

    def keep(self, fit: Fit) -> None:
        """Does nothing, as no budget can end a local fit early."""


def leaf_sums(leaves: Ints, size: int, gradient: Floats, hessian: Floats) -> Floats:
    """Both derivatives' sums, in an array of shape (2, leaves, outputs)."""
    outputs = gradient.shape[1]
    cells = leaves if outputs == 1 else (leaves[:, None] * outputs + np.arange(outputs)).ravel()
    sums = [np.bincount(cells, part.ravel(), size * outputs) for part in (gradient, hessian)]
    return np.array(sums, float).reshape(2, size, outputs)
