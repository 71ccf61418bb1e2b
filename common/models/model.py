"""Fitted models: plain arrays that predict, checked whenever they arrive.

Parameters are held as they travel, mostly as float32, so a model predicts the same everywhere.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from copac.common import limits, pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.data.terms import Covariate, term_values
from copac.common.errors import MalformedError, require
from copac.common.families import family_of
from copac.common.families.logistic import FLOOR, log_odds, probabilities
from copac.common.models.grove import Grove, groves
from copac.common.models.layers import Layers
from copac.common.models.shape import Shape
from copac.common.stats.hazard import LARGEST_SCORE

CACHED_TREES = 20  # a forest with so many trees keeps its scores with the rows
PROBABILITY_MARGIN = 1e-9  # the nearest that a probability comes to 0 or 1


class Model(ABC):
    depth = 0  # of the votes and blends within it
    rates: Floats | None = None  # of a baseline hazard that replaces the schema's

    @abstractmethod
    def scores(self, rows: Rows) -> Floats:
        """Returns the family's scores, of shape (rows, outputs), without the rows' offset."""

    @abstractmethod
    def to_wire(self) -> pb.Model: ...

    def predict(self, rows: Rows) -> Array:
        """Returns each row's class, as its place in the schema; for a quantity, its mean."""
        family = family_of(rows.schema)
        return family.predict(family.with_offset(rows, self.scores(rows)))

    def proba(self, rows: Rows) -> Floats:
        """Returns each class's probability, in an array of shape (rows, classes)."""
        scores = family_of(rows.schema).with_offset(rows, self.scores(rows))
        return probabilities(scores).clip(PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN)

    def margins(self, rows: Rows) -> Floats:
        """Returns what a blend weighs: the scores, unless they are a vote's."""
        return self.scores(rows)

    def wrong(self, rows: Rows) -> Mask:
        """Returns which rows' classes are predicted wrongly."""
        return np.asarray(self.predict(rows) != rows.y)


def kept_scores(model: Model, rows: Rows, compute: Callable[[Rows], Floats]) -> Floats:
    """Returns a model's scores, which stay with the rows so as not to be worked out again."""
    if model not in rows.scored:
        rows.scored[model] = compute(rows)
    return rows.scored[model].copy()


class Linear(Model):
    def __init__(self, weights: ArrayLike) -> None:
        self.weights = np.array(weights, np.float32)  # (schema.features, schema.outputs)

    def scores(self, rows: Rows) -> Floats:
        weights = self.weights.astype(float)
        return rows.by_blocks(lambda block: np.asarray(block.design @ weights))

    def to_wire(self) -> pb.Model:
        return pb.Model(linear=pb.Linear(weights=self.weights.ravel().tolist()))


class TermSum(Model):
    """A regression's terms, each times its coefficient. A typical row has the score 0.

    The coefficients are in the columns' own units, and so are held in double precision.
    """

    def __init__(
        self, terms: Sequence[pb.Term], coefficients: ArrayLike, typical: ArrayLike
    ) -> None:
        self.terms = tuple(terms)
        self.coefficients = np.array(coefficients, float)
        self.typical = np.array(typical, float)  # a value for each column, as `Rows.x` has it

    def scores(self, rows: Rows) -> Floats:
        return rows.by_blocks(self._scores)

    def _scores(self, rows: Rows) -> Floats:
        columns = rows.schema.columns
        stand_ins = np.where([column.gappy for column in columns], np.nan, self.typical)
        x = np.where(np.isnan(rows.x), stand_ins, rows.x)
        with np.errstate(all="ignore"):  # no cell may make a site fail
            scores = np.nan_to_num(self._total(columns, x) - self.origin(columns))
        return np.asarray(scores.clip(-LARGEST_SCORE, LARGEST_SCORE)[:, None])

    def origin(self, columns: Sequence[pb.Column]) -> float:
        """Returns the typical row's sum of terms."""
        return float(self._total(columns, self.typical[None])[0])

    def _total(self, columns: Sequence[pb.Column], x: Floats) -> Floats:
        covariates = [Covariate.of_values(column, x[:, j]) for j, column in enumerate(columns)]
        total = np.zeros(len(x))
        for term, coefficient in zip(self.terms, self.coefficients, strict=True):
            total += coefficient * term_values(covariates, term)
        return total

    def to_wire(self) -> pb.Model:
        coefficients, typical = self.coefficients.tolist(), self.typical.tolist()
        return pb.Model(
            terms=pb.TermSum(terms=self.terms, coefficients=coefficients, typical=typical)
        )


class Tree:
    def __init__(self, shape: Shape, values: ArrayLike) -> None:
        self.shape = shape
        self.values = np.array(values, np.float32)  # (leaves, schema.outputs)


class Forest(Model):
    def __init__(self, base: ArrayLike, trees: Sequence[Tree] = ()) -> None:
        self.base = np.array(base, np.float32)  # (schema.outputs,)
        self.trees = tuple(trees)

    def scores(self, rows: Rows) -> Floats:
        if len(self.trees) < CACHED_TREES:
            return self._scores(rows)
        return kept_scores(self, rows, self._scores)

    def _scores(self, rows: Rows) -> Floats:
        scores = np.tile(self.base.astype(float), (len(rows), 1))
        for grove in self._groves:
            grove.add_to(scores, rows.bins)
        return scores

    @cached_property
    def _groves(self) -> list[Grove]:
        return groves([tree.shape for tree in self.trees], [tree.values for tree in self.trees])

    def to_wire(self) -> pb.Model:
        trees = [
            pb.Tree(shape=tree.shape.to_wire(), values=tree.values.ravel().tolist())
            for tree in self.trees
        ]
        return pb.Model(forest=pb.Forest(base=self.base.tolist(), trees=trees))


class Network(Model):
    def __init__(self, layers: Layers, weights: ArrayLike) -> None:
        self.layers = layers
        self.weights = np.array(weights, np.float32)
        self.matrices = layers.matrices(self.weights)

    def scores(self, rows: Rows) -> Floats:
        return rows.by_blocks(self._scores)

    def _scores(self, rows: Rows) -> Floats:
        _, layer_outputs = self.layers.forward(self.matrices, rows.inputs)
        return layer_outputs[-1].astype(float)

    def to_wire(self) -> pb.Model:
        network = pb.Network(
            hidden=self.layers.widths[1:-1],
            periodic=self.layers.periodic,
            weights=self.weights.tolist(),
        )
        return pb.Model(network=network)


class Blend(Model):
    """A bias plus a weighted sum of models' margins. A blend of one model calibrates it."""

    def __init__(
        self,
        members: Sequence[Model],
        weights: ArrayLike,
        bias: ArrayLike,
        rates: Floats | None = None,
    ) -> None:
        require(members, "a blend has no member")
        self.rates = rates
        self.members = tuple(members)
        self.weights = np.array(weights, np.float32)
        self.bias = np.array(bias, np.float32)
        self.depth = 1 + max(member.depth for member in members)

    def rescales(self, model: Model) -> bool:
        """Returns whether it predicts the same class as that model for every row."""
        return self.members == (model,) and self.weights[0] > 0 and not self.bias.any()

    def scores(self, rows: Rows) -> Floats:
        return kept_scores(self, rows, lambda rows: rows.by_blocks(self._scores))

    def _scores(self, rows: Rows) -> Floats:
        pairs = zip(self.weights.tolist(), self.members, strict=True)
        return np.asarray(self.bias + sum(weight * m.margins(rows) for weight, m in pairs))

    def to_wire(self) -> pb.Model:
        members = [member.to_wire() for member in self.members]
        wire = pb.Blend(members=members, weights=self.weights.tolist(), bias=self.bias.tolist())
        if self.rates is not None:
            wire.rates.extend(self.rates.tolist())
        return pb.Model(blend=wire)


def blend(members: Sequence[Model], weights: ArrayLike, bias: Floats) -> Model:
    """Returns the simplest model with a blend's scores: nothing nested, and one linear part."""
    parts: dict[Model, float] = defaultdict(float)
    for member, weight in zip(members, np.asarray(weights, float).tolist(), strict=True):
        if isinstance(member, Blend):
            bias = bias + weight * member.bias
            for part, share in zip(member.members, member.weights.tolist(), strict=True):
                parts[part] += weight * share
        elif isinstance(member, Forest) and not member.trees:
            bias = bias + weight * member.base
        else:
            parts[member] += weight
    parts = {part: weight for part, weight in parts.items() if weight}

    linear_parts = [part for part in parts if isinstance(part, Linear)]
    if linear_parts:
        merged = Linear(sum(parts.pop(part) * part.weights for part in linear_parts))
        merged.weights[-1] += bias  # its intercept takes the bias
        bias = np.zeros_like(bias)
        parts = {merged: 1, **parts}

    if not parts:
        return Forest(bias)
    if len(parts) == 1 and not bias.any():
        ((only, weight),) = parts.items()
        if weight == 1 and not isinstance(only, Vote):  # a vote's margins are not its scores
            return only
    return Blend(list(parts), list(parts.values()), bias)


class Vote(Model):
    """A weighted majority. Until a blend calibrates it, its probabilities are the vote's shares."""

    def __init__(self, members: Sequence[Model], weights: ArrayLike) -> None:
        self.members = tuple(members)
        self.weights = np.array(weights, np.float32)
        require((self.weights >= 0).all() and self.weights.any(), "a vote has no weight")
        self.depth = 1 + max(member.depth for member in self.members)

    def extends(self, other: "Vote") -> bool:
        """Returns whether it begins with the other vote's members and weights."""
        size = len(other.members)
        return self.members[:size] == other.members and all(self.weights[:size] == other.weights)

    def proba(self, rows: Rows, predict: Callable[[Model], Array] | None = None) -> Floats:
        votes = np.zeros((len(rows), len(rows.schema.classes)))
        for member, weight in zip(self.members, self.weights, strict=True):
            choices = predict(member) if predict else member.predict(rows)
            votes[np.arange(len(rows)), choices] += weight
        return votes / float(self.weights.sum(dtype=float))

    def scores(self, rows: Rows, predict: Callable[[Model], Array] | None = None) -> Floats:
        return log_odds(self.proba(rows, predict) + FLOOR)

    def margins(self, rows: Rows) -> Floats:
        shares = self.proba(rows)
        return np.diff(shares) if rows.schema.outputs == 1 else shares

    def to_wire(self) -> pb.Model:
        members = [member.to_wire() for member in self.members]
        return pb.Model(vote=pb.Vote(members=members, weights=self.weights.tolist()))


def model_from_wire(wire: pb.Model, schema: Schema, depth: int = 0) -> Model:
    match wire.WhichOneof("kind"):
        case "linear":
            return Linear(checked(wire.linear.weights, schema.features, schema.outputs))
        case "terms":
            return checked_terms(wire.terms, schema)
        case "forest":
            trees = []
            for tree in wire.forest.trees:
                shape = Shape.from_wire(tree.shape, schema)
                trees.append(Tree(shape, checked(tree.values, shape.size, schema.outputs)))
            return Forest(checked(wire.forest.base, schema.outputs), trees)
        case "network":
            layers = Layers.of(schema, wire.network.hidden, wire.network.periodic)
            return Network(layers, checked(wire.network.weights, layers.size))
        case "blend":
            require(depth < limits.VOTE_DEPTH, "a blend is out of place")
            members = [model_from_wire(member, schema, depth + 1) for member in wire.blend.members]
            weights = checked(wire.blend.weights, len(members))
            bias = checked(wire.blend.bias, schema.outputs)
            return Blend(members, weights, bias, checked_rates(wire.blend.rates, schema))
        case "vote":
            require(depth < limits.VOTE_DEPTH and schema.classes, "a vote is out of place")
            members = [model_from_wire(member, schema, depth + 1) for member in wire.vote.members]
            return Vote(members, checked(wire.vote.weights, len(members)))
    raise MalformedError("a model has no parameters")


def checked_terms(wire: pb.TermSum, schema: Schema) -> TermSum:
    require(schema.survival and 0 < len(wire.terms) <= limits.TERMS, "terms are out of place")
    typical = checked(wire.typical, len(schema.columns))
    is_category = (typical >= 0) & (typical < schema.bin_counts) & (typical % 1 == 0)
    require(is_category[schema.text].all(), "a typical category is unknown")
    model = TermSum(wire.terms, checked(wire.coefficients, len(wire.terms)), typical)
    with np.errstate(all="ignore"):
        require(np.isfinite(model.origin(schema.columns)), "the terms are not finite")
    return model


def checked_rates(values: Sequence[float], schema: Schema) -> Floats | None:
    """Returns a blend's own baseline hazard, if it has one."""
    if not values:
        return None
    require(min(values) > 0, "a hazard is not positive")
    return checked(values, len(schema.wire.survival.rates))


def checked(values: Sequence[float], *shape: int) -> Floats:
    """Returns a peer's numbers as a finite array of the expected shape."""
    array = np.array(values, float)
    require(array.size == np.prod(shape), "an array has the wrong size")
    require(np.isfinite(array).all(), "an array is not finite")
    return array.reshape(shape)
