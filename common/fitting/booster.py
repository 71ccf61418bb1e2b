"""A forest in the making, with its scores on rows that lie in one place."""

import math

import numpy as np

from copac.common.arrays import Floats, Ints, Mask, Random, group_sums
from copac.common.data.rows import Rows
from copac.common.families.family import Family
from copac.common.fitting.boosting import Boosting, EarlyStopping, Fit, Step, boost
from copac.common.fitting.grower import grow
from copac.common.fitting.metrics import Metrics, measure
from copac.common.models.model import Forest, Model, Tree
from copac.common.models.router import parts_of
from copac.common.models.shape import Shape, router


class Booster:
    """The local `Sums`, and a site's part in the relay's."""

    trees_left, noise = math.inf, 0.0

    def __init__(
        self,
        training: Rows,
        steering: Rows,
        loss: Family,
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
        self._leaves: dict[Shape, Ints] = {}  # in the shapes that were last summed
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
            self._derivatives = self.loss.derivatives(self.training, self.training_scores)
        return self._derivatives

    @property
    def training_scores(self) -> Floats:
        return self._scores[: len(self.training)]

    @property
    def steering_scores(self) -> Floats:
        return self._scores[len(self.training) :]

    def grow(self, gradient: Floats, leaves: int, among: Mask | None = None) -> Shape:
        """Grows a shape on the training rows, or on some of them."""
        root = parts_of(self.trees[-1].shape.codes[0])[0] if self.trees else None
        sizes = leaves, self._params.min_leaf, self._params.every_column
        terms = self._random, *sizes, root, among
        return grow(self.training, gradient, self.derivatives[1], *terms)

    def leaves(self, shapes: list[Shape]) -> list[Ints]:
        """Takes the shapes of the next trees, and returns each training row's leaf in each."""
        found = router(shapes).leaves(self._bins).astype(np.intp)
        self._leaves = dict(zip(shapes, found, strict=True))
        return list(found[:, : len(self.training)])

    def join(self, training: Rows) -> None:
        """Trains on these rows from now on: the ones so far, and the first steering rows."""
        self.steering = self.steering[len(training) - len(self.training) :]
        self.training, self._derivatives = training, None

    def hopeless(self, stopping: EarlyStopping) -> bool:
        return False

    async def step(self, trees: int, steer: bool) -> Step:
        shape = self.grow(self.derivatives[0], self._params.leaves)
        (leaves,) = self.leaves([shape])
        sums = [group_sums(part, leaves, shape.size) for part in self.derivatives]
        return Step([shape], [np.array(sums)], await self.metrics() if steer else None)

    async def metrics(self) -> Metrics:
        return measure(self.steering, self.loss, self.steering_scores)

    def add(self, shape: Shape, values: Floats) -> Tree:
        """Adds a tree with one of the shapes that were last summed."""
        self.trees.append(tree := Tree(shape, values))
        self._scores += tree.values.take(self._leaves[shape], axis=0)
        self._derivatives = None
        return tree

    def keep(self, fit: Fit) -> None:
        """Does nothing, as no budget can end a local fit early."""
