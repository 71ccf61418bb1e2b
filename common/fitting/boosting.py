"""Gradient boosting's arithmetic, the same whether the rows lie at one site or at many."""

from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats, Ints
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.losses.loss import Loss
from copac.common.models.model import Forest, Tree
from copac.common.models.shape import Shape

LEAVES = 64
RATE = 0.2
RIDGE = 1.0
LARGEST_STEP = 4.0  # in log-odds: Newton overshoots where a leaf is confidently wrong
MOST_TREES = 300  # unless --steps says otherwise


def newton(
    gradient: Floats, curvature: Floats, rate: float, ridge: Floats | float = RIDGE
) -> Floats:
    """Leaf values from each leaf's sums, shrunk where chance alone could give such a gradient."""
    signal = gradient**2 / (gradient**2 + curvature + 1e-12)
    step = (gradient / (curvature + ridge)).clip(-LARGEST_STEP, LARGEST_STEP)
    return np.asarray(-rate * signal * step)


def slack_for(steering_rows: float) -> float:
    return 1.5 / max(steering_rows, 1)


@dataclass
class Patience:
    """Follows the steering loss, to tell when more trees have stopped paying."""

    best: float
    slack: float = 0.0  # a rise in loss that the steering rows are too few to tell from chance
    wait: int = 30  # trees, and longer as the forest grows
    kept: int = 0  # the most trees whose loss was within the slack of the lowest
    mark: float = np.inf  # the loss when it last fell by a worthwhile amount
    marked: int = 0

    def spent(self, trees: int, loss: float) -> bool:
        if loss < self.best + self.slack:
            self.best, self.kept = min(self.best, loss), trees
        if loss < 0.995 * self.mark - 3e-4:
            self.mark, self.marked = loss, trees
        doubtful = self.best < loss < self.best + self.slack
        return trees - self.marked >= (self.wait + self.marked // 5) * (1 + doubtful)


class Booster:
    """A forest in the making, with its scores on one site's rows."""

    def __init__(self, training: Rows, steering: Rows, start: Forest, noise: float) -> None:
        self.training = training
        self.base = start.base
        self.trees: list[Tree] = []
        self._loss, self._steering_loss = Loss(training, noise), Loss(steering, noise)
        self._slopes: tuple[Floats, Floats] | None = None
        self._bins = np.hstack([training.bins, steering.bins])
        self.scores = np.tile(start.base, (self._bins.shape[1], 1))  # training rows first
        for tree in start.trees:
            self.add(tree, self.leaves(tree.shape))

    def forest(self, trees: int) -> Forest:
        return Forest(self.base, self.trees[:trees])

    @property
    def slopes(self) -> tuple[Floats, Floats]:
        if self._slopes is None:
            self._slopes = self._loss.slopes(self.scores[: len(self.training)])
        return self._slopes

    def training_loss(self) -> float:
        return self._loss.mean(self.scores[: len(self.training)])

    def steering_loss(self) -> float:
        return self._steering_loss.mean(self.steering_scores)

    @property
    def steering_scores(self) -> Floats:
        return self.scores[len(self.training) :]

    def leaves(self, shape: Shape) -> Ints:
        """The leaf of every row, training rows first."""
        return shape.leaves(self._bins)

    def sums(self, shape: Shape, leaves: Ints) -> Floats:
        return leaf_sums(leaves[: len(self.training)], shape.size, *self.slopes)

    def shift(self, by: Floats) -> None:
        self.base = self.base + by.astype(np.float32)
        self.scores += by
        self._slopes = None

    def add(self, tree: Tree, leaves: Ints) -> None:
        self.trees.append(tree)
        self.scores += tree.values.take(leaves, axis=0)
        self._slopes = None


def leaf_sums(leaves: Ints, size: int, gradient: Floats, curvature: Floats) -> Floats:
    """Both slopes' sums, in an array of shape (2, leaves, outputs)."""
    outputs = gradient.shape[1]
    cells = leaves if outputs == 1 else (leaves[:, None] * outputs + np.arange(outputs)).ravel()
    sums = [np.bincount(cells, part.ravel(), size * outputs) for part in (gradient, curvature)]
    return np.array(sums, float).reshape(2, size, outputs)


def trees_win(forest_loss: float, linear_loss: float, rows: float) -> bool:
    """Trees were stopped by these very steering rows, so they must win by more than chance."""
    return bool(rows * (linear_loss - forest_loss) > 2 + 0.5 * np.sqrt(rows * linear_loss))


def worth_a_linear_fit(schema: Schema, rows: int) -> bool:
    """Beyond this, a design matrix takes more memory than a second opinion is worth."""
    return rows * schema.features <= 30_000_000
