"""What a description has figures for, and the layout of the counts behind them.

A stratum is a set of rows with figures of its own: all rows, a group of `--by`, or a site.
"""

from collections.abc import Sequence

import numpy as np

from copac.center.jobs.agreement import is_flag
from copac.center.jobs.outcomes import Outcomes
from copac.center.jobs.whole_tables import WholeTables
from copac.common import limits, pb
from copac.common.arrays import Floats
from copac.common.errors import InputError
from copac.common.settings.describe import DescribeSettings
from copac.common.settings.survival import parse_horizons

TYPES = {pb.KIND_NUMBER: "number", pb.KIND_DATE: "date", pb.KIND_TEXT: "text"}
QUARTILES = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}
OTHER = "(other)"  # the categories that no site named
REST = "(other or empty)"  # the group of the rows that are in no named one


class Contents:
    """The columns that the options name. A wrong option is refused here, before any sum."""

    def __init__(self, tables: WholeTables, settings: DescribeSettings) -> None:
        self.tables = tables
        self.sites = tables.sites
        self.time = tables.quantity(settings.time, "--time") if settings.time else None
        self.event = tables.event(settings.positive) if settings.time else None
        self.horizons = parse_horizons(settings.horizon)
        for agreed in tables.columns.values():
            if is_flag(agreed) and agreed.column is not self.time:
                agreed.column.kind = pb.KIND_TEXT
                agreed.column.categories[:] = ["0", "1"]
        self.columns = [agreed.column for agreed in tables.columns.values()]
        self.numbers = [column for column in self.columns if column.kind != pb.KIND_TEXT]
        self.by = tables.column(settings.by, "--by") if settings.by else None
        if self.by and not 0 < len(self.by.categories) <= limits.GROUPS:
            raise InputError(
                f"--by takes a column with up to {limits.GROUPS} categories, and "
                f"{self.by.name!r} has {len(self.by.categories)}"
            )

    @property
    def groups(self) -> list[str]:
        """The names of the groups that the sites answer for. With no `--by` there is one."""
        return [*self.by.categories, REST] if self.by else [REST]

    @property
    def has_whole_times(self) -> bool:
        return self.time is not None and self.tables.columns[self.time.name].whole

    @property
    def rows_in_a_group(self) -> float:
        """The rows of a named group, on average."""
        return self.tables.total_rows / max(len(self.groups) - 1, 1)

    def take_outcomes(self, outcomes: Outcomes) -> None:
        """Raises if no true curve can be drawn, and notes which rows the curves leave out."""
        outcomes.check()
        self.tables.notes += outcomes.notes("The curve")
        if self.tables.has_repeats:
            self.tables.notes.append("A curve's 95% intervals take its rows to be independent.")

    def stratum(self, name: str = "") -> pb.Description.Stratum:
        """Returns a stratum in which no figure is known yet."""
        stratum = pb.Description.Stratum(name=name)
        for column in self.columns:
            figures = stratum.columns.add(name=column.name, type=TYPES[column.kind])
            if column.kind == pb.KIND_TEXT:
                for word in (*column.categories, OTHER):
                    figures.categories.add(name=word)
        return stratum


def figures_of(stratum: pb.Description.Stratum, name: str) -> pb.Description.Figures:
    return next(figures for figures in stratum.columns if figures.name == name)


def bin_count(column: pb.Column) -> int:
    """Returns how many counts a column has in a `CrossTab`. The last is of its empty cells."""
    if column.kind == pb.KIND_TEXT:
        return len(column.categories) + 2
    return len(column.cuts) + 2


def cross_tab_size(columns: Sequence[pb.Column]) -> int:
    """Returns how many counts a group has in a `CrossTab`. The first is of its rows."""
    return 1 + sum(bin_count(column) for column in columns)


def by_column(cross_tab: Floats, columns: Sequence[pb.Column]) -> list[Floats]:
    """Splits the last axis of a `CrossTab` into each column's counts."""
    ends = np.cumsum([bin_count(column) for column in columns])
    return np.split(cross_tab[..., 1:], ends[:-1], axis=-1)


def published_counts(figures: pb.Description.Figures) -> dict[int, pb.Statistic]:
    """Returns the places of the counts that a column shows, by their index among its counts."""
    categories = {i: category.count for i, category in enumerate(figures.categories)}
    return {**categories, -1: figures.empty}


def with_total(by_group: Floats) -> Floats:
    """Puts the sum over the groups before them."""
    return np.concatenate([by_group.sum(axis=0, keepdims=True), by_group])
