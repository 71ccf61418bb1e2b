"""Where a site's rows come from: a table, or a simulation that never runs out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from copac.common import pb
from copac.common.arrays import Ints
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.settings import Settings

BLOCK = 64


class Pile:
    """Rows in a fixed random order. It records how many were used: the sample complexity."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.size: int | None = len(rows)  # None if it never runs out
        self.used = 0

    def take(self, count: int | None = None) -> Rows:
        """The first `count` rows, or as many as there are."""
        rows = self._rows if count is None or count >= len(self._rows) else self._rows[:count]
        self.used = max(self.used, len(rows))
        return rows


class EndlessPile(Pile):
    """Draws rows on demand, in blocks that do not depend on how they were asked for."""

    def __init__(self, draw: Callable[[int], Rows], plenty: int) -> None:
        super().__init__(draw(BLOCK))
        self._draw = draw
        self._plenty = plenty  # what "all rows" means here
        self.size = None

    def take(self, count: int | None = None) -> Rows:
        count = self._plenty if count is None else count
        while len(self._rows) < count:
            self._rows = Rows.concat([self._rows, self._draw(max(BLOCK, len(self._rows) // 2))])
        return super().take(count)


@dataclass(frozen=True)
class Reservoir:
    """A site's rows for one job, split once by the seed."""

    training: Pile  # holds no row whose class was withheld
    steering: Pile
    certificate: Pile  # one row for each subject
    doubt: str | None = None  # why the rows may not be independent, which forbids a bound
    places: Ints | None = None  # each training row's place in the table, if there is one
    # Where rows repeat exactly: so many of the first certificate rows repeat no earlier row.
    unseen: int | None = None


class Source(Protocol):
    @property
    def rows(self) -> int:
        """0 if it never runs out."""

    @property
    def columns(self) -> int: ...

    @property
    def fingerprint(self) -> bytes:
        """Changes whenever the rows do."""

    def offer(self, settings: Settings, cuts: int) -> pb.Offer: ...

    def open(self, settings: Settings, schema: Schema) -> Reservoir: ...

    def spell(self, label: str) -> str:
        """A class's name as this site writes it."""
