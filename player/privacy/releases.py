"""What a query's handler may hand to the gate."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from google.protobuf.message import Message

from copac.common import pb
from copac.common.arrays import Array, Floats, Ints, Matrix, group_sums, row_squares
from copac.common.data.rows import Rows
from copac.common.protocol.digits import to_digits
from copac.player.tables.source import Split


@dataclass(frozen=True)
class Sum:
    """What each row adds to some numbers. The gate adds it up, to bound each subject."""

    rows: Rows
    terms: Floats  # of shape (rows, width)
    design: Matrix | None = None  # if set, a row adds the outer product of this and its terms
    groups: Ints | None = None  # if set, a row adds its terms at these places, one or several
    size: int = 0  # how many places there are
    by_subject: bool = False  # a subject's rows together weigh 1, even where there is no noise
    more: "tuple[Sum, ...]" = ()  # on the same rows: they follow, and one bound covers all

    @staticmethod
    def of(*parts: "Sum") -> "Sum":
        return replace(parts[0], more=parts[1:])

    @property
    def parts(self) -> "tuple[Sum, ...]":
        return replace(self, more=()), *self.more

    def total(self, bound: float | None = None) -> Floats:
        """The sum; given a bound, with no subject's part longer than that."""
        weights = None
        if self.rows.subjects is not None and (self.by_subject or bound is not None):
            weights = self.rows.subject_weights
        if bound is not None:
            with np.errstate(all="ignore"):
                lengths = np.sqrt(sum(part._squares() for part in self.parts))
            clipped = np.nan_to_num(bound / np.maximum(lengths, bound))
            weights = clipped if weights is None else clipped * weights
        totals = [part._weighted(weights) for part in self.parts]
        return np.concatenate([*map(np.ravel, totals)]) if self.more else totals[0]

    def _squares(self) -> Floats:
        squares = row_squares(self.terms)
        if self.design is not None:
            return squares * row_squares(self.design)
        return squares * (1 if self.groups is None else len(np.atleast_2d(self.groups)))

    def _weighted(self, weights: Floats | None) -> Floats:
        terms, design, groups = self.terms, self.design, self.groups
        if weights is not None:
            if not weights.all():  # those rows may have overflowed, which must not show
                kept = np.flatnonzero(weights)
                terms, weights = terms[kept], weights[kept]
                design = None if design is None else design[kept]
                groups = None if groups is None else groups[..., kept]
            terms = terms * weights[:, None].astype(np.result_type(terms, np.float32))
        if design is not None:
            return np.asarray(design.T @ terms, float)
        if groups is None:
            return np.asarray(terms.sum(axis=0, dtype=float))
        return np.asarray(sum(group_sums(terms, some, self.size) for some in np.atleast_2d(groups)))


@dataclass(frozen=True)
class ClosingSum:
    """Totals of the held-out rows. They get no noise, and so leave only under a mask."""

    values: Array


@dataclass(frozen=True)
class SiteFigure:
    """A message about the site, which the center reads as it is."""

    message: Message
    rows: Rows | None = None  # all that it describes, where it describes one set


@dataclass(frozen=True)
class Names:
    """An offer with every category and its count, of which the gate names the common ones."""

    offer: pb.Offer


@dataclass(frozen=True)
class RowSample:
    """Whole rows, by their places in a split. Repeats are allowed."""

    split: Split
    draw: Ints


Release: TypeAlias = Sum | ClosingSum | SiteFigure | Names | RowSample


def exact_sum(rows: Rows, totals: Floats, digits: int = 0) -> Sum:
    """Releases totals that are added up already, in so many digits if one word is too few."""
    return Sum(rows, (to_digits(totals, digits) if digits else totals).reshape(1, -1))
