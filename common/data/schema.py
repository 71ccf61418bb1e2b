"""The agreed columns, and the three views of a row that follow from them."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from copac.common import limits, pb
from copac.common.arrays import Array, Floats, Ints, Mask, Matrix
from copac.common.data.cells import (
    Texts,
    normalize_text,
    truth,
    yes_and_no,
)
from copac.common.errors import require

MISSING = 255  # the bin of an empty cell; values take the bins below it
CLIP = 16.0  # so that one extreme value neither rules a linear fit nor shows in a gradient
BLOCK = 30_000  # cells that are binned at a time, within the processor's cache
DENSE = 300  # features, beyond which a design matrix of mostly zeros is sparse


def task_of(schema: pb.Schema) -> str:
    """Returns a schema's `--task`. One that names none has the usual task for its label."""
    return schema.task or ("classify" if schema.label.categories else "regress")


class Schema:
    def __init__(self, wire: pb.Schema) -> None:
        require(0 < len(wire.columns) <= limits.COLUMNS, "wrong number of columns")
        for column in wire.columns:
            check_column(column)
        self.wire = wire
        self.columns = list(wire.columns)
        self.classes = list(wire.label.categories)  # none in regression
        require(len(self.classes) != 1 and len(self.classes) <= limits.CLASSES, "wrong classes")
        self.text: Mask = np.array([column.kind == pb.KIND_TEXT for column in self.columns])
        self.cuts = [np.array(column.cuts, np.float32) for column in self.columns]
        require(all(share > 0 for share in wire.shares), "a class has no share")
        require(len(wire.shares) in (0, len(self.classes)), "shares do not match the classes")
        self.task = task_of(wire)
        self.survival = wire.survival if wire.HasField("survival") else None
        self.outputs = len(self.classes) if len(self.classes) > 2 else 1

    @cached_property
    def bin_counts(self) -> Ints:
        """How many bins each column has, besides the one for empty cells."""
        pairs = zip(self.columns, self.text, strict=True)
        return np.array([len(c.categories) if text else len(c.cuts) + 1 for c, text in pairs])

    @cached_property
    def set_bytes(self) -> Ints:
        """The length of a bit set of each column's bins."""
        return self.bin_counts // 8 + 1

    @cached_property
    def spans(self) -> list[slice]:
        """Where each column's features lie in the design matrix."""
        spans, start = [], 0
        for column, text in zip(self.columns, self.text, strict=True):
            end = start + (len(column.categories) if text else 1) + column.gappy
            spans.append(slice(start, end))
            start = end
        return spans

    @cached_property
    def features(self) -> int:
        """The width of the design matrix, whose last feature is the constant 1."""
        return int(self.spans[-1].stop) + 1

    @property
    def stored_features(self) -> int:
        """How many numbers a row of the design matrix takes."""
        most = 2 * len(self.columns) + 1  # that are not zero
        return most if self.features > max(DENSE, 2 * most) else self.features

    def units(self, scaling: str) -> Floats:
        """What to multiply each feature by, to get it in the units that `--scaling` names."""
        units = np.ones(self.features)
        for column, span, text in zip(self.columns, self.spans, self.text, strict=True):
            if scaling == "none" and not text:
                units[span.start] = column.scale
        return units

    def bins(self, x: Floats) -> Array:
        """What trees see: a uint8 array of shape (columns, rows)."""
        bins, table = np.empty(x.shape[::-1], np.uint8), self._cut_table
        starts, step = np.arange(len(table))[:, None] * table.shape[1], -(-BLOCK // len(table))
        for at in range(0, len(x), step):
            # Bisecting all cells in step takes a quarter of the time of `searchsorted`.
            values, half = np.ascontiguousarray(x[at : at + step].T), table.shape[1]
            places = starts.repeat(values.shape[1], axis=1)
            while half := half // 2:
                places += (values > table.ravel()[half - 1 :].take(places)) * np.uint8(half)
            bins[:, at : at + step] = places - starts
            bins[:, at : at + step][np.isnan(values)] = MISSING
        return bins

    @cached_property
    def _cut_table(self) -> Floats:
        """Each column's cuts, filled up to a power of two. Words are their bins already."""
        width = 2 ** int(self.bin_counts.max() - 1).bit_length()
        table = np.full((len(self.columns), width), np.inf, np.float32)
        for line, cuts, text in zip(table, self.cuts, self.text, strict=True):
            line[: width if text else len(cuts)] = np.arange(width) if text else cuts
        return table

    def design(self, x: Floats, clip: float = CLIP, dtype: type = float) -> Matrix:
        """What linear models see: standardised numbers, one-hot words, gap flags and a 1."""
        starts, gaps, centers, scales = self._layout
        empty, text = np.isnan(x), self.text
        values: Floats = np.where(text, 1, ((x - centers) / scales).clip(-clip, clip)).astype(dtype)
        values[empty] = np.broadcast_to(gaps >= 0, x.shape)[empty]
        values = np.hstack([values, np.ones((len(x), 1), dtype)])
        if self.features == values.shape[1] and not text.any():
            return values
        # A row has one entry for each column, and the constant.
        places = np.where(empty, np.maximum(gaps, starts), starts + np.where(text & ~empty, x, 0))
        places = np.hstack([places, np.full((len(x), 1), self.features - 1)]).astype(np.int32)
        if self.stored_features < self.features:
            from scipy.sparse import csr_array

            ends = np.arange(len(x) + 1) * values.shape[1]
            return csr_array((values.ravel(), places.ravel(), ends), (len(x), self.features))
        design: Floats = np.zeros((len(x), self.features), dtype)
        np.put_along_axis(design, places, values, axis=1)
        return design

    @cached_property
    def _layout(self) -> tuple[Ints, Ints, Floats, Floats]:
        """Each column's first feature, that of its empty cells or -1, its center and its scale."""
        pairs = list(zip(self.columns, self.spans, strict=True))
        return (
            np.array([span.start for _, span in pairs], np.int32),
            np.array([span.stop - 1 if column.gappy else -1 for column, span in pairs], np.int32),
            np.array([column.center for column in self.columns]),
            np.array([column.scale or 1 for column in self.columns]),
        )


def places_in(words: Sequence[str], cells: Texts) -> Ints:
    """Returns each cell's place among `words`, or -1. Yes and no match in any usual spelling."""
    place = {normalize_text(word): i for i, word in enumerate(words)}
    found = [place.get(normalize_text(word), -1) for word in cells.words]
    answers = yes_and_no(words)
    if answers and cells.in_outline is not None:  # each of the other words is taken by itself
        for own_place in range(cells.in_outline, len(found)):
            meaning = truth(cells.words[own_place])
            if found[own_place] < 0 and meaning is not None:
                found[own_place] = answers.get(meaning, -1)
    for meaning, own_place in yes_and_no(cells.words[: cells.in_outline]).items():
        found[own_place] = answers.get(meaning, found[own_place])
    return np.array([*found, -1]).take(np.minimum(cells.codes, len(found)))


def is_unknown(values: Floats, column: pb.Column) -> Mask:
    """Marks the values, as `Rows.x` has them, of the cells that are empty or no named category."""
    if column.takes_others:
        return np.asarray(~(values < len(column.categories) - 1))
    return np.isnan(values)


def event_query(survival: pb.Survival, label: str) -> pb.Event:
    """Returns which cells of a label are the event. Beside two classes, a third tells nothing."""
    event = pb.Event(column=label, positive=survival.event)
    if len(survival.others) < 2:
        event.negative = next(iter(survival.others), "0")
    return event


def check_column(column: pb.Column) -> None:
    cuts = np.array(column.cuts)
    require(column.kind in (pb.KIND_NUMBER, pb.KIND_DATE, pb.KIND_TEXT), "a column has no kind")
    require(len(cuts) < MISSING and len(column.categories) <= MISSING, "too many bins")
    require(column.categories or not column.takes_others, "a column has no category")
    require(np.isfinite(cuts).all() and (np.diff(cuts) > 0).all(), "cuts do not rise")
    scaled = math.isfinite(column.center) and 0 < column.scale < math.inf
    require(scaled or column.kind == pb.KIND_TEXT, "a column has no scale")
