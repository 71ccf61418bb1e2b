"""One tree's view of its columns: each column's bins are put in order, and merged into slots.

Every split is then a cut between two slots, whether the column holds numbers or categories.
"""

import math

import numpy as np

from copac.common.arrays import Array, Floats, Ints, Mask, Random
from copac.common.data.rows import Rows, subject_counts
from copac.common.data.schema import MISSING
from copac.common.fitting.leaf_values import LEAF
from copac.common.models.router import ON_TEXT, code_of

BINS = np.arange(MISSING + 1)
# A column may have this many slots, over the root of the number of columns.
MOST_SLOTS = 96


class Slots:
    """Numbers keep their order, and categories are ranked by their Newton values (Fisher, 1958).

    A column of numbers with empty cells comes twice, with those first and last. Categories and
    empty cells of fewer than `min_subjects` share a common slot, since a side of their own would
    describe them.
    """

    def __init__(
        self,
        rows: Rows,
        sample: Ints,
        columns: Ints,
        gradient: Floats,
        hessian: Floats,
        random: Random,
        min_subjects: int,
    ) -> None:
        """Takes a sample of the rows and of the columns, and the sampled rows' derivatives."""
        self._schema = rows.schema
        self._min_subjects = min_subjects
        self.subjects = None if rows.subjects is None else rows.subjects[sample]
        bins = rows.bins[columns].take(sample, axis=1)
        is_text = rows.schema.text[columns]

        # A number's rank is its bin. Empty cells rank first, or with the mean if they are few.
        ranks = BINS[None].repeat(len(columns), axis=0)
        rank_counts = rows.schema.bin_counts[columns]
        filled = bins != MISSING
        often_empty = np.flatnonzero(~(is_text | filled.all(axis=1)))
        if len(often_empty):
            empty_subjects = self._subject_counts(filled[often_empty], 2)[:, 0]
            often_empty = often_empty[empty_subjects >= min_subjects]
        mean_bins = (bins * filled).sum(axis=1, dtype=np.uint32) / filled.sum(axis=1).clip(1)
        ranks[:, MISSING] = np.rint(mean_bins)
        ranks[often_empty, MISSING] = 0
        if is_text.any():
            ranks[is_text], rank_counts[is_text] = self._rank_categories(
                bins[is_text], gradient, hessian
            )

        # Neighbouring ranks are merged into slots, from a random start.
        most_slots = math.ceil(MOST_SLOTS / math.sqrt(len(columns)))
        ranks_per_slot = ((rank_counts + most_slots - 1) // most_slots).clip(1)[:, None]
        shifted = np.minimum(ranks, rank_counts[:, None] - 1) + random.integers(ranks_per_slot)
        slot_of_bin = shifted // ranks_per_slot

        # The columns that are often empty come again, with their empty cells in a last slot.
        repeated = np.append(np.arange(len(columns)), often_empty)
        self.columns = columns[repeated]
        self._slot_of_bin = slot_of_bin[repeated]
        self._slot_of_bin[len(columns) :, MISSING] = slot_of_bin[often_empty].max(axis=1) + 1
        self.width = int(self._slot_of_bin.max()) + 1  # the slots in a column

        # Each row's cell in each column: its place in one histogram of all columns' slots.
        places = np.arange(len(repeated))[:, None]
        cell_of_bin = self._slot_of_bin + places * self.width
        self.cells = cell_of_bin.take(bins[repeated] + places * len(BINS))

    def splits(self, places: Ints, last_slots: Ints) -> tuple[Ints, list[bytes]]:
        """Returns the codes of some splits, and the sets of categories of those on text.

        Each cuts the column at one of these places in `columns`, after one of these slots.
        """
        schema = self._schema
        columns = self.columns[places]
        goes_left = self._slot_of_bin[places] <= last_slots[:, None]
        is_text = schema.text[columns]
        bin_counts = schema.bin_counts[columns]
        last_bins = np.minimum(goes_left[:, :MISSING].sum(axis=1), bin_counts) - 1
        cuts = np.where(is_text, ON_TEXT, last_bins)
        is_category = bin_counts[is_text, None] > BINS
        members = np.packbits(goes_left[is_text] & is_category, axis=1, bitorder="little")
        sizes = schema.set_bytes[columns[is_text]]
        sets = [bits[:size].tobytes() for bits, size in zip(members, sizes, strict=True)]
        return code_of(columns, goes_left[:, MISSING].astype(int), cuts), sets

    def _rank_categories(self, bins: Array, gradient: Floats, hessian: Floats) -> tuple[Ints, Ints]:
        """Returns each category's rank in its column, and how many ranks each column has."""
        counts = self._subject_counts(bins, len(BINS))
        common: Mask = counts >= self._min_subjects
        gradients = np.array([np.bincount(column, gradient, len(BINS)) for column in bins])
        hessians = np.array([np.bincount(column, hessian, len(BINS)) for column in bins])
        values = np.where(common, gradients / (hessians + LEAF.least_ridge), np.inf)
        ranks = values.argsort().argsort()
        of_commonest = np.take_along_axis(ranks, counts.argmax(axis=1, keepdims=True), axis=1)
        return np.where(common, ranks, of_commonest), common.sum(axis=1).clip(1)

    def _subject_counts(self, columns: Array, size: int) -> Ints:
        """Returns how many subjects have each value, in each of some columns."""
        return np.array([subject_counts(column, size, self.subjects) for column in columns])
