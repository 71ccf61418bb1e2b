"""Each kind of model in ONNX: a function that adds its operators, and returns its scores."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial, reduce, singledispatch
from typing import Any

import numpy as np
from onnx import TensorProto

from copac.common import pb
from copac.common.data.rows import INPUT_CLIP
from copac.common.data.schema import Schema
from copac.common.data.terms import cardinal_spline, empty_bin
from copac.common.errors import InputError
from copac.common.families.logistic import FLOOR
from copac.common.models.model import Blend, Forest, Linear, Model, Network, TermSum, Tree, Vote
from copac.common.models.router import right_children
from copac.common.models.shape import Shape, Split
from copac.common.stats.hazard import LARGEST_SCORE
from copac.export.columns import Columns
from copac.export.graph import Graph, Tensor


@singledispatch
def scores(model: Model, columns: Columns) -> Tensor:
    """Adds doubles of shape (rows, outputs), as `Model.scores` gives them."""
    raise InputError(f"a model of the kind {type(model).__name__} cannot be exported")


@singledispatch
def probabilities(model: Model, columns: Columns) -> Tensor:
    """Adds doubles of shape (rows, classes), as `Model.proba` gives them."""
    return columns.graph.op("Softmax", class_scores(model, columns), axis=1)


def class_scores(model: Model, columns: Columns) -> Tensor:
    """Adds a score for each class. Of two classes, the first scores zero."""
    found = scores(model, columns)
    return columns.graph.op("Pad", found, [0, 1, 0, 0]) if columns.schema.outputs == 1 else found


@scores.register
def linear(model: Linear, columns: Columns) -> Tensor:
    return columns.graph.op("MatMul", columns.design, model.weights.astype(float))


@scores.register
def terms(model: TermSum, columns: Columns) -> Tensor:
    op = columns.graph.op
    values = []
    for column, encoded, typical in zip(
        columns.schema.columns, columns.encoded, model.typical.tolist(), strict=True
    ):
        x = columns.graph.double(encoded)
        values.append(x if column.gappy else op("Where", op("IsNaN", x), typical, x))
    products = []
    for term, coefficient in zip(model.terms, model.coefficients.tolist(), strict=True):
        parts = [part_values(part, values[part.column], columns) for part in term.parts]
        products.append(op("Mul", reduce(partial(op, "Mul"), parts), coefficient))
    total = op("Sub", op("Sum", *products), model.origin(columns.schema.columns))
    return op("Clip", total, -LARGEST_SCORE, LARGEST_SCORE)


def part_values(part: pb.Term.Part, x: Tensor, columns: Columns) -> Tensor:
    """Adds one part of a term, as `Covariate.part` gives it."""
    op = columns.graph.op
    empty = op("IsNaN", x)
    if part.bins:
        bins = op("Where", empty, float(empty_bin(columns.schema.columns[part.column])), x)
        if not columns.schema.text[part.column]:
            bins = columns.graph.double(empty)
        matches = columns.graph.double(op("Equal", bins, np.unique(part.bins).astype(float)))
        return op("ReduceSum", matches, [1])
    return op("Where", empty, 0.0, spline(part, x, columns.graph) if part.knots else x)


def spline(part: pb.Term.Part, x: Tensor, graph: Graph) -> Tensor:
    """Adds a natural spline: a line, a cube from each knot on, and a new slope after the last."""
    op, knots = graph.op, np.array(part.knots)
    curve = cardinal_spline(knots, part.knot)
    first_slope, last_slope = curve(knots[[0, -1]], 1).tolist()
    past_knots = op("Max", op("Sub", op("Min", x, knots[-1]), knots[:-1]), 0.0)
    return op(
        "Sum",
        op("Add", op("Mul", op("Sub", x, knots[0]), first_slope), curve(knots[0])),
        op("MatMul", op("Pow", past_knots, 3.0), np.diff(curve.c[0], prepend=0)[:, None]),
        op("Mul", op("Max", op("Sub", x, knots[-1]), 0.0), last_slope - first_slope),
    )


@scores.register
def network(model: Network, columns: Columns) -> Tensor:
    op = columns.graph.op
    inputs = op("Cast", op("Clip", columns.design, -INPUT_CLIP, INPUT_CLIP), to=TensorProto.FLOAT)
    found = op("MatMul", inputs, model.matrices[0])
    for matrix in model.matrices[1:]:
        if model.layers.periodic:
            units = op("Sin", found)
        else:
            units = op("Mul", found, op("Sigmoid", found))  # SiLU
        weights = np.vstack([matrix[:-1], 0 * matrix[-1]])  # the last unit is always 1
        found = op("Add", op("MatMul", units, weights), matrix[-1])
    return columns.graph.double(found)


@scores.register
def blend(model: Blend, columns: Columns) -> Tensor:
    op = columns.graph.op
    pairs = zip(model.members, model.weights.tolist(), strict=True)
    parts = [op("Mul", margins(member, columns), weight) for member, weight in pairs]
    return op("Add", op("Sum", *parts), model.bias.astype(float))


def margins(model: Model, columns: Columns) -> Tensor:
    """Adds what a blend weighs, as `Model.margins` gives it."""
    if isinstance(model, Vote):
        return as_outputs(vote_shares(model, columns), columns)
    return scores(model, columns)


def as_outputs(by_class: Tensor, columns: Columns) -> Tensor:
    """Takes a value for each class to one for each output: of two, the second less the first."""
    if columns.schema.outputs > 1:
        return by_class
    return columns.graph.op("MatMul", by_class, [[-1.0], [1.0]])


@probabilities.register
def vote_shares(model: Vote, columns: Columns) -> Tensor:
    op = columns.graph.op
    classes = np.arange(len(columns.schema.classes))
    votes = []
    for member, weight in zip(model.members, model.weights.astype(float), strict=True):
        chosen = op("Equal", op("ArgMax", class_scores(member, columns), axis=1), classes)
        votes.append(op("Where", chosen, weight, 0.0))
    return op("Div", op("Sum", *votes), model.weights.sum(dtype=float))


@scores.register
def vote(model: Vote, columns: Columns) -> Tensor:
    op = columns.graph.op
    logs = op("Log", op("Add", vote_shares(model, columns), FLOOR))
    return as_outputs(logs, columns)


@scores.register
def forest(model: Forest, columns: Columns) -> Tensor:
    graph = columns.graph
    outputs = columns.schema.outputs
    trees = model.trees or [Tree(Shape(), np.zeros((1, outputs)))]  # the operator needs one
    fields: dict[str, list[Any]] = defaultdict(list)
    for number, tree in enumerate(trees):
        for entry in tree_entries(number, tree, columns.schema):
            for name, value in entry.items():
                fields[name].append(value)
    total = graph.op(
        "TreeEnsembleRegressor", columns.x, domain="ai.onnx.ml", n_targets=outputs, **fields
    )
    return graph.op("Add", graph.double(total), model.base.astype(float))


def tree_entries(number: int, tree: Tree, schema: Schema) -> Iterator[dict[str, Any]]:
    """Yields a tree's nodes and leaf values, under the names of the operator's attributes.

    A split is a chain of tests. Any that holds leads to one child, and the last leads to the other.
    """

    def node(
        place: int,
        mode: str,
        column: int = 0,
        value: float = 0,
        true: int = 0,
        false: int = 0,
        missing_is_true: bool = False,
    ) -> dict[str, Any]:
        return {
            "nodes_treeids": number,
            "nodes_nodeids": place,
            "nodes_modes": mode,
            "nodes_featureids": column,
            "nodes_values": float(value),
            "nodes_truenodeids": true,
            "nodes_falsenodeids": false,
            "nodes_missing_value_tracks_true": int(missing_is_true),
        }

    nodes = tree.shape.nodes
    chains = [tested_values(split, schema) if split else [0.0] for split in nodes]
    starts = np.cumsum([0, *map(len, chains)]).tolist()
    leaves = iter(tree.values.tolist())
    rights = right_children(np.array([split is not None for split in nodes])).tolist()
    for i, (split, right) in enumerate(zip(nodes, rights, strict=True)):
        if split is None:
            yield node(starts[i], "LEAF")
            for output, value in enumerate(next(leaves)):
                leaf = {"target_treeids": number, "target_nodeids": starts[i]}
                yield {**leaf, "target_ids": output, "target_weights": value}
            continue
        true, false = starts[i + 1], starts[right]
        if split.members is None:
            (cut,) = chains[i]
            yield node(starts[i], "BRANCH_LEQ", split.column, cut, true, false, split.missing_left)
            continue
        if split.missing_left:
            true, false = false, true
        for place, value in enumerate(chains[i], starts[i]):
            following = place + 1 if place + 1 < starts[i + 1] else false
            yield node(place, "BRANCH_EQ", split.column, value, true, following)


def tested_values(split: Split, schema: Schema) -> list[float]:
    """Returns a number's threshold, or the categories that go the other way than empty cells."""
    if split.members is None:
        return [float(np.r_[schema.cuts[split.column], np.inf][split.cut])]
    left = split.goes_left(np.arange(schema.bin_counts[split.column]))
    categories = np.flatnonzero(left != split.missing_left)
    return [float(place) for place in categories] or [-1.0]  # a test that never holds
