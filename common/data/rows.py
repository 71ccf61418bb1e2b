"""Labelled rows under a schema, and their form on the wire."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Floats, Ints, Mask, Matrix
from copac.common.data.schema import Schema
from copac.common.errors import MalformedError, require

INPUT_CLIP = 5.0


@dataclass(frozen=True, eq=False)
class Rows:
    schema: Schema
    x: Floats  # float32 of shape (rows, columns), from `Schema.encode`
    y: Array  # a class's place, -1 for a withheld class; in regression, the value
    subjects: Ints | None = None  # unset when every row is its own subject
    weights: Floats | None = None  # unset when all are 1

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, which: slice | Ints | Mask) -> "Rows":
        subjects = None if self.subjects is None else self.subjects[which]
        weights = None if self.weights is None else self.weights[which]
        rows = Rows(self.schema, self.x[which], self.y[which], subjects, weights)
        if "bins" in vars(self):
            vars(rows)["bins"] = np.ascontiguousarray(self.bins[:, which])
        if "design" in vars(self):
            vars(rows)["design"] = self.design[which]
        return rows

    @cached_property
    def bins(self) -> Array:
        return self.schema.bins(self.x)

    @cached_property
    def design(self) -> Matrix:
        return self.schema.design(self.x)

    @cached_property
    def inputs(self) -> Matrix:
        """What a network sees: the design matrix, with shorter tails."""
        return self.schema.design(self.x, INPUT_CLIP, np.float32)

    @cached_property
    def scored(self) -> WeakKeyDictionary[object, Floats]:
        """The scores that models have left here, so as not to work them out again."""
        return WeakKeyDictionary()

    @cached_property
    def count(self) -> int:
        """How many subjects these rows have: what `--min-group` is measured in."""
        return len(self.y if self.subjects is None else np.unique(self.subjects))

    @cached_property
    def subject_weights(self) -> Floats:
        """What each row weighs if each subject's rows together weigh 1."""
        subjects = np.arange(len(self)) if self.subjects is None else self.subjects
        _, which, sizes = np.unique(subjects, return_inverse=True, return_counts=True)
        return np.asarray(1 / sizes[which])

    def counts(self, groups: Ints, size: int) -> Ints:
        """How many subjects fall in each of `size` groups, given each row's group."""
        return subject_counts(groups, size, self.subjects)

    @staticmethod
    def none(schema: Schema) -> "Rows":
        return Rows(schema, np.empty((0, len(schema.columns)), np.float32), np.empty(0, np.intp))

    @staticmethod
    def concat(parts: Sequence["Rows"]) -> "Rows":
        subjects = [part.subjects for part in parts if part.subjects is not None]
        return Rows(
            parts[0].schema,
            np.concatenate([part.x for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate(subjects) if subjects else None,
        )

    def to_wire(self) -> pb.Rows:
        cells = np.vstack([self.x.T, self.y]).astype("<f4").ravel()
        planes = cells.view(np.uint8).reshape(-1, 4).T
        return pb.Rows(count=len(self), cells=zlib.compress(planes.tobytes(), 4))

    @staticmethod
    def from_wire(wire: pb.Rows, schema: Schema) -> "Rows":
        shape = (len(schema.columns) + 1, wire.count)
        size = 4 * shape[0] * shape[1]
        require(size <= 4 * limits.MESSAGE_BYTES, "too many rows in one message")
        data = inflate(wire.cells, size)
        cells = np.frombuffer(data, np.uint8).reshape(4, -1).T.copy().view("<f4").reshape(shape)
        x, y = cells[:-1], cells[-1]
        require(not np.isinf(x).any(), "a cell is infinite")
        for j in np.flatnonzero(schema.text):
            known = np.isin(x[j], range(schema.bin_counts[j]))
            require((known | np.isnan(x[j])).all(), "a category is unknown")
        require(np.isin(y, range(len(schema.classes))).all(), "a class is unknown")
        return Rows(schema, x.T, y.astype(np.intp))


def inflate(data: bytes, size: int, wbits: int = zlib.MAX_WBITS) -> bytes:
    """Decompresses a peer's array, and no further than the size that it must have."""
    with suppress(zlib.error):
        if len(found := zlib.decompressobj(wbits).decompress(data, size + 1)) == size:
            return found
    raise MalformedError("an array does not inflate to its size")


def subject_counts(groups: Ints, size: int, subjects: Ints | None) -> Ints:
    if subjects is not None:
        groups = np.unique(subjects.astype(np.int64) * size + groups) % size
    return np.bincount(groups, minlength=size)
