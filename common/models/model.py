"""Fitted models: plain arrays that predict, checked whenever they arrive.

Parameters are held as float32, so a model predicts the same before and after it travels.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from copac.common import limits, pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import MalformedError, require
from copac.common.losses import loss_for
from copac.common.losses.logistic import FLOOR, log_odds, probabilities
from copac.common.models.shape import Shape


class Model(ABC):
    @abstractmethod
    def scores(self, rows: Rows) -> Floats:
        """An array of shape (rows, outputs), on the scale of the loss's link."""

    @abstractmethod
    def to_wire(self) -> pb.Model: ...

    def predict(self, rows: Rows) -> Array:
        """Each row's class, as its place in the schema; for a quantity, its value."""
        return loss_for(rows.schema).predict(self.scores(rows))

    def proba(self, rows: Rows) -> Floats:
        """An array of shape (rows, classes) whose rows sum to 1."""
        return probabilities(self.scores(rows))

    def wrong(self, rows: Rows) -> Mask:
        return np.asarray(self.predict(rows) != rows.y)


class Linear(Model):
    def __init__(self, weights: ArrayLike) -> None:
        self.weights = np.array(weights, np.float32)  # (schema.features, schema.outputs)

    def scores(self, rows: Rows) -> Floats:
        return np.asarray(rows.design @ self.weights.astype(float))

    def to_wire(self) -> pb.Model:
        return pb.Model(linear=pb.Linear(weights=self.weights.ravel().tolist()))


class Tree:
    def __init__(self, shape: Shape, values: ArrayLike) -> None:
        self.shape = shape
        self.values = np.array(values, np.float32)  # (leaves, schema.outputs)


class Forest(Model):
    def __init__(self, base: ArrayLike, trees: Sequence[Tree] = ()) -> None:
        self.base = np.array(base, np.float32)  # (schema.outputs,)
        self.trees = tuple(trees)

    def scores(self, rows: Rows) -> Floats:
        scores = np.tile(self.base.astype(float), (len(rows), 1))
        for tree in self.trees:
            scores += tree.values.take(tree.shape.leaves(rows.bins), axis=0)
        return scores

    def to_wire(self) -> pb.Model:
        trees = [
            pb.Tree(shape=tree.shape.to_wire(), values=tree.values.ravel().tolist())
            for tree in self.trees
        ]
        return pb.Model(forest=pb.Forest(base=self.base.tolist(), trees=trees))


class Vote(Model):
    """A weighted majority. Its probabilities are shares of the vote."""

    def __init__(self, members: Sequence[Model], weights: ArrayLike) -> None:
        self.members = tuple(members)
        self.weights = np.array(weights, np.float32)
        require((self.weights >= 0).all() and self.weights.any(), "a vote has no weight")
        self.depth: int = 1 + max(m.depth if isinstance(m, Vote) else 0 for m in self.members)

    def extends(self, other: "Vote") -> bool:
        size = len(other.members)
        return self.members[:size] == other.members and all(self.weights[:size] == other.weights)

    def proba(self, rows: Rows, predict: Callable[[Model], Array] | None = None) -> Floats:
        votes = np.zeros((len(rows), len(rows.schema.classes)))
        for member, weight in zip(self.members, self.weights, strict=True):
            votes[np.arange(len(rows)), predict(member) if predict else member.predict(rows)] += (
                weight
            )
        return votes / float(self.weights.sum(dtype=float))

    def scores(self, rows: Rows, predict: Callable[[Model], Array] | None = None) -> Floats:
        return log_odds(self.proba(rows, predict) + FLOOR)

    def to_wire(self) -> pb.Model:
        members = [member.to_wire() for member in self.members]
        return pb.Model(vote=pb.Vote(members=members, weights=self.weights.tolist()))


def model_from_wire(wire: pb.Model, schema: Schema, depth: int = 0) -> Model:
    match wire.WhichOneof("kind"):
        case "linear":
            return Linear(checked(wire.linear.weights, schema.features, schema.outputs))
        case "forest":
            trees = []
            for tree in wire.forest.trees:
                shape = Shape.from_wire(tree.shape, schema)
                trees.append(Tree(shape, checked(tree.values, shape.size, schema.outputs)))
            return Forest(checked(wire.forest.base, schema.outputs), trees)
        case "vote":
            require(depth < limits.VOTE_DEPTH and schema.classes, "a vote is out of place")
            members = [model_from_wire(member, schema, depth + 1) for member in wire.vote.members]
            return Vote(members, checked(wire.vote.weights, len(members)))
    raise MalformedError("a model has no parameters")


def checked(values: Sequence[float], *shape: int) -> Floats:
    """A peer's numbers as a finite array of the expected shape."""
    array = np.array(values, float)
    require(array.size == np.prod(shape), "an array has the wrong size")
    require(np.isfinite(array).all(), "an array is not finite")
    return array.reshape(shape)
