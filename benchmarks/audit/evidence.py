"""Every sum that a reader has, as a linear function of the training rows.

Once the models are known, a row adds one known vector to a sum if its label is 0, and a multiple
of that vector if it is 1.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy import sparse
from scipy.special import expit

from benchmarks.audit import view
from copac.common import pb
from copac.common.arrays import Array, Floats, row_squares
from copac.common.data.rows import Rows
from copac.common.families import family_of
from copac.common.fitting.booster import Booster
from copac.common.fitting.boosting import Step
from copac.common.fitting.network import initial
from copac.common.models.layers import Layers
from copac.common.models.model import Blend, Forest, Network
from copac.common.protocol.packing import unpack_numbers, unpack_shape
from copac.result import Result

Grown = list[tuple[Booster, list[Step]]]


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
    """`matrix @ parts[labels]` is about `values`."""

    matrix: Any  # sparse, or an `Outer`
    parts: Floats  # of shape (2, rows)
    values: Floats
    noise: float


def by_leaf(leaves: Array, size: int, weights: Floats) -> sparse.csr_array:
    return sparse.csr_array((weights, (leaves, np.arange(len(leaves)))), (size, len(leaves)))


def residuals(scores: Floats) -> Floats:
    return expit(scores) - np.array([[0], [1]])


def center_sums(result: Result, rows: Rows, sites: Array) -> Iterator[Sums]:
    """All the totals of gradients and Hessians that the training rows alone went into."""
    schema, loss, joined = rows.schema, family_of(rows.schema), False
    for seen in view.read(result.blackboard):
        if isinstance(seen, pb.Begin):
            scores, joined = np.full(len(rows), loss.constant[0] + seen.offset), False
            waiting: list[tuple[Array, int]] = []  # the leaves of the shapes without values
        elif joined := joined or isinstance(seen, pb.Join):
            continue
        elif isinstance(seen, pb.AddTree):
            (leaves, size), *waiting = waiting[seen.skip :]
            scores = scores + unpack_numbers(seen.values, size)[leaves]
        elif isinstance(seen, pb.BeginNetwork):
            network = initial(schema, Layers.of(schema, seen.hidden, seen.periodic), seen.seed)
        elif isinstance(seen, pb.MoveNetwork):
            change = unpack_numbers(seen.change, network.layers.size)
            network = Network(network.layers, network.weights + change)
        elif isinstance(seen, view.Total):
            query, weights = seen.query, np.zeros(len(rows))
            for site, weight in seen.weights.items():
                weights[sites == site] = weight
            if isinstance(query, pb.LeafSums):
                shapes = [unpack_shape(shape, schema) for shape in query.shapes]
                waiting = [(shape.leaves(rows.bins), shape.size) for shape in shapes]
                if query.evened:
                    weights *= loss.equalizing_weights(scores[:, None], query.hessian_scale)[:, 0]
                matrix = sparse.vstack([by_leaf(*each, weights) for each in waiting], "csr")
                gradients, hessians = seen.values[: 2 * matrix.shape[0]].reshape(-1, 2).T
                parts = residuals(scores)
                yield Sums(matrix, parts, gradients, seen.noise)
                curvatures = -query.hessian_scale * parts * parts[::-1]
                yield Sums(matrix, curvatures, hessians, seen.noise)
            elif isinstance(query, pb.Gradient):
                design = rows.design - np.array(query.center) if query.center else rows.design
                margins = rows.design @ np.array(query.weights)
                if query.radius:
                    weights *= np.minimum(query.radius / np.sqrt(row_squares(design)), 1)
                    weights *= loss.equalizing_weights(margins[:, None])[:, 0]
                matrix, parts = sparse.csr_array(design.T * weights), residuals(margins)
                yield Sums(matrix, parts, seen.values[: matrix.shape[0]], seen.noise)
            elif isinstance(query, pb.NetworkGradient):
                yield from network_sums(network, rows, weights, seen)


def network_sums(network: Network, rows: Rows, weights: Floats, seen: view.Total) -> Iterator[Sums]:
    into, out = network.layers.forward(network.matrices, rows.inputs)
    slopes = network.layers.backward(network.matrices, out, np.ones_like(out[-1]))
    lengths = np.sqrt(
        sum(row_squares(a) * row_squares(b) for a, b in zip(into, slopes, strict=True))
    )
    parts = residuals(out[-1][:, 0]).clip(-seen.bound / lengths, seen.bound / lengths) * weights
    totals = network.layers.matrices(seen.values[: network.layers.size])
    for inputs, slope, values in zip(into, slopes, totals, strict=True):
        yield Sums(Outer(inputs, slope), parts, values.ravel(), seen.noise)


@contextmanager
def watching_sites() -> Iterator[Grown]:
    """Records the sums behind each tree that a site grows for itself."""
    grown, fit = list[tuple[Booster, list[Step]]](), Booster.fit

    def watched(booster: Booster, *arguments: Any) -> Any:
        grown.append((booster, steps := []))
        step = booster.step

        async def recorded(*arguments: Any) -> Step:
            steps.append(await step(*arguments))
            return steps[-1]

        with patch.object(booster, "step", recorded):
            return fit(booster, *arguments)

    with patch.object(Booster, "fit", watched):
        yield grown


def file_sums(result: Result, grown: Grown, rows: Rows, sites: Array) -> Iterator[Sums]:
    """The gradients behind the trees in each site's file, as if its leaves gave them exactly."""
    for site, predictor in result.models.items():
        model = predictor.file.model
        members = model.members if isinstance(model, Blend) else [model]
        for forest in (m for m in members if isinstance(m, Forest) and m.trees):
            first, here = forest.trees[0], (sites == site) * 1.0
            for booster, steps in grown:
                if not (booster.trees and np.array_equal(booster.trees[0].values, first.values)):
                    continue
                scores = booster.start.scores(rows)[:, 0]
                for tree, step in zip(forest.trees, steps, strict=False):
                    matrix = by_leaf(leaves := tree.shape.leaves(rows.bins), tree.shape.size, here)
                    yield Sums(matrix, residuals(scores), step.totals[0][0, :, 0], 0.02)
                    scores = scores + tree.values[leaves, 0]
