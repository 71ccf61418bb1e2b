"""One tree's view of its columns: each is a short row of slots, and a split cuts that row."""

import numpy as np

from copac.common.arrays import Array, Floats, Ints, Mask, Random
from copac.common.data.rows import Rows, subject_counts
from copac.common.data.schema import MISSING
from copac.common.models.router import ON_TEXT, code_of

RIDGE = 1.0
CELLS, FEWEST_SLOTS = 300, 16  # of all columns together, beyond which neighbours are merged
BINS = np.arange(MISSING + 1)


class Slots:
    """Numbers keep their order, and categories are ranked by their Newton values (Fisher, 1958).

    A column of numbers with empty cells comes twice, with those first and last. Categories and
    empty cells of too few subjects share a common slot, since a side of their own would describe
    them.
    """

    def __init__(
        self,
        rows: Rows,
        sample: Ints,
        columns: Ints,
        gradient: Floats,
        hessian: Floats,
        random: Random,
        min_leaf: int,
    ) -> None:
        self._schema, self._min_leaf = rows.schema, min_leaf
        self.subjects = None if rows.subjects is None else rows.subjects[sample]
        bins, text = rows.bins[columns].take(sample, axis=1), rows.schema.text[columns]
        ranks, counts = BINS[None].repeat(len(columns), axis=0), rows.schema.bin_counts[columns]
        filled = bins != MISSING
        gappy = np.flatnonzero(~(text | filled.all(axis=1)))
        gappy = gappy[self._counts(filled[gappy], 2)[:, 0] >= min_leaf] if len(gappy) else gappy
        usual = (bins * filled).sum(axis=1, dtype=np.uint32) / filled.sum(axis=1).clip(1)
        ranks[:, MISSING], ranks[gappy, MISSING] = np.rint(usual), 0
        if text.any():
            ranks[text], counts[text] = self._ranked(bins[text], gradient, hessian)
        strides = -(-counts // max(FEWEST_SLOTS, CELLS // len(columns))).clip(max=-1)[:, None]
        table = (np.minimum(ranks, counts[:, None] - 1) + random.integers(strides)) // strides
        lines = np.append(np.arange(len(columns)), gappy)
        self.columns, self._table = columns[lines], table[lines]  # the slot of each bin
        self._table[len(columns) :, MISSING] = table[gappy].max(axis=1) + 1
        self.width = int(self._table.max()) + 1
        places = np.arange(len(lines))[:, None]
        # Each row's place in a histogram of all columns.
        self.cells = (self._table + places * self.width).take(bins[lines] + places * len(BINS))

    def splits(self, lines: Ints, slots: Ints) -> tuple[Ints, list[bytes]]:
        """The codes of the splits that cut these lines after these slots, and their sets."""
        columns, left = self.columns[lines], self._table[lines] <= slots[:, None]
        text, counts = self._schema.text[columns], self._schema.bin_counts[columns]
        cuts = np.where(text, ON_TEXT, np.minimum(left[:, :MISSING].sum(axis=1), counts) - 1)
        members = np.packbits(left[text] & (counts[text, None] > BINS), axis=1, bitorder="little")
        sizes = self._schema.set_bytes[columns[text]]
        sets = [bits[:size].tobytes() for bits, size in zip(members, sizes, strict=True)]
        return code_of(columns, left[:, MISSING].astype(int), cuts), sets

    def _ranked(self, bins: Array, gradient: Floats, hessian: Floats) -> tuple[Ints, Ints]:
        """Each category's rank in its column, and how many ranks each column has."""
        counts = self._counts(bins, len(BINS))
        common: Mask = counts >= self._min_leaf
        gradients, hessians = (
            np.array([np.bincount(line, terms, len(BINS)) for line in bins])
            for terms in (gradient, hessian)
        )
        ranks = np.where(common, gradients / (hessians + RIDGE), np.inf).argsort().argsort()
        commonest = np.take_along_axis(ranks, counts.argmax(axis=1, keepdims=True), axis=1)
        return np.where(common, ranks, commonest), common.sum(axis=1).clip(1)

    def _counts(self, values: Array, size: int) -> Ints:
        """How many subjects have each value, in each line."""
        return np.array([subject_counts(line, size, self.subjects) for line in values])
