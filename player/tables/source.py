"""Where a site's rows come from: a table, or a simulation that never runs out."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from copac.common import pb
from copac.common.arrays import Ints
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.settings.base import JobSettings
from copac.common.settings.train import TrainSettings

if TYPE_CHECKING:  # it reads files and dates, which no algorithm may import
    from copac.common.data.dictionary import Dictionary


class RowPart:
    """Rows in a fixed random order. It records how many were used: the sample complexity.

    The exception is a large table's training rows under the relay, which takes them all.

    A table's split gives all its rows however many are wanted, since the difference between two
    samples could be a few rows. The simulator's draws what is wanted.
    """

    def __init__(self, rows: Rows, places: Ints | None = None) -> None:
        self._rows, self._places, self.used = rows, places, 0

    def take(self, count: int | None = None) -> Rows:
        """The first `count` rows, or as many as there are."""
        rows = self._rows if count is None or count >= len(self._rows) else self._rows[:count]
        self.used = max(self.used, len(rows))
        return rows

    def count(self, wanted: int | None = None) -> int:
        """How many rows a sample has when so many are wanted."""
        return len(self._rows)

    def sample(self, wanted: int | None = None, skip: int = 0) -> Rows:
        """The rows to use when so many are wanted, less the first few if that is safe."""
        return self.take()

    def places(self, rows: Ints) -> Ints:
        """Where rows lie in the table, which is how the ledger knows them."""
        return rows if self._places is None else self._places[rows]


@dataclass(frozen=True)
class Splits:
    """A site's rows for one job, split once by the seed."""

    training: RowPart
    steering: RowPart
    certificate: RowPart  # one row for each subject
    dependence: str | None = None  # why the rows may not be independent, which forbids a bound
    # Where rows repeat exactly: so many of the first certificate rows repeat no earlier row.
    unseen: int | None = None
    # Where subjects have several rows: all the rows of the certificate's subjects.
    held_out: Rows | None = None


@dataclass(frozen=True)
class LocalTerms:
    """Where a site's table differs from the agreed schema. Its model file records this."""

    spellings: tuple[str, ...]  # of the agreed classes
    dictionary: "Dictionary" = field(default_factory=dict)  # by the agreed names
    present: tuple[str, ...] = ()  # the optional columns that this site has


class Source(Protocol):
    rows: int  # 0 if it never runs out
    columns: int
    fingerprint: bytes  # changes whenever the rows do
    declarations: str  # changes whenever the dictionary does

    def offer(self, settings: JobSettings, cuts: int) -> pb.Offer: ...

    def rows_to_bin(self, settings: JobSettings, schema: Schema, label: bool) -> Rows:
        """Returns rows in some columns, or in the `label` alone, before a schema is agreed."""

    def open(self, settings: TrainSettings, schema: Schema) -> Splits: ...

    def local_terms(self, settings: TrainSettings, schema: Schema) -> LocalTerms: ...
