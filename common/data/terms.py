"""The values of a regression's terms. Each term is a product, with a part for each variable."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Ints, Mask
from copac.common.errors import MalformedError, require
from copac.common.formula import HIGHEST_ORDER, SPLINE_TERMS

if TYPE_CHECKING:
    from scipy.interpolate import CubicSpline


def empty_bin(column: pb.Column) -> int:
    """Returns the bin of a column's empty cells, which is its last.

    Before it, text has a bin for each category and one for all others, and numbers have one.
    """
    return len(column.categories) + 1


@dataclass(frozen=True)
class Covariate:
    """One column of a regression, in some rows."""

    column: pb.Column
    bins: Ints
    numbers: Floats | None = None  # NaN where the cell is empty; unset for text

    @staticmethod
    def of_numbers(column: pb.Column, numbers: Floats) -> "Covariate":
        return Covariate(column, np.isnan(numbers) * empty_bin(column), numbers)

    @staticmethod
    def of_values(column: pb.Column, values: Floats) -> "Covariate":
        """Takes a column as `Rows.x` has it, with each word as its category's place."""
        if column.kind != pb.KIND_TEXT:
            return Covariate.of_numbers(column, values)
        return Covariate(column, np.nan_to_num(values, nan=empty_bin(column)).astype(np.intp))

    @property
    def empty(self) -> Mask:
        return np.asarray(self.bins == empty_bin(self.column))

    def part(self, part: pb.Term.Part) -> Floats:
        """Returns a part's value in each row. That of a number is 0 where its cell is empty."""
        if part.bins:
            return np.isin(self.bins, part.bins).astype(float)
        if self.numbers is None:
            raise MalformedError("a term takes text for a number")
        values = self.numbers
        if part.knots:
            values = spline_basis(values, np.array(part.knots), part.knot)
        return np.where(np.isnan(self.numbers), 0, values)


def term_values(covariates: Sequence[Covariate], term: pb.Term) -> Floats:
    """Returns a term's value in each row."""
    require(0 < len(term.parts) <= HIGHEST_ORDER, "a term has a wrong number of parts")
    require(all(part.column < len(covariates) for part in term.parts), "a term names no column")
    first, *others = (covariates[part.column].part(part) for part in term.parts)
    with np.errstate(over="ignore", invalid="ignore"):
        for other in others:
            first = first * other
    return first


def cardinal_spline(knots: Floats, knot: int) -> "CubicSpline":
    """Returns the natural cubic spline that is 1 at one of the knots, and 0 at the others.

    In this cardinal basis (Wood, 2017, section 5.3.1), without the first knot's function, a
    coefficient compares its knot with the first.
    """
    from scipy.interpolate import CubicSpline

    require(len(knots) - 1 in SPLINE_TERMS and knot < len(knots), "a wrong number of knots")
    require(np.isfinite(knots).all() and (np.diff(knots) > 0).all(), "knots do not rise")
    return CubicSpline(knots, np.eye(len(knots))[knot], bc_type="natural")


def spline_basis(x: Floats, knots: Floats, knot: int) -> Floats:
    """Evaluates a `cardinal_spline`, which goes on as a line beyond the outer knots."""
    spline = cardinal_spline(knots, knot)
    inside = x.clip(knots[0], knots[-1])
    return np.asarray(spline(inside) + (x - inside) * spline(inside, 1))
