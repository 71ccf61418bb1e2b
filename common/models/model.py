"""Fitted models: plain arrays that predict, checked whenever they arrive.

Parameters are held as float32, so a model predicts the same before and after it travels.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from copac.common import limits, pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import MalformedError, require
from copac.common.models.shape import Shape


class Model(ABC):
    @abstractmethod
    def predict(self, rows: Rows) -> Array:
        """Each row's class, as its place in the schema; in regression, its value."""

    @abstractmethod
    def proba(self, rows: Rows) -> Floats:
        """An array of shape (rows, classes) whose rows sum to 1."""

    @abstractmethod
    def to_wire(self) -> pb.Model: ...

    def wrong(self, rows: Rows) -> Mask:
        return np.asarray(self.predict(rows) != rows.y)


class Scorer(Model):
    """A model whose outputs are log-odds, or in regression the value itself."""

    @abstractmethod
    def scores(self, rows: Rows) -> Floats:
        """An array of shape (rows, schema.outputs)."""

    def predict(self, rows: Rows) -> Array:
        scores = self.scores(rows)
        return decide(scores) if rows.schema.classes else scores[:, 0]

    def proba(self, rows: Rows) -> Floats:
        return probabilities(self.scores(rows))


class Linear(Scorer):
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


class Forest(Scorer):
    def __init__(self, base: ArrayLike, trees: Sequence[Tree]) -> None:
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

    def proba(self, rows: Rows) -> Floats:
        votes = np.zeros((len(rows), len(rows.schema.classes)))
        for member, weight in zip(self.members, self.weights, strict=True):
            votes[np.arange(len(rows)), member.predict(rows)] += weight
        return votes / float(self.weights.sum(dtype=float))

    def predict(self, rows: Rows) -> Array:
        return np.asarray(self.proba(rows).argmax(axis=1))

    def to_wire(self) -> pb.Model:
        members = [member.to_wire() for member in self.members]
        return pb.Model(vote=pb.Vote(members=members, weights=self.weights.tolist()))


def decide(scores: Floats) -> Array:
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def probabilities(scores: Floats) -> Floats:
    if scores.shape[1] == 1:
        positive = 0.5 + 0.5 * np.tanh(scores / 2)
        return np.hstack([1 - positive, positive])
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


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
            weights = checked(wire.vote.weights, len(wire.vote.members))
            require((weights >= 0).all() and weights.any(), "a vote has no weight")
            return Vote([model_from_wire(m, schema, depth + 1) for m in wire.vote.members], weights)
    raise MalformedError("a model has no parameters")


def checked(values: Sequence[float], *shape: int) -> Floats:
    """A peer's numbers as a finite array of the expected shape."""
    array = np.array(values, float)
    require(array.size == np.prod(shape), "an array has the wrong size")
    require(np.isfinite(array).all(), "an array is not finite")
    return array.reshape(shape)
