"""What a query's handler may hand to the gate."""

from dataclasses import dataclass
from typing import TypeAlias

from google.protobuf.message import Message

from copac.common.arrays import Floats, Ints
from copac.common.data.rows import Rows
from copac.player.tables.source import Split


@dataclass(frozen=True)
class Sum:
    """Numbers that each of the rows adds to."""

    values: Floats
    rows: Rows
    groups: Ints | None = None  # each row's place along the second axis, if it adds only there


@dataclass(frozen=True)
class SiteFigure:
    """A message about the site, which the center reads as it is."""

    message: Message
    rows: Rows | None = None  # all that it describes, where it describes one set


@dataclass(frozen=True)
class RowSample:
    """Whole rows, by their places in a split. Repeats are allowed."""

    split: Split
    draw: Ints


Release: TypeAlias = Sum | SiteFigure | RowSample
