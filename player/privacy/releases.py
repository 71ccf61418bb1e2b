"""What a query's handler may hand to the gate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from google.protobuf.message import Message

from copac.common import pb
from copac.common.arrays import Floats, Ints, Matrix, group_sums, row_squares
from copac.common.data.blocks import ALL, Which
from copac.common.data.rows import Rows
from copac.common.protocol.digits import to_digits
from copac.player.tables.source import RowPart

TINY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Sum:
    """What each row adds to some numbers. The gate adds it up, so as to bound each subject."""

    rows: Rows
    terms: Floats  # of shape (rows, width)
    design: Matrix | None = None  # if set, a row adds the outer product of this and its terms
    # If set, a row adds its terms to its group's total. Of shape (rows,), or (k, rows) if each row
    # is in k groups.
    groups: Ints | None = None
    size: int = 0  # how many groups there are
    by_subject: bool = False  # a subject's rows together weigh 1, even where there is no noise
    whole_subjects: bool = False  # the bound is on a subject's rows together, however many
    more: "tuple[Sum, ...]" = ()  # further sums of the same rows; one bound covers them all
    of_block: "Callable[[Which, Rows], Sum] | None" = None  # if set, it stands for all the above
    is_grouped: bool = False  # `of_block` gives each row one group

    @staticmethod
    def by_blocks(
        rows: Rows, of_block: "Callable[[Which, Rows], Sum]", is_grouped: bool = False
    ) -> "Sum":
        """Returns a sum whose terms are too wide to hold for all rows at once.

        `of_block` makes it for one of the rows' blocks, given its places among them.
        """
        return Sum(rows, np.empty((0, 0)), of_block=of_block, is_grouped=is_grouped)

    @staticmethod
    def of(first: "Sum", *more: "Sum") -> "Sum":
        """Joins sums of the same rows into one, whose total is theirs end to end."""
        return replace(first, more=more)

    @property
    def parts(self) -> "tuple[Sum, ...]":
        """The sums that were joined into this one."""
        return (replace(self, more=()), *self.more)

    def with_all_groups(self) -> "Sum":
        """Returns the sum with each row's group in view, as it takes to hide the small ones."""
        return self._block(ALL, self.rows) if self.is_grouped else self

    def total(self, bound: float | None = None, subject_rows: int = 1) -> Floats:
        """Adds up the rows.

        Given a bound, no row's part has a greater Euclidean norm, and a subject with more than
        `subject_rows` rows is scaled down to count for that many.
        """
        has_row_terms = self.of_block or len(self.terms) == len(self.rows)
        blocks = self.rows.blocks() if has_row_terms else [(ALL, self.rows)]
        totals = (self._block(*block)._block_total(bound, subject_rows) for block in blocks)
        return np.asarray(sum(totals))

    def _block(self, which: Which, rows: Rows) -> "Sum":
        """Returns the sum of one block. It has whole subjects, so it is bounded by itself."""
        if self.of_block:
            block = self.of_block(which, rows)
            groupings = [part.groups for part in block.parts if part.groups is not None]
            assert self.is_grouped == any(groups.ndim == 1 for groups in groupings)
            return block
        if rows is self.rows:
            return self
        return replace(
            self,
            rows=rows,
            terms=self.terms[which],
            design=None if self.design is None else self.design[which],
            groups=None if self.groups is None else self.groups[..., which],
            more=tuple(part._block(which, rows) for part in self.more),
        )

    def _block_total(self, bound: float | None, subject_rows: int) -> Floats:
        weights = self._row_weights(bound, subject_rows)
        if not self.more:
            return self._weighted_total(weights)
        return np.concatenate([part._weighted_total(weights).ravel() for part in self.parts])

    def _row_weights(self, bound: float | None, subject_rows: int) -> Floats | None:
        """Returns what each row is multiplied by, or None if all count in full."""
        has_subjects = self.rows.subjects is not None
        if bound is None:
            return self.rows.subject_weights if has_subjects and self.by_subject else None
        with np.errstate(all="ignore"):
            norms = np.sqrt(sum(part._squared_norms() for part in self.parts))
        if self.whole_subjects and self.rows.subjects is not None:
            _, subjects = np.unique(self.rows.subjects, return_inverse=True)
            norms = np.bincount(subjects, norms)[subjects]
        weights: Floats = np.nan_to_num(bound / np.maximum(norms, bound))
        if has_subjects and not self.whole_subjects:
            weights = weights * np.minimum(subject_rows * self.rows.subject_weights, 1)
        return weights

    def _squared_norms(self) -> Floats:
        """Returns the squared norm of what each row adds."""
        squares = row_squares(self.terms)
        if self.design is not None:
            # A factor whose square has underflowed must not hide how long the other is.
            return np.maximum(squares, TINY) * np.maximum(row_squares(self.design), TINY)
        if self.groups is not None:
            groups_of_a_row = len(np.atleast_2d(self.groups))
            return squares * groups_of_a_row
        return squares

    def _weighted_total(self, weights: Floats | None) -> Floats:
        terms = self.terms
        design = self.design
        groups = self.groups
        if weights is not None:
            if not weights.all():  # a row of no weight may have overflowed, which must not show
                kept = np.flatnonzero(weights)
                weights = weights[kept]
                terms = terms[kept]
                design = None if design is None else design[kept]
                groups = None if groups is None else groups[..., kept]
            precision = np.result_type(terms, np.float32)
            terms = terms * weights[:, None].astype(precision)
        if design is not None:
            return np.asarray(design.T @ terms, float)
        if groups is not None:
            totals = (group_sums(terms, grouping, self.size) for grouping in np.atleast_2d(groups))
            return np.asarray(sum(totals))
        return np.asarray(terms.sum(axis=0, dtype=float))


@dataclass(frozen=True)
class ExactTotal(Sum):
    """Numbers that are added up already. No subject's part can be bounded, so noise cannot help."""


@dataclass(frozen=True, kw_only=True)
class BoundedCounts(Sum):
    """Counts that are no sum over rows, and that one subject moves by at most `sensitivity`.

    No row can be clipped, so a smaller bound scales them all. `terms` has the counts.
    """

    sensitivity: float  # as a Euclidean norm

    def total(self, bound: float | None = None, subject_rows: int = 1) -> Floats:
        return self.terms * min((bound or self.sensitivity) / self.sensitivity, 1)


@dataclass(frozen=True)
class SiteFigure:
    """A message about the site, which the center reads as it is. It never leaves under noise."""

    message: Message
    rows: Rows | None = None  # all that it describes, where it describes one set


@dataclass(frozen=True)
class Outline(SiteFigure):
    """A message that holds nothing but some of the table's outline, and so needs no noise."""


@dataclass(frozen=True)
class Names:
    """An offer with every category and its count, of which the gate names the common ones."""

    offer: pb.Offer


@dataclass(frozen=True)
class RowSample:
    """Whole rows, by their indices in a split. Repeats are allowed."""

    split: RowPart
    draw: Ints


Release: TypeAlias = Sum | SiteFigure | Names | RowSample


def exact_sum(rows: Rows, totals: Floats, digits: int = 0) -> Sum:
    """Releases totals that are added up already, in so many digits if one word is too few."""
    if digits:
        totals = to_digits(totals, digits)
    return ExactTotal(rows, totals.reshape(1, -1))
