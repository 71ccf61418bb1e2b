"""Labelled rows under a schema, and their form on the wire."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Floats, Ints, Mask
from copac.common.data.schema import Schema
from copac.common.errors import MalformedError, require


@dataclass(frozen=True, eq=False)
class Rows:
    schema: Schema
    x: Floats  # float32 of shape (rows, columns), from `Schema.encode`
    y: Array  # a class's place, -1 for a withheld class; in regression, the value
    subjects: Ints | None = None  # unset when every row is its own subject

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, which: slice | Ints | Mask) -> "Rows":
        subjects = None if self.subjects is None else self.subjects[which]
        rows = Rows(self.schema, self.x[which], self.y[which], subjects)
        if "bins" in vars(self):
            vars(rows)["bins"] = np.ascontiguousarray(self.bins[:, which])
        if "design" in vars(self):
            vars(rows)["design"] = self.design[which]
        return rows

    @cached_property
    def bins(self) -> Array:
        return self.schema.bins(self.x)

    @cached_property
    def design(self) -> Floats:
        return self.schema.design(self.x)

    def count(self, which: Mask | slice = slice(None)) -> int:
        """How many subjects these rows have: what `--min-group` is measured in."""
        return len(self.y[which] if self.subjects is None else np.unique(self.subjects[which]))

    def counts(self, groups: Ints, size: int) -> Ints:
        """How many subjects fall in each of `size` groups, given each row's group."""
        return subject_counts(groups, size, self.subjects)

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
        try:
            data = zlib.decompressobj().decompress(wire.cells, size + 1)
        except zlib.error as error:
            raise MalformedError("rows do not inflate") from error
        require(len(data) == size, "rows do not match their count")
        cells = np.frombuffer(data, np.uint8).reshape(4, -1).T.copy().view("<f4").reshape(shape)
        x, y = cells[:-1], cells[-1]
        require(not np.isinf(x).any(), "a cell is infinite")
        for j in np.flatnonzero(schema.text):
            known = np.isin(x[j], range(schema.bin_counts[j]))
            require((known | np.isnan(x[j])).all(), "a category is unknown")
        require(np.isin(y, range(len(schema.classes))).all(), "a class is unknown")
        return Rows(schema, x.T, y.astype(np.intp))


def subject_counts(groups: Ints, size: int, subjects: Ints | None) -> Ints:
    if subjects is not None:
        groups = np.unique(subjects.astype(np.int64) * size + groups) % size
    return np.bincount(groups, minlength=size)
