"""Tells which of a site's columns seem to be in other units than at the other sites.

This is a guess, so no value is ever converted on it. A `scale` in the dictionary settles it.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from copac.common import pb
from copac.common.arrays import Ints
from copac.common.data.dictionary import advice
from copac.common.data.table import Numbers
from copac.common.data.units import COMPARED, other_units, thinned
from copac.player.tables.cohort import Cohort


@dataclass(frozen=True)
class Shares:
    """Shares of all sites' rows that decide which of two units is the common one."""

    common: float = 0.62  # a unit with more is the common one, and its sites say nothing
    # A unit with less is the odd one. At a tie only the larger numbers are, so that one unit stays.
    odd_if_larger: float = 0.6
    odd_if_smaller: float = 0.4


SHARES = Shares()


@dataclass(frozen=True)
class UnitWarning:
    column: str  # its agreed name
    larger: bool  # this site's numbers are the larger ones
    odd: bool  # this site's unit is the rarer one, so its values must not be pooled

    def text(self, consequence: str = "") -> str:
        size = "larger" if self.larger else "smaller"
        return (
            f"column {self.column!r} seems to be in other units, with {size} numbers than "
            f"elsewhere{consequence}; {units_advice(self.column)}"
        )


def units_advice(name: str) -> str:
    return f"to convert it, {advice(name, 'scale = FACTOR')}, or `scale = 1` if its unit is right"


def unit_warnings(
    cohort: Cohort, columns: Iterable[pb.Column], shuffled: Ints | None = None
) -> list[UnitWarning]:
    """Compares all rows, or some shuffled ones, with the ranges of all sites' numbers."""
    warnings = []
    for column in columns:
        cells = cohort.cells(column)
        if not isinstance(cells, Numbers) or cohort.declared(column.name).scale:
            continue
        values = thinned(cells.values) if shuffled is None else cells.values[shuffled[:COMPARED]]
        found = other_units(values, column)
        if found and found.share <= SHARES.common:
            larger = found.factor < 1
            odd = found.share < (SHARES.odd_if_larger if larger else SHARES.odd_if_smaller)
            warnings.append(UnitWarning(column.name, larger, odd))
    return warnings


def odd_columns(warnings: Iterable[UnitWarning]) -> list[str]:
    return [warning.column for warning in warnings if warning.odd]
