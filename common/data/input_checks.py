"""When a table would cost a model a whole predictor. The rules serve exact and noised counts."""

from collections.abc import Sequence
from dataclasses import dataclass

from copac.common import pb
from copac.common.data.dictionary import advice, values_line
from copac.common.data.units import units_advice
from copac.common.phrases import listed

HANDFUL = 10  # rows, which are never refused for an empty or unknown column
CLEAR = 3  # standard deviations of noise, by which a count must pass a limit
OFTEN_EMPTY = 0.1  # from this share of empty cells in training, a model can do without a column


@dataclass(frozen=True)
class Counts:
    """The rows of one column."""

    rows: float
    filled: float
    odd: float = 0  # filled, but with an unknown category, or with a number beyond the model's
    noise: float = 0  # the standard deviation in each count

    @property
    def margin(self) -> float:
        return CLEAR * self.noise

    @property
    def is_blank(self) -> bool:
        return self.filled <= self.margin and self.rows > HANDFUL + 2 * self.margin

    def odd_share_reaches(self, share: float) -> bool:
        """Returns whether this share of the filled cells may be odd, and most clearly are."""
        reaches = self.odd >= share * self.filled - self.margin
        return reaches and self.is_mostly_odd

    @property
    def is_mostly_odd(self) -> bool:
        return self.odd > self.filled / 2 + self.margin

    def is_lost(self, column: pb.Column) -> bool:
        """Returns whether too few cells have one of the model's categories.

        Rare categories were empty in training too, so a gappy column may well have many others.
        """
        if self.filled <= HANDFUL:
            return False
        met_others = column.gappy or column.takes_others
        return self.odd_share_reaches(1) if met_others else self.is_mostly_odd


def may_be_blank(column: pb.Column) -> bool:
    """Tells whether a model met enough empty cells in a column to take a table of only those."""
    return column.often_empty if column.HasField("often_empty") else column.gappy


def blank_column(name: str) -> str:
    return (
        f"column {name!r} is empty in every row, and was not seen to be often empty in training; "
        f"if it really is unknown here, {advice(name, 'may_be_empty = true')}"
    )


def other_units(name: str) -> str:
    return f"column {name!r} seems to be in other units than in training; {units_advice(name)}"


def unknown_categories(name: str, known: Sequence[str]) -> str:
    return (
        f"in column {name!r}, few cells are one of the model's categories, {listed(known)}; to say "
        f"what each stands for, {advice(name, values_line({'...': '...'}))}, or "
        "`may_be_empty = true` if they really are new"
    )


def unknown_classes(classes: Sequence[str]) -> str:
    return (
        f"most of its labels are none of the model's classes, {listed(classes)}; "
        "check --label, or give their spellings in --dictionary"
    )
