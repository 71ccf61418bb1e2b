"""Labelled rows under a schema, and their form on the wire."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Floats, Ints, Mask, Matrix
from copac.common.data.blocks import ALL, Deferred, Which, are_kept, places_up_to, spans, values_of
from copac.common.data.schema import Schema
from copac.common.errors import MalformedError, require

INPUT_CLIP = 5.0  # standard deviations, at which a network's inputs are clipped
COLUMN_PASSES = 5  # over many rows, in which each of their columns is seen whole


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows whose cells may still lie in a site's table.

    `x`, `design` and `inputs` take several times the memory of `bins`. So where the rows may be
    many, ask for those of their `blocks`.
    """

    schema: Schema
    cells: Floats | Deferred  # which give `x`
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
            vars(self).get("x", self.cells)[which],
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
        for model, scores in vars(self).get("scored", {}).items():
            rows.scored[model] = scores[which]
        return rows

    @property
    def width(self) -> int:
        return int(self.cells.shape[1])

    def with_x(self, change: Callable[[Floats], Floats]) -> "Rows":
        """Returns the rows with a change that takes each line of `x` by itself."""
        source = self.cells
        if not isinstance(source, Deferred):
            return replace(self, cells=change(source))
        compute = source.compute
        return replace(self, cells=Deferred.of(lambda at: change(compute(at)), source.places))

    def blocks(self) -> "Iterable[tuple[Which, Rows]]":
        """Yields the rows in blocks, each with its places here. No subject is in two blocks."""
        if len(self._spans) == 1:
            return [(ALL, self)]
        if are_kept(len(self), self.width):
            return self._kept_blocks
        return map(self._block, self._spans)

    @cached_property
    def _spans(self) -> Sequence[Which]:
        plain = spans(len(self), self.width)
        if self.subjects is None or len(plain) == 1:
            return plain
        order = self.subjects.argsort(kind="stable").astype(np.int32)
        return [order[span] for span in spans(len(self), self.width, self.subjects[order])]

    @cached_property
    def _kept_blocks(self) -> "list[tuple[Which, Rows]]":
        return [self._block(which) for which in self._spans]

    def _block(self, which: Which) -> "tuple[Which, Rows]":
        return which, self[which]

    def by_blocks(self, of_block: "Callable[[Rows], Array]") -> Array:
        """Returns a function's result for each row, and calls it on one block at a time."""
        results = None
        for which, block in self.blocks():
            found = of_block(block)
            if block is self:
                return found
            if results is None:
                results = np.empty((len(self), *found.shape[1:]), found.dtype)
            results[which] = found
        assert results is not None
        return results

    def _by_spans(self, of_x: Callable[[Floats], Array]) -> Array:
        """Returns a view of all the rows, and never holds the cells of more than a block."""
        first, *others = spans(len(self), self.width)
        if not others:
            return of_x(self.x)
        found = of_x(self[first].x)
        view = np.empty_like(found, shape=(len(self), found.shape[1]))
        view[first] = found
        for span in others:
            view[span] = of_x(self[span].x)
        return view

    def each_column(self) -> Iterator[Floats]:
        """Yields the columns of `x`. Of many rows, it holds only a few columns at a time."""
        passes = 1 if are_kept(len(self), self.width) else COLUMN_PASSES
        for some in np.array_split(np.arange(self.width), passes):
            yield from self.by_blocks(lambda block, some=some: block.x[:, some]).T  # type: ignore[misc]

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
    def x(self) -> Floats:
        """Single precision, of shape (rows, columns); in a regression, its terms as doubles."""
        return values_of(self.cells)

    @cached_property
    def bins(self) -> Array:
        return self._by_spans(lambda x: self.schema.bins(x).T).T

    @cached_property
    def design(self) -> Matrix:
        if self.schema.stored_features < self.schema.features:  # it is sparse
            return self.schema.design(self.x)
        return self._by_spans(self.schema.design)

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
        if self.subjects is None:
            return np.ones(len(self))
        _, which, sizes = np.unique(self.subjects, return_inverse=True, return_counts=True)
        return np.asarray(1 / sizes[which])

    def counts(self, groups: Ints, size: int) -> Ints:
        """Returns how many subjects fall in each of `size` groups, given each row's group."""
        return subject_counts(groups, size, self.subjects)

    @staticmethod
    def none(schema: Schema) -> "Rows":
        y = np.empty((0, 2)) if schema.survival else np.empty(0, np.intp)
        return Rows(schema, np.empty((0, len(schema.columns)), np.float32), y)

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
            joined_cells(parts),
            np.concatenate([part.y for part in parts]),
            subjects=np.concatenate(subjects) if subjects else None,
            weights=joined([part.weights for part in parts], 1.0),
            offset=joined([part.offset for part in parts], 0.0),
        )

    @staticmethod
    def joined_bins(parts: Sequence["Rows"]) -> Array:
        """Returns the parts' bins side by side. Many rows then keep no copy of their own."""
        bins = np.hstack([part.bins for part in parts])
        ends = np.cumsum([len(part) for part in parts])
        for part, own in zip(parts, np.split(bins, ends[:-1], axis=1), strict=True):
            if not are_kept(len(part), part.width):
                vars(part)["bins"] = own
        return bins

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


def joined_cells(parts: Sequence[Rows]) -> Floats | Deferred:
    """Joins the rows' cells. Those of many rows stay where they are."""
    ends = np.cumsum([len(part) for part in parts])
    if are_kept(int(ends[-1]), parts[0].width):
        return np.concatenate([part.x for part in parts])
    sources = [part.cells for part in parts]
    nothing = values_of(sources[0][:0])

    def compute(places: Ints) -> Floats:
        x = np.empty((len(places), nothing.shape[1]), nothing.dtype)
        for cells, end in zip(sources, ends, strict=True):
            start = end - cells.shape[0]
            here = (start <= places) & (places < end)
            x[here] = values_of(cells[places[here] - start])
        return x

    return Deferred.of(compute, places_up_to(int(ends[-1])))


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
