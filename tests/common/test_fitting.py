"""The relay's codecs, and the tree grower."""

import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeRegressor

from copac.center.learners.combs import comb
from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import MalformedError
from copac.common.fitting.grower import grow
from copac.common.fitting.shape_search import ShapeSearch
from copac.common.models import router
from copac.common.models.layers import Layers
from copac.common.models.model import Forest, Tree
from copac.common.models.shape import Shape, Split
from copac.common.protocol.packing import pack_numbers, pack_shape, unpack_numbers, unpack_shape
from copac.player.privacy.small_groups import reportable

SEEDS = st.integers(0, 2**32)
NUMBER = {"kind": pb.KIND_NUMBER, "cuts": np.linspace(-2, 2, 41).tolist(), "scale": 1}
SCHEMA = Schema(
    pb.Schema(
        columns=[
            pb.Column(name="a", **NUMBER),
            pb.Column(name="b", gappy=True, **NUMBER),
            pb.Column(name="c", kind=pb.KIND_TEXT, categories=list("abcdefghijklmnop")),
        ],
        label=pb.Column(categories=["no", "yes"]),
    )
)


def some_rows(random, count, subjects=None):
    x = np.column_stack([random.normal(size=(count, 2)), random.integers(16, size=count)])
    x[random.random(count) < 0.1, 1] = np.nan
    groups = subjects and random.integers(subjects, size=count)
    return Rows(SCHEMA, x.astype("f4"), random.integers(2, size=count), groups)


def grown(rows, target, leaves, least=5):
    gradient = np.array(target, float)[:, None]
    random = np.random.default_rng(0)
    return grow(rows, gradient, np.ones_like(gradient), random, leaves, least, every_column=True)


def unexplained(shape, rows, target):
    leaves = shape.leaves(rows.bins)
    return ((target - (np.bincount(leaves, target) / np.bincount(leaves))[leaves]) ** 2).mean()


@given(SEEDS, st.integers(0, 400), st.integers(1, 20), st.sampled_from([None, 30]))
def test_every_leaf_has_enough_subjects_and_the_shape_survives_the_wire(seed, count, least, people):
    random = np.random.default_rng(seed)
    rows = some_rows(random, count, people)
    shape = grown(rows, random.standard_cauchy(count), 48, least)
    leaves = shape.leaves(rows.bins)
    assert shape.size <= 48
    assert shape.size == 1 or rows.counts(leaves, shape.size).min() >= least
    packed = pack_shape(shape, SCHEMA)
    assert len(packed) <= 1 + 4.5 * (shape.size - 1)
    arrived = Shape.from_wire(unpack_shape(packed, SCHEMA).to_wire(), SCHEMA)
    others = some_rows(random, 200).bins
    assert np.array_equal(arrived.leaves(others), shape.leaves(others))


@pytest.mark.parametrize(
    "rule",
    [
        lambda x: x[:, 0] > 0.5,
        lambda x: np.isnan(x[:, 1]),
        lambda x: ~(x[:, 1] > -1),
        lambda x: ~(x[:, 1] <= 1),
        lambda x: np.isin(x[:, 2], [1, 4, 5, 15]),
    ],
    ids=["cut", "empty", "low or empty", "high or empty", "categories"],
)
def test_one_split_finds_a_rule_of_each_kind(rule):
    rows = some_rows(np.random.default_rng(1), 1000)
    target = rule(rows.x) - 0.5
    assert unexplained(grown(rows, target, 2), rows, target) == 0


def test_a_tree_fits_about_as_well_as_scikit_learns():
    rows = some_rows(np.random.default_rng(2), 1500)
    target = np.sin(2 * rows.x[:, 0]) + np.nan_to_num(rows.x[:, 1])
    exact = DecisionTreeRegressor(max_leaf_nodes=48, min_samples_leaf=5).fit(rows.bins.T, target)
    theirs = ((exact.predict(rows.bins.T) - target) ** 2).mean()
    assert unexplained(grown(rows, target, 48), rows, target) < theirs + 0.03 * target.var()


def test_a_rare_category_has_no_say_in_a_shape():
    rows = some_rows(np.random.default_rng(3), 600)
    rows.x[:, 2] = np.where(np.arange(600) < 2, 15, rows.x[:, 2] % 4)
    target = (rows.x[:, 2] == 1) - 0.5
    shapes = {grown(rows, np.where(rows.x[:, 2] == 15, pull, target), 2) for pull in (-0.5, 0.5)}
    assert len(shapes) == 1


@given(SEEDS, st.integers(0, 254))
def test_a_cells_bin_is_the_number_of_cuts_below_it(seed, count):
    random = np.random.default_rng(seed)
    cuts = np.sort(random.choice(300, count, replace=False)).astype("f4")
    schema = Schema(pb.Schema(columns=[pb.Column(kind=pb.KIND_NUMBER, scale=1, cuts=cuts)]))
    x = np.r_[random.integers(-2, 302, 500), -3e38, 3e38, np.nan].astype("f4")
    assert schema.bins(x[:, None])[0].tolist() == [*cuts.searchsorted(x[:-1]), 255]


@given(st.binary(max_size=60))
def test_any_bytes_are_a_valid_shape_or_malformed(data):
    try:
        shape = unpack_shape(data, SCHEMA)
    except MalformedError:
        return
    assert Shape.from_wire(shape.to_wire(), SCHEMA) == shape


@given(st.lists(st.floats(-1e9, 1e9, width=32, allow_subnormal=False), min_size=1), st.booleans())
def test_numbers_take_a_byte_each_and_arrive_within_half_a_step(values, long):
    values = np.tile(values, 200 if long else 1)
    wire = pack_numbers(values)
    assert wire.ByteSize() <= len(values) + 16
    error = np.abs(unpack_numbers(wire, len(values)) - values).max()
    assert error <= np.abs(values).max() / 250 + 1e-37


@pytest.mark.parametrize(
    "wire",
    [
        pack_numbers(np.ones(3)),
        pb.QuantizedArray(step=1, codes=b"\xff\xff"),
        pack_numbers(np.zeros(100_000)),
    ],
)
def test_wrong_numbers_are_malformed(wire):
    with pytest.raises(MalformedError):
        unpack_numbers(wire, 4)


@given(SEEDS, st.integers(5, 120), st.sampled_from([None, 12]))
def test_neither_a_leaf_nor_the_rest_of_the_total_describes_few_subjects(seed, count, people):
    random = np.random.default_rng(seed)
    rows, leaves = some_rows(random, count, people), random.geometric(0.4, count).clip(max=6) - 1
    shown = reportable(rows, leaves, 6, 5)
    assert (rows.counts(leaves, 6)[shown] >= 5).all()
    assert not (shown.any() and 0 < rows[~shown[leaves]].count < 5)
    assert shown.sum() >= (rows.counts(leaves, 6) >= 5).sum() - 1


def test_a_category_that_one_subject_has_in_many_rows_has_no_say():
    rows = some_rows(np.random.default_rng(3), 600)
    rows.x[:, 2] = np.where(np.arange(600) < 6, 15, rows.x[:, 2] % 4)
    rows = Rows(SCHEMA, rows.x, rows.y, np.arange(600).clip(5))
    target = (rows.x[:, 2] == 1) - 0.5
    shapes = {grown(rows, np.where(rows.x[:, 2] == 15, own, target), 2) for own in (-0.5, 0.5)}
    assert len(shapes) == 1


@given(st.integers(0, 2**32), st.sampled_from([2, 3]))
def test_a_forest_scores_as_plain_walks_through_its_trees_do(seed, classes):
    random = np.random.default_rng(seed)
    columns = [
        pb.Column(name="n", kind=pb.KIND_NUMBER, scale=1, cuts=range(254)),
        pb.Column(name="t", kind=pb.KIND_TEXT, categories=list("abcdefghijk")),
    ]
    schema = Schema(pb.Schema(columns=columns, label=pb.Column(categories="xyz"[:classes])))

    def nodes(leaves):
        if leaves == 1:
            return (None,)
        left, side = random.integers(1, leaves), bool(random.integers(2))
        splits = Split(0, side, int(random.integers(255))), Split(1, side, members=random.bytes(2))
        return (splits[random.integers(2)], *nodes(left), *nodes(leaves - left))

    sizes = random.choice([1, 2, 9, 64, 300], random.integers(1, 40), p=[0.1, 0.3, 0.48, 0.1, 0.02])
    trees = [Tree(Shape.of(nodes(n)), random.normal(size=(n, schema.outputs))) for n in sizes]
    x = np.column_stack([random.integers(-2, 257, 200), random.integers(11, size=200)]).astype("f4")
    rows = Rows(schema, np.where(random.random(x.shape) < 0.2, np.nan, x), np.zeros(200))

    def leaves(nodes, bins):
        """Each row's leaf and the number of leaves, by plain recursion."""
        if not (split := next(nodes)):
            return 0, 1
        (left, lefts), (right, rights) = leaves(nodes, bins), leaves(nodes, bins)
        return np.where(split.goes_left(bins[split.column]), left, lefts + right), lefts + rights

    expected = np.zeros((200, schema.outputs))
    for tree in trees:
        expected += tree.values[leaves(iter(tree.shape.nodes), rows.bins)[0]]
    with patch.multiple(router, BLOCK_ROWS=128, BLOCK_WORDS=1, BLOCK_BYTES=256, BLOCK_SETS=7):
        assert Forest(np.zeros(schema.outputs), trees).scores(rows) == pytest.approx(expected)


def test_one_large_tree_among_many_small_ones_takes_little_memory():
    chain = Shape.of([Split(0, False, 3), None] * 4095 + [None])
    trees = [Tree(chain, np.ones((4096, 1))), *[Tree(Shape(), [[1]])] * 5000]
    tracemalloc.start()
    scores = Forest([0], trees).scores(some_rows(np.random.default_rng(0), 100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (scores == 5001).all() and peak < 20e6


@pytest.mark.parametrize("column", range(3))
def test_a_comb_has_a_leaf_for_each_bin_and_the_centers_shapes_arrive_unchanged(column):
    shape, bins = comb(SCHEMA, column), np.arange(SCHEMA.bin_counts[column], dtype="u1")
    assert shape.leaves(np.tile(bins, (3, 1))).tolist() == bins.tolist()
    for each in shape, *ShapeSearch(SCHEMA, np.random.default_rng(column)).next_shapes(1, 8):
        assert unpack_shape(pack_shape(each, SCHEMA), SCHEMA) == each


@pytest.mark.parametrize("periodic", [False, True])
def test_a_networks_gradient_is_that_of_its_scores(periodic):
    random, layers = np.random.default_rng(0), Layers((4, 5, 3, 2), periodic)
    weights, inputs, pull = (random.normal(size=n) for n in (layers.size, (7, 4), (7, 2)))

    def value(weights):
        return np.vdot(layers.forward(layers.matrices(weights), inputs)[1][-1], pull)

    into, out = layers.forward(matrices := layers.matrices(weights), inputs)
    pairs = zip(into, layers.backward(matrices, out, pull), strict=True)
    slopes = [(value(weights + d) - value(weights - d)) / 2e-6 for d in 1e-6 * np.eye(layers.size)]
    assert np.concatenate([(a.T @ b).ravel() for a, b in pairs]) == pytest.approx(slopes, abs=1e-4)


def learned_cuts(seed):
    """The first cuts of 40 new shapes, where they are on the one column that matters."""
    columns = [
        pb.Column(name=f"x{i}", kind=pb.KIND_NUMBER, cuts=range(49), scale=1) for i in range(20)
    ]
    label = pb.Column(name="y", kind=pb.KIND_TEXT, categories=["no", "yes"])
    random = np.random.default_rng(seed)
    search = ShapeSearch(Schema(pb.Schema(columns=columns, label=label)), random)
    bins = random.integers(50, size=(20, 4000), dtype=np.uint8)
    gradient = (bins[3] > 40) - 0.18 + random.normal(0, 0.5, 4000)
    for _ in range(20):
        shapes = search.next_shapes(8, leaves=8)
        totals = [
            [np.bincount(shape.leaves(bins), terms, 8) for terms in (gradient, np.full(4000, 0.4))]
            for shape in shapes
        ]
        search.learn(list(np.array(totals)[..., None]), noise=0)
    roots = [shape.nodes[0] for shape in search.next_shapes(40, leaves=8)]
    return [root.cut for root in roots if root.column == 3]


def test_shapes_learn_from_their_sums_which_columns_to_split_and_where():
    found = [learned_cuts(seed) for seed in range(6)]
    assert min(map(len, found)) > 25
    assert 37 < np.median(np.concatenate(found)) < 43
