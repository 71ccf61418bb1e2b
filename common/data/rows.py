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

INPUT_CLIP = 5.0  # standard deviations, at which a network's inputs are clipped


@dataclass(frozen=True, eq=False)
class Rows:
    schema: Schema
    # Float32 of shape (rows, columns), from `Schema.encode`; in a regression, its terms as doubles.
    x: Floats
    # A class's place, with -1 for a withheld class; a quantity; or a family's several columns.
    y: Array
    subjects: Ints | None = None  # unset when every row is its own subject
    weights: Floats | None = None  # unset when all are 1
    offset: Floats | None = None  # added to the linear predictor; unset when all are 0

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, which: slice | Ints | Mask) -> "Rows":
        rows = Rows(
            self.schema,
            self.x[which],
            self.y[which],
            subjects=None if self.subjects is None else self.subjects[which],
            weights=None if self.weights is None else self.weights[which],
            offset=None if self.offset is None else self.offset[which],
        )
        # The views that are cached already are cheaper to index than to work out again.
        if "bins" in vars(self):
            vars(rows)["bins"] = np.ascontiguousarray(self.bins[:, which])
        if "design" in vars(self):
            vars(rows)["design"] = self.design[which]
        return rows

    def total(self, values: Floats) -> float:
        """Returns the weighted sum of a number for each row."""
        return float(values.sum(dtype=float) if self.weights is None else self.weights @ values)

    @property
    def withheld(self) -> Mask:
        """Which rows are of a class that the schema does not have."""
        if not self.schema.classes:
            return np.zeros(len(self), bool)
        return np.asarray(self.y < 0)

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
        """Returns how many subjects fall in each of `size` groups, given each row's group."""
        return subject_counts(groups, size, self.subjects)

    @staticmethod
    def none(schema: Schema) -> "Rows":
        return Rows(schema, np.empty((0, len(schema.columns)), np.float32), np.empty(0, np.intp))

    @staticmethod
    def concat(parts: Sequence["Rows"]) -> "Rows":
        """Joins rows. Beside parts with weights or offsets, the others have ones or zeros."""

        def joined(columns: list[Floats | None], default: float) -> Floats | None:
            if all(column is None for column in columns):
                return None
            filled = [
                np.full(len(part), default) if column is None else column
                for part, column in zip(parts, columns, strict=True)
            ]
            return np.concatenate(filled)

        subjects = [part.subjects for part in parts if part.subjects is not None]
        return Rows(
            parts[0].schema,
            np.concatenate([part.x for part in parts]),
            np.concatenate([part.y for part in parts]),
            subjects=np.concatenate(subjects) if subjects else None,
            weights=joined([part.weights for part in parts], 1.0),
            offset=joined([part.offset for part in parts], 0.0),
        )

    def to_wire(self) -> pb.Rows:
        """Packs the cells with their bytes of equal rank together, which compresses better."""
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
        found = zlib.decompressobj(wbits).decompress(data, size + 1)
        if len(found) == size:
            return found
    raise MalformedError("an array does not inflate to its size")


def subject_counts(groups: Ints, size: int, subjects: Ints | None) -> Ints:
    """Returns how many subjects have a row in each of `size` groups, given each row's group."""
    if subjects is not None:
        groups = np.unique(subjects.astype(np.int64) * size + groups) % size
    return np.bincount(groups, minlength=size)
