import asyncio
import json

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from copac.common import limits, pb
from copac.common.data.rows import Rows
from copac.common.data.schema import MISSING, Schema
from copac.common.errors import InputError, MalformedError
from copac.common.models.file import FORMAT, ModelFile, digest, written
from copac.common.models.model import Forest, Linear, Tree, Vote, model_from_wire
from copac.common.models.shape import Shape, Split
from copac.common.net.link import FrameLink
from copac.common.protocol import fixed_point
from copac.common.protocol.envelope import is_finite, rows_in, unwrap, without_rows, wrap

SCHEMA = Schema(
    pb.Schema(
        columns=[
            pb.Column(name="dose", kind=pb.KIND_NUMBER, cuts=[-1, 0, 2.5], scale=2, gappy=True),
            pb.Column(name="ward", kind=pb.KIND_TEXT, categories=["a", "b", "c"]),
        ],
        label=pb.Column(name="label", categories=["no", "yes"]),
    )
)
NUMBERS = st.floats(width=32, allow_infinity=False)
VALUES = st.floats(-9, 9, width=32)
SPLITS = st.builds(Split, st.just(0), st.booleans(), st.integers(0, 3), st.none()) | st.builds(
    Split, st.just(1), st.booleans(), st.just(0), st.binary(min_size=1, max_size=1)
)
SHAPES = st.recursive(
    st.just((None,)),
    lambda below: st.tuples(SPLITS, below, below).map(lambda t: (t[0], *t[1], *t[2])),
    max_leaves=12,
).map(Shape.of)
TREES = SHAPES.flatmap(
    lambda shape: arrays("f4", (shape.size, 1), elements=VALUES).map(lambda v: Tree(shape, v))
)
SCORERS = st.builds(Forest, st.tuples(VALUES), st.lists(TREES, max_size=3)) | st.builds(
    Linear, arrays("f4", (SCHEMA.features, 1), elements=VALUES)
)
MODELS = SCORERS | st.lists(SCORERS, min_size=1, max_size=3).map(
    lambda members: Vote(members, np.arange(len(members)) + 0.1)
)
ROWS = st.lists(
    st.tuples(NUMBERS, st.sampled_from([0, 1, 2, np.nan]), st.integers(0, 1)), min_size=1
).map(lambda c: Rows(SCHEMA, np.array(c, "f4")[:, :2], np.array([row[2] for row in c])))


@given(ROWS)
def test_rows_cross_the_wire_unchanged(rows):
    back = Rows.from_wire(rows.to_wire(), SCHEMA)
    np.testing.assert_array_equal(back.x, rows.x)
    np.testing.assert_array_equal(back.y, rows.y)


@given(ROWS, st.sampled_from([-1, 1, 2**31]))
def test_rows_that_belie_their_count_are_refused(rows, change):
    wire = rows.to_wire()
    wire.count += change
    with pytest.raises(MalformedError):
        Rows.from_wire(wire, SCHEMA)


def walk(nodes, bins):
    """One row's leaf, found the slow way."""
    place = leaf = 0
    while split := nodes[place]:
        value = int(bins[split.column])
        if value == MISSING:
            left = split.missing_left
        else:
            left = value <= split.cut if split.members is None else split.members[0] >> value & 1
        place, unfinished = place + 1, 0 if left else 1
        while unfinished:
            unfinished += 1 if nodes[place] else -1
            leaf += nodes[place] is None
            place += 1
    return leaf


@given(SHAPES, ROWS)
def test_a_shape_sends_each_row_where_a_walk_would(shape, rows):
    assert shape.leaves(rows.bins).tolist() == [walk(shape.nodes, row) for row in rows.bins.T]


@given(MODELS, ROWS)
def test_a_model_file_predicts_exactly_as_its_model(model, rows):
    text = ModelFile(SCHEMA, model, {"error_bound": 0.1}).dumps()
    back = ModelFile.loads(text)
    np.testing.assert_array_equal(back.model.proba(rows), model.proba(rows))
    assert back.dumps() == text


@given(MODELS, ROWS, st.data())
def test_a_garbled_model_is_refused_or_harmless(model, rows, data):
    wire = bytearray(model.to_wire().SerializeToString())
    wire[data.draw(st.integers(0, len(wire) - 1))] = data.draw(st.integers(0, 255))
    try:
        garbled = model_from_wire(pb.Model.FromString(bytes(wire)), SCHEMA)
    except (DecodeError, MalformedError):
        return
    assert set(garbled.predict(rows)) <= {0, 1}


def saved():
    return ModelFile(SCHEMA, Linear(np.full((SCHEMA.features, 1), 0.25)), {}).dumps()


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", "[" * 100_000, b"\xff\x00", saved()[:-40], saved().replace("0.25", "0.35", 1)],
    ids=["empty", "list", "object", "nested", "binary", "cut short", "one digit"],
)
def test_a_damaged_model_file_is_named(text):
    with pytest.raises(InputError, match=r"m\.json is damaged"):
        ModelFile.loads(text, "m.json")


def test_a_checksum_does_not_excuse_a_model_from_its_checks():
    content = json.loads(saved())
    del content["sha256"]
    content["parameters"]["linear"]["weights"][0] = "NaN"
    with pytest.raises(InputError, match="not finite"):
        ModelFile.loads(json.dumps({**content, "sha256": digest(written(content))}))


def test_a_later_format_asks_for_an_upgrade():
    later = saved().replace(f'"format_version": {FORMAT}', f'"format_version": {FORMAT + 1}')
    with pytest.raises(InputError, match=rf"format version {FORMAT + 1}.*upgrade"):
        ModelFile.loads(later)


def test_an_envelope_knows_its_rows_and_can_shed_them():
    sample = pb.Sample(fresh=pb.Rows(count=3, cells=b"secret"), picks=[0, 2])
    reply = wrap(sample, pb.Reply)
    assert unwrap(reply) == sample
    assert rows_in(reply) == rows_in(without_rows(reply)) == 3
    assert b"secret" not in without_rows(reply).SerializeToString()
    assert isinstance(unwrap(wrap(pb.GrowTree(), pb.Post)), pb.GrowTree)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_number_that_is_not_finite_is_found_at_any_depth(bad):
    def offer(cut):
        return pb.Offer(columns=[pb.Summary(), pb.Summary(column=pb.Column(cuts=[0, cut]))])

    assert is_finite(offer(1))
    assert not is_finite(offer(bad))


def carry(frames):
    """What arrives, and the size of each message that carried it."""
    arrived, sizes = [], []

    async def ends():
        there, back = asyncio.Queue(), asyncio.Queue()

        async def drain(queue):
            while True:
                yield await queue.get()

        async def write(frame):
            sizes.append(frame.ByteSize())
            await there.put(frame)

        sender, receiver = FrameLink(drain(back), write), FrameLink(drain(there), back.put)

        async def send():
            for frame in frames:
                await sender.send(frame)

        tasks = [asyncio.ensure_future(anext(sender.frames())), asyncio.create_task(send())]
        arriving = receiver.frames()
        try:
            arrived.extend([await anext(arriving) for _ in frames])
        finally:
            for task in tasks:
                task.cancel()

    asyncio.run(ends())
    return arrived, sizes


def sample_frame(size):
    sample = pb.Sample(fresh=pb.Rows(count=7, cells=bytes(size)))
    return pb.Frame(position=3, job="0" * 12, answer=pb.Answer(replies=[wrap(sample, pb.Reply)]))


@given(
    st.lists(
        st.builds(
            lambda n, d: max(0, n * limits.CHUNK_BYTES + d), st.integers(0, 3), st.integers(-50, 2)
        ),
        min_size=1,
        max_size=3,
    )
)
def test_frames_of_any_size_arrive_whole_in_bounded_messages(sizes):
    frames = [sample_frame(size) for size in sizes]
    arrived, messages = carry(frames)
    assert arrived == frames
    assert max(messages) <= limits.CHUNK_BYTES + 48


def test_a_frame_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MESSAGE_BYTES", 2 * limits.CHUNK_BYTES)
    with pytest.raises(MalformedError, match="passed the limit"):
        carry([sample_frame(5 * limits.CHUNK_BYTES)])


@given(st.integers(0, 2**32), st.integers(1, 40), st.floats(1e-9, 100), st.sampled_from([-1, 0, 1]))
def test_words_add_up_to_the_total_and_never_wrap(seed, sites, step, extreme):
    random = np.random.default_rng(seed)
    rows = random.integers(1, 10_000, (sites, 1))
    parts = 2 * rows * (extreme or random.uniform(-1, 1, (sites, 7))) * np.ones(7)
    grid = fixed_point.grid_for(2 * rows.sum(), sites, step)
    packed = [fixed_point.pack(fixed_point.encode(part, grid), grid.bits) for part in parts]
    assert {len(data) for data in packed} == {-(-7 * grid.bits // 8)}
    total = fixed_point.decode(sum(fixed_point.unpack(p, grid.bits, 7) for p in packed), grid)
    assert np.abs(total - parts.sum(axis=0)).max() <= 0.51 * sites * grid.step
