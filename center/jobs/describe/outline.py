"""What a description has figures for, and the layout of the counts behind them."""

import math
from collections.abc import Sequence

import numpy as np

from copac.center.jobs.whole_tables import WholeTables
from copac.common import limits, pb
from copac.common.arrays import Floats
from copac.common.errors import InputError
from copac.common.settings.jobs import DescribeSettings

TYPES = {pb.KIND_NUMBER: "number", pb.KIND_DATE: "date", pb.KIND_TEXT: "text"}
QUARTILES = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}
Z = 1.959964  # standard deviations in a 95% margin
OTHER, REST = "(other)", "(other or empty)"


class Outline:
    def __init__(self, tables: WholeTables, settings: DescribeSettings) -> None:
        self.tables, self.sites = tables, tables.sites
        self.time = tables.quantity(settings.time, "--time") if settings.time else None
        self.event = tables.event(settings.positive) if settings.time else None
        self.columns = [agreed.column for agreed in tables.columns.values()]
        for column in self.columns:
            known = [s for s in tables.columns[column.name].summaries.values() if s.column.kind]
            if all(s.other_kind == pb.KIND_TEXT for s in known) and column is not self.time:
                column.kind, column.categories[:] = pb.KIND_TEXT, "01"
        self.numbers = [column for column in self.columns if column.kind != pb.KIND_TEXT]
        self.by = tables.column(settings.by, "--by") if settings.by else None
        self.groups = [*self.by.categories, REST] if self.by else [""]
        if self.by and not 0 < len(self.by.categories) <= limits.GROUPS:
            raise InputError(
                f"--by takes a column with up to {limits.GROUPS} categories, and "
                f"{self.by.name!r} has {len(self.by.categories)}"
            )

    def stratum(self, name: str = "") -> pb.Description.Stratum:
        """Returns a stratum in which no figure is known yet."""
        stratum = pb.Description.Stratum(name=name)
        for column in self.columns:
            figures = stratum.columns.add(name=column.name, type=TYPES[column.kind])
            for word in [*column.categories, OTHER] if column.kind == pb.KIND_TEXT else ():
                figures.categories.add(name=word)
        return stratum

    def of_numbers(self, stratum: pb.Description.Stratum) -> list[pb.Description.Figures]:
        return [figures for figures in stratum.columns if not figures.categories]


def bins(column: pb.Column) -> int:
    """The length of a column's line in a `CrossTab`."""
    return 2 + len(column.categories if column.kind == pb.KIND_TEXT else column.cuts)


def tally_size(columns: Sequence[pb.Column]) -> int:
    return 1 + sum(map(bins, columns))


def lines(tally: Floats, columns: Sequence[pb.Column]) -> list[Floats]:
    """Splits the last axis of a `CrossTab` into a line for each column."""
    return np.split(tally[..., 1:], np.cumsum([*map(bins, columns)])[:-1], axis=-1)


def counted_cells(figures: pb.Description.Figures) -> list[pb.Statistic]:
    """Returns the places of the counts that end a column's line: its categories, then empty."""
    return [*(category.count for category in figures.categories), figures.empty]


def with_total(by_group: Floats) -> Floats:
    """Puts the sum over the groups before them."""
    return np.concatenate([by_group.sum(axis=0, keepdims=True), by_group])


def set_count(cell: pb.Statistic, count: float, noise: float) -> None:
    """Records a count, given the standard deviation of its noise."""
    if not noise:
        cell.value = round(count)
    elif count > Z * noise:
        cell.value, cell.margin = round(count), math.ceil(Z * noise)
    else:
        cell.at_most = math.ceil(max(count, 0) + Z * noise)
