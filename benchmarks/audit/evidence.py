"""The sums of learning that an attacker has, as linear functions of the unknown labels.

Once the models are known, a row adds one known vector to a sum if its label is 0, and a multiple
of that vector if it is 1.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from benchmarks.audit import view
from copac.common import pb
from copac.common.arrays import Array, Floats, Mask, row_squares
from copac.common.data.rows import Rows
from copac.common.families import family_of
from copac.common.fitting.network import initial
from copac.common.models.layers import Layers
from copac.common.models.model import Blend, Forest, Model, Network
from copac.common.protocol.packing import pack_shape, unpack_numbers, unpack_shape
from copac.player.tables.split import CERTIFICATE, TRAINING
from copac.result import Result

LEAF_NOISE = 0.02  # the slack with which the solver fits a site's exact sums


@dataclass(frozen=True)
class Targets:
    """The rows that are attacked. Their labels are there only to score the attack."""

    rows: Rows
    sites: Array  # of each row
    # Of shape (2, rows): the part that each row is in if its label is 0, and if it is 1. The seed
    # is public, and under noise the hash that deals a row covers its label.
    parts: Array

    def in_part(self, part: int) -> Mask:
        """Returns which rows truly are in a part."""
        return np.where(self.rows.y, self.parts[1], self.parts[0]) == part

    def weights(self, total: view.Total) -> Floats:
        """Returns the weight that each row's site has in a total."""
        weights = np.zeros(len(self.rows))
        for site, weight in total.weights.items():
            weights[self.sites == site] = weight
        return weights


@dataclass(frozen=True)
class Outer:
    """A matrix whose column for a row is the outer product of its inputs and its slopes."""

    inputs: Floats
    slopes: Floats

    def __matmul__(self, rows: Floats) -> Floats:
        return ((self.inputs * rows[:, None].astype("f4")).T @ self.slopes).ravel()

    def __rmatmul__(self, sums: Floats) -> Floats:
        weights = sums.reshape(self.inputs.shape[1], -1).astype("f4")
        return np.einsum("ij,ij->i", self.inputs @ weights, self.slopes)

    def power(self, exponent: int) -> "Outer":
        return Outer(self.inputs**exponent, self.slopes**exponent)

    __array_ufunc__ = None  # so that numpy leaves `sums @ outer` to it


@dataclass(frozen=True)
class Sums:
    """`matrix @ terms[labels]` is about `values`."""

    matrix: Any  # sparse, or an `Outer`
    terms: Floats  # of shape (2, rows)
    values: Floats
    noise: float

    def over(self, counted: Mask) -> "Sums":
        """Returns the same sums, given whether each row is counted under each label."""
        return replace(self, terms=np.where(counted, self.terms, 0))


def by_leaf(leaves: Array, size: int, weights: Floats) -> sparse.csr_array:
    """Returns the matrix that adds up the weighted rows in each leaf."""
    return sparse.csr_array((weights, (leaves, np.arange(len(leaves)))), (size, len(leaves)))


def residuals(scores: Floats) -> Floats:
    """Returns each row's gradient if its label is 0, and if it is 1."""
    return expit(scores) - np.array([[0], [1]])


def training_sums(result: Result, targets: Targets) -> Iterator[Sums]:
    """Yields the sums of residuals, gradients and Hessians that only training rows went into."""
    replay = Replay(targets)
    for seen in view.read(result.blackboard):
        for sums in replay.follow(seen):
            yield sums.over(targets.parts == TRAINING)


class Replay:
    """Follows the center's log, and so knows the model at which each sum was taken."""

    def __init__(self, targets: Targets) -> None:
        self.targets = targets
        self.rows = rows = targets.rows
        self.family = family_of(rows.schema)
        self.scores = np.zeros(len(rows))  # under the trees so far
        self.joined = False  # whether the steering rows have joined the training rows
        self.unfilled: list[tuple[Array, int]] = []  # each row's leaf, in the shapes with no values
        self.network: Network | None = None

    def follow(self, seen: object) -> Iterator[Sums]:
        schema = self.rows.schema
        if isinstance(seen, pb.Begin):
            self.scores = np.full(len(self.rows), self.family.constant[0])
            self.joined = False
            self.unfilled = []
        elif isinstance(seen, pb.Join):
            self.joined = True
        elif self.joined:
            return
        elif isinstance(seen, pb.AddTree):
            leaves, size = self.unfilled[seen.skip]
            self.unfilled = self.unfilled[seen.skip + 1 :]
            self.scores = self.scores + unpack_numbers(seen.values, size)[leaves]
        elif isinstance(seen, pb.BeginNetwork):
            layers = Layers.of(schema, seen.hidden, seen.periodic)
            self.network = initial(schema, layers, seen.seed)
        elif isinstance(seen, pb.MoveNetwork):
            change = unpack_numbers(seen.change, self.network.layers.size)
            self.network = Network(self.network.layers, self.network.weights + change)
        elif isinstance(seen, view.Total):
            yield from self._sums(seen)

    def _sums(self, total: view.Total) -> Iterator[Sums]:
        weights = self.targets.weights(total)
        if isinstance(total.query, pb.LeafSums):
            yield from self._leaf_sums(total, weights)
        elif isinstance(total.query, pb.Gradient):
            yield self._linear_sums(total, weights)
        elif isinstance(total.query, pb.NetworkGradient):
            yield from self._network_sums(total, weights)
        elif isinstance(total.query, pb.ResidualSums):
            yield self._residual_sums(total, weights)

    def _residual_sums(self, total: view.Total, weights: Floats) -> Sums:
        """Reads one site's sums in the search for groups, which are about the constant model."""
        shapes = [unpack_shape(shape, self.rows.schema) for shape in total.query.shapes]
        matrices = [by_leaf(shape.leaves(self.rows.bins), shape.size, weights) for shape in shapes]
        matrix = sparse.vstack(matrices, "csr")
        matrix.eliminate_zeros()
        terms = residuals(np.full(len(self.rows), self.family.constant[0]))
        return Sums(matrix, terms, total.values[::2], total.noise)

    def _leaf_sums(self, total: view.Total, weights: Floats) -> Iterator[Sums]:
        query = total.query
        shapes = [unpack_shape(shape, self.rows.schema) for shape in query.shapes]
        self.unfilled = [(shape.leaves(self.rows.bins), shape.size) for shape in shapes]
        if query.equalized:
            equalizing = self.family.equalizing_weights(self.scores[:, None], query.hessian_scale)
            weights = weights * equalizing[:, 0]
        matrices = [by_leaf(leaves, size, weights) for leaves, size in self.unfilled]
        matrix = sparse.vstack(matrices, "csr")
        gradients, hessians = total.values[: 2 * matrix.shape[0]].reshape(-1, 2).T
        terms = residuals(self.scores)
        yield Sums(matrix, terms, gradients, total.noise)
        curvatures = -query.hessian_scale * terms * terms[::-1]  # p (1 - p), scaled
        yield Sums(matrix, curvatures, hessians, total.noise)

    def _linear_sums(self, total: view.Total, weights: Floats) -> Sums:
        query = total.query
        design = self.rows.design
        margins = design @ np.array(query.weights)
        if query.center:
            design = design - np.array(query.center)
        if query.radius:
            weights = weights * np.minimum(query.radius / np.sqrt(row_squares(design)), 1)
            weights = weights * self.family.equalizing_weights(margins[:, None])[:, 0]
        matrix = sparse.csr_array(design.T * weights)
        return Sums(matrix, residuals(margins), total.values[: matrix.shape[0]], total.noise)

    def _network_sums(self, total: view.Total, weights: Floats) -> Iterator[Sums]:
        layers = self.network.layers
        matrices = self.network.matrices
        inputs, outputs = layers.forward(matrices, self.rows.inputs)
        slopes = layers.backward(matrices, outputs, np.ones_like(outputs[-1]))
        slopes[-1] = slopes[-1] * total.query.output_scale
        by_layer = list(zip(inputs, slopes, strict=True))
        norms = np.sqrt(sum(row_squares(into) * row_squares(slope) for into, slope in by_layer))
        largest = total.bound / norms
        terms = residuals(outputs[-1][:, 0]).clip(-largest, largest) * weights
        totals = layers.matrices(total.values[: layers.size])
        for (into, slope), values in zip(by_layer, totals, strict=True):
            yield Sums(Outer(into, slope), terms, values.ravel(), total.noise)


def file_sums(result: Result, sent: Mapping[str, Model], targets: Targets) -> Iterator[Sums]:
    """Yields the gradients behind the trees that each site added, as if its file gave them."""
    rows = targets.rows
    for site, predictor in result.models.items():
        model = predictor.file.model
        shared = [pack_shape(each.trees[0].shape, rows.schema) for each in forests(sent[site])]
        weights = (targets.sites == site).astype(float)
        for forest in forests(model):
            if pack_shape(forest.trees[0].shape, rows.schema) not in shared:
                start = model.scores(rows) - forest.scores(rows)
                yield from _forest_sums(forest, start[:, 0], targets, weights)


def forests(model: Model) -> list[Forest]:
    members = model.members if isinstance(model, Blend) else [model]
    return [member for member in members if isinstance(member, Forest) and member.trees]


def _forest_sums(
    forest: Forest, scores: Floats, targets: Targets, weights: Floats
) -> Iterator[Sums]:
    """Yields the exact sums in a forest's leaves, which has gone on from these scores."""
    rows = targets.rows
    for tree in forest.trees:
        leaves = tree.shape.leaves(rows.bins)
        matrix = by_leaf(leaves, tree.shape.size, weights)
        terms = np.where(targets.parts != CERTIFICATE, residuals(scores), 0)
        yield Sums(matrix, terms, matrix @ np.choose(rows.y, terms), LEAF_NOISE)
        scores = scores + tree.values[leaves, 0]
