"""What a query's handler may hand to the gate."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from google.protobuf.message import Message

from copac.common import pb
from copac.common.arrays import Array, Floats, Ints, group_sums
from copac.common.data.rows import Rows
from copac.player.tables.source import Split


@dataclass(frozen=True)
class Sum:
    """What each row adds to some numbers. The gate adds it up, to bound each subject."""

    rows: Rows
    terms: Floats  # of shape (rows, width)
    design: Floats | None = None  # if set, a row adds the outer product of this and its terms
    groups: Ints | None = None  # if set, a row adds its terms at these places, one or several
    size: int = 0  # how many places there are
    by_subject: bool = False  # a subject's rows together weigh 1, even where there is no noise

    def total(self, bound: float | None = None) -> Floats:
        """The sum; given a bound, with no subject's part longer than that."""
        terms = self.terms
        if bound is not None:
            terms = np.nan_to_num(terms.astype(float), posinf=1e100, neginf=-1e100)
            squares = np.einsum("ij,ij->i", terms, terms)
            if self.design is not None:
                squares *= np.einsum("ij,ij->i", self.design, self.design)
            elif self.groups is not None and self.groups.ndim > 1:
                squares *= len(self.groups)
            terms *= (bound / np.maximum(np.sqrt(squares), bound))[:, None]
        if self.rows.subjects is not None and (self.by_subject or bound is not None):
            terms = terms * self.rows.subject_weights[:, None]
        if self.design is not None:
            return self.design.T @ terms
        if self.groups is None:
            return np.asarray(terms.sum(axis=0, dtype=float))
        parts = [group_sums(terms, groups, self.size) for groups in np.atleast_2d(self.groups)]
        return np.asarray(np.sum(parts, axis=0))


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
