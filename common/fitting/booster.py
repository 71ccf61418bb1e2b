"""A forest that is being boosted, with its scores on rows that lie in one place."""

import math

import numpy as np

from copac.common.arrays import Floats, Ints, Random, group_sums
from copac.common.data.rows import Rows
from copac.common.families.family import Family
from copac.common.fitting.boosting import Boosting, MeasuredModel, Step, boost
from copac.common.fitting.grower import grow
from copac.common.fitting.metrics import Metrics, measure
from copac.common.models.model import Forest, Tree
from copac.common.models.router import parts_of
from copac.common.models.shape import Shape, router


class Booster:
    """Holds the rows' scores as trees are added. It has two uses.

    In a local fit it is the `Sums` that `boost` runs on. In the relay each site has one, from which
    it grows shapes and sums derivatives when the center asks.
    """

    def __init__(
        self,
        training: Rows,
        steering: Rows,
        family: Family,
        params: Boosting,
        random: Random,
        start: Forest,
    ) -> None:
        self.training = training
        self.steering = steering
        self.family = family
        self.start = start
        self.rows: float = len(training)
        self.trees: list[Tree] = []  # those added to `start`
        self._params = params
        self._random = random
        # These hold the training rows and then the steering rows, so one pass serves both.
        self._bins = Rows.joined_bins([training, steering])
        self._scores = np.vstack([start.scores(training), start.scores(steering)]).astype("f4")
        self._leaves: dict[Shape, Ints] = {}  # each row's, in the shapes that were last summed
        self._derivatives: tuple[Floats, Floats] | None = None

    @property
    def training_scores(self) -> Floats:
        return self._scores[: len(self.training)]

    @property
    def steering_scores(self) -> Floats:
        return self._scores[len(self.training) :]

    @property
    def derivatives(self) -> tuple[Floats, Floats]:
        """Each training row's gradient and Hessian, at the forest so far."""
        if self._derivatives is None:
            self._derivatives = self.family.derivatives(self.training, self.training_scores)
        return self._derivatives

    def grow(self, gradient: Floats, leaves: int) -> Shape:
        """Grows a shape on the training rows."""
        last_root_column = None
        if self.trees:
            last_root_column, _, _ = parts_of(self.trees[-1].shape.codes[0])
        _, hessian = self.derivatives
        return grow(
            self.training,
            gradient,
            hessian,
            self._random,
            leaves,
            self._params.min_leaf,
            every_column=self._params.every_column,
            required_column=last_root_column,
        )

    def find_leaves(self, shapes: list[Shape]) -> list[Ints]:
        """Takes the shapes of the next trees, and returns each training row's leaf in each."""
        leaves = router(shapes).leaves(self._bins)
        self._leaves = dict(zip(shapes, leaves, strict=True))
        return list(leaves[:, : len(self.training)])

    def add(self, shape: Shape, values: Floats) -> Tree:
        """Adds a tree with one of the shapes that `find_leaves` was last given."""
        tree = Tree(shape, values)
        self.trees.append(tree)
        self._scores += tree.values.take(self._leaves[shape], axis=0)
        self._derivatives = None
        return tree

    def join(self, training: Rows) -> None:
        """Trains on these rows from now on: the ones so far, and then the first steering rows."""
        joined = len(training) - len(self.training)
        self.steering = self.steering[joined:]
        self.training = training
        self._derivatives = None

    def fit(self) -> Forest:
        """Boosts on these rows alone, and returns the best forest."""
        # `boost` is a coroutine for the relay's sake. Nothing here waits, so it needs no event
        # loop, and ends on its first turn.
        try:
            boost(self, self.start, self._params).send(None)
        except StopIteration as end:
            best: MeasuredModel = end.value
            assert isinstance(best.model, Forest)
            return best.model
        raise AssertionError("a local fit waited for something")

    # The rest of `Sums`. A local fit has no noise, no budget, and no other model beside it.

    noise = 0.0
    trees_left = math.inf
    is_outdone = False

    async def step(self, trees: int, with_metrics: bool) -> Step:
        gradient, hessian = self.derivatives
        shape = self.grow(gradient, self._params.leaves)
        (leaves,) = self.find_leaves([shape])
        totals = np.array([group_sums(terms, leaves, shape.size) for terms in (gradient, hessian)])
        return Step([shape], [totals], await self.metrics() if with_metrics else None)

    async def metrics(self) -> Metrics:
        return measure(self.steering, self.family, self.steering_scores)

    def keep(self, fit: MeasuredModel) -> None:
        """Does nothing, as no budget can end a local fit early."""
