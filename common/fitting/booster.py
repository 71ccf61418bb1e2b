"""A forest in the making, with its scores on rows that lie in one place."""

import math

import numpy as np

from copac.common.arrays import Floats, Ints, Mask, Random, group_sums
from copac.common.data.rows import Rows
from copac.common.fitting.boosting import Boosting, Fit, boost
from copac.common.fitting.grower import grow
from copac.common.fitting.metrics import Metrics, measure
from copac.common.losses.loss import Loss
from copac.common.models.model import Forest, Model, Tree
from copac.common.models.shape import Shape


class Booster:
    """The local `Sums`, and a site's part in the relay's."""

    steps_left, noise = math.inf, 0.0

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
            to_beat = Fit(rival, measure(rows, self.loss, rival.scores(rows)))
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

    @property
    def steering_scores(self) -> Floats:
        return self._scores[len(self.training) :]

    def grow(self, gradient: Floats, leaves: int, among: Mask | None = None) -> Shape:
        """Grows a shape on the training rows, or on some of them."""
        root = self.trees[-1].shape.nodes[0] if self.trees else None
        sizes = leaves, self._params.min_leaf, self._params.every_column
        terms = self._random, *sizes, root.column if root else None, among
        return grow(self.training, gradient, self.derivatives[1], *terms)

    def leaves(self, shape: Shape) -> Ints:
        """Takes the shape of the next tree, and returns each training row's leaf."""
        self._leaves = shape.leaves(self._bins)
        return self._leaves[: len(self.training)]

    async def step(self, steer: bool) -> tuple[Shape, Floats, Metrics | None]:
        shape = self.grow(self.derivatives[0], self._params.leaves)
        leaves = self.leaves(shape)
        sums = [group_sums(part, leaves, shape.size) for part in self.derivatives]
        return shape, np.array(sums), await self.metrics() if steer else None

    async def metrics(self, model: Model | None = None) -> Metrics:
        scores = model.scores(self.steering) if model else self.steering_scores
        return measure(self.steering, self.loss, scores)

    def add(self, shape: Shape, values: Floats) -> Tree:
        """Adds a tree with the shape that was last summed."""
        self.trees.append(tree := Tree(shape, values))
        self._scores += tree.values.take(self._leaves, axis=0)
        self._derivatives = None
        return tree

    def keep(self, fit: Fit) -> None:
        """Does nothing, as no budget can end a local fit early."""
