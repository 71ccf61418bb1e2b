"""The record of which rows trained which model, so that they never certify it.

A model file cannot hold this, since it would show who was in the tables. So it stays where the
training happened: in a player's state, or for the local commands in the user's data folder.
"""

import hashlib
import io
import logging
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Ints, Mask
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import InputError
from copac.common.models.file import ModelFile, trainer
from copac.common.stats import bounds
from copac.common.storage.private import private_folder, write_private
from copac.player.privacy.keystream import derive, keyed_hashes
from copac.player.privacy.secret import load_secret
from copac.player.tables.closeness import stir
from copac.player.tables.cohort import ALL, Cohort
from copac.player.tables.split import salted_sums, scramble
from copac.player.tables.subjects import in_sets_with
from copac.player.tables.trained_migration import convert

log = logging.getLogger(__name__)

KEPT_JOBS = 200  # the latest
# A record has these three hashes of each row. They are part of its format.
EXACT, BY_BINS, BY_WIDE_BINS = 0, 1, 2
HASHES = 3
WIDE_BINS = 16
TABLE = "table-"


@dataclass(frozen=True)
class OverlapTest:
    """When a table matches a record more often than chance explains."""

    chance_delta: float = 0.05  # the upper bound on the rate by chance fails so often
    match_delta: float = 1e-3  # the lower bound on the table's own rate fails so often
    excess: float = 2  # how many times the one bound the other must be
    rare_chance: float = 0.1  # a hash that matches by chance less often marks a row as a near copy


OVERLAP = OverlapTest()


@dataclass(frozen=True)
class Overlap:
    equal: Mask  # the rows whose subject has one of the training job's, by copy or by coincidence
    alike: Mask  # those, and the near copies, such as rows that were rounded since
    trained: bool | None  # whether more are alike than chance explains; unset if nobody can tell


@dataclass(frozen=True)
class Matches:
    """What the sums of an evaluation under noise may know of an overlap."""

    alike: Mask  # the rows whose subject may have trained the model
    has_record: bool  # whether a table with no overlap could be told from one with some
    # For each row and hash: 1 if it matches, less the highest rate that chance explains.
    excess: Floats


class TableRecord(NamedTuple):
    """The table that a training job took its cohort from, with no value that the job derived."""

    digest: bytes
    ignored: tuple[int, ...]  # the places of the columns that the hashes leave out
    has_derived: bool  # whether some of those were derived
    row_hashes: Array  # of all its rows
    left_out: Array  # a hash of all the cells, for each row of a subject outside the cohort

    def dumps(self) -> bytes:
        content = io.BytesIO()
        for part in (np.frombuffer(self.digest, np.uint8), *self[1:]):
            np.save(content, np.asarray(part))
        return content.getvalue()

    @classmethod
    def beside(cls, path: Path) -> "TableRecord":
        """Reads the table of a record. Release 0.2.0 kept none, and always took a whole table."""
        of_table = path.with_name(TABLE + path.name)
        if not of_table.exists():
            row_hashes = read_records([path])
            return cls(path.name.encode(), ignored_in(path), False, row_hashes, np.zeros(0, "<u8"))
        with of_table.open("rb") as file:
            digest, ignored, has_derived, row_hashes, left_out = (
                np.load(file) for _ in cls._fields
            )
        return cls(
            digest.tobytes(), tuple(ignored.tolist()), bool(has_derived), row_hashes, left_out
        )


class Records:
    """The files `trained/JOB/TRAINER-DIGEST` of one folder.

    A name goes on with the places of any columns that the hashes leave out, as in `-3-7`. The
    hashes are keyed, so without the secret a record cannot be tested for a known row. The file
    `table-NAME` has its `TableRecord`.
    """

    def __init__(self, folder: Path, secret: bytes) -> None:
        self._root = folder / "trained"
        self._key = derive(secret, "trained")
        convert(self._root, self.store)

    def keyed(self, row_hashes: Array) -> Array:
        return keyed_hashes(self._key, row_hashes)

    def digest(self, cohort: Cohort) -> bytes:
        """Returns a keyed digest of the table that a cohort was taken from."""
        return derive(self._key, "table", cohort.table.original.fingerprint)

    def of_all_cells(self, cohort: Cohort) -> Array:
        """Returns a keyed hash of each row of a cohort's table, as it was read."""
        sums = salted_sums(cohort.table.original.usable, 0)
        halves = self.keyed(sums.astype("<u8").view("<u4").reshape(-1, 2))
        return np.ascontiguousarray(halves).view("<u8").ravel()

    def left_out(self, cohort: Cohort) -> Array:
        """Returns those hashes of the rows whose subjects have no row in a cohort."""
        taken = np.zeros(len(cohort.table), bool)
        taken[cohort.places] = True
        taken = in_sets_with(taken, cohort.table.subjects)
        if taken.all():
            return np.zeros(0, "<u8")
        of_rows = self.of_all_cells(cohort)
        return np.setdiff1d(of_rows[~taken], of_rows[taken])

    def store(
        self,
        job_lineage: str,
        site: str,
        ignored: Sequence[int],
        row_hashes: Array,
        table: TableRecord | None = None,
    ) -> None:
        """Writes a record, and forgets those of the oldest jobs."""
        content = self.keyed(row_hashes).tobytes()
        of_table = table.dumps() if table else b""
        digest = derive(self._key, content + of_table).hex()[:8]
        name = "-".join([site, digest, *map(str, ignored)])
        private_folder(private_folder(self._root.parent) / self._root.name)
        folder = private_folder(self._folder(job_lineage))
        if table:
            write_private(folder / f"{TABLE}{name}", of_table)
        write_private(folder / name, content)
        with suppress(OSError):  # another player is at it too
            by_age = sorted(self._root.iterdir(), key=lambda path: -path.stat().st_mtime)
            for old in by_age[KEPT_JOBS:]:
                shutil.rmtree(old)

    def paths(self, job_lineage: str) -> list[Path]:
        return sorted(self._folder(job_lineage).glob("[0-9a-f]*"))

    def _folder(self, job_lineage: str) -> Path:
        """Its name is keyed too. So another secret finds no record, and not one that differs."""
        return self._root / derive(self._key, job_lineage).hex()[:24]


class TrainedRows:
    """The records that one site keeps and consults."""

    def __init__(self, state: Path | None, secret: bytes) -> None:
        """`secret` is the site's. The local commands' records are keyed by the user's own."""
        self._state = state
        self._secret = secret

    def _records(self) -> list[Records]:
        """Returns the records that this site reads. It writes to the first."""
        import platformdirs

        found = [Records(self._state, self._secret)] if self._state else []
        users = platformdirs.user_data_path("copac")
        if not self._state or (users / "trained").is_dir():
            try:
                found.append(Records(users, load_secret(None)))
            except (OSError, InputError) as error:
                log.warning("the record of which rows trained which model is closed: %s", error)
        return found

    def add(self, site: str, schema: Schema, cohort: Cohort) -> None:
        """Records a cohort's rows.

        A column that was left empty is left out, as it may come back in the right unit.
        """
        ignored = [j for j, column in enumerate(schema.columns) if column.left_empty]
        records = next(iter(self._records()), None)
        if records is None:
            return
        derived = derived_places(schema, cohort)
        not_read = tuple(sorted({*ignored, *derived}))
        of_table = hashes(schema, cohort.whole, not_read)
        row_hashes = hashes(schema, cohort, ignored) if derived else of_table[cohort.places]
        table = TableRecord(
            digest=records.digest(cohort),
            ignored=not_read,
            has_derived=bool(derived),
            row_hashes=records.keyed(of_table),
            left_out=records.left_out(cohort),
        )
        try:
            records.store(lineage(schema), trainer(site), ignored, row_hashes, table)
        except (OSError, InputError) as error:
            log.warning("`evaluate` will not know which rows trained this model: %s", error)

    def overlap(self, site: str, file: ModelFile, cohort: Cohort) -> Overlap:
        """Compares a table with those that trained a model.

        A player answers for its own past alone. The local commands may be given any site's file.
        """
        searched, own = rows_to_search(cohort)
        equal = np.zeros(len(searched), bool)
        alike = np.zeros(len(searched), bool)
        trained = False
        found = list(self._paths(file))
        for records, paths in found:
            by_ignored = defaultdict(list)
            for path in paths:
                by_ignored[ignored_in(path)].append(path)
            for ignored, some in by_ignored.items():
                old = read_records(some)
                chances = chance_rates(old)
                matches = matching(records.keyed(hashes(file.schema, searched, ignored)), old)
                equal |= matches[:, EXACT]
                alike |= matches[:, chances < OVERLAP.rare_chance].any(axis=1)
                trained |= any(map(beyond_chance, matches[own].T, chances))

        has_all_records = self._has_all(site, file, found)
        known = trained if trained or has_all_records else None
        equal, alike = (
            in_sets_with(rows, searched.subjects)[own] for rows in (equal, equal | alike)
        )
        return Overlap(equal, alike, known)

    def matches(self, site: str, file: ModelFile, cohort: Cohort) -> Matches:
        """Compares a table with those that trained a model, for sums that leave under noise.

        An expression could give every row the features of one recorded subject, and a filter could
        leave that subject alone in a record. So only tables are compared, as they were read. In
        the very table that trained the model, a row matches if its own subject was in the cohort.
        """
        searched, own = rows_to_search(cohort)
        alike = np.zeros(len(searched), bool)
        excesses: list[tuple[Mask, Floats]] = []  # each row's matches, and the rates by chance
        found = list(self._paths(file))
        has_record = self._has_all(site, file, found)
        for records, paths in found:
            by_ignored = defaultdict(list)
            digest = records.digest(cohort)
            for table in map(TableRecord.beside, paths):
                if table.digest == digest:
                    taken = ~was_left_out(records, table, searched)
                    alike |= taken
                    excesses.append((taken[own, None], np.zeros(HASHES)))
                elif derived_places(file.schema, cohort) <= set(table.ignored):
                    by_ignored[table.ignored].append(table)
                else:  # the job derives a column that was recorded as it was read
                    has_record = False
            for ignored, tables in by_ignored.items():
                new = records.keyed(hashes(file.schema, searched, ignored))
                matches = np.zeros(new.shape, bool)
                for table in tables:
                    taken = ~was_left_out(records, table, searched)
                    matches |= matching(new, table.row_hashes) & taken[:, None]
                distinct = {table.digest: table.row_hashes for table in tables}
                chances = chance_rates(np.concatenate(list(distinct.values())))
                # With the derived columns left out, a common hash may be all that shows a copy.
                telling = (chances < OVERLAP.rare_chance) | any(t.has_derived for t in tables)
                alike |= matches[:, EXACT] | matches[:, telling].any(axis=1)
                excesses.append((matches[own], chances))
        excess = np.full((len(cohort), HASHES), -np.inf if excesses else 0, np.float32)
        for matched, chances in excesses:
            np.maximum(excess, matched - chances.astype(np.float32), out=excess)
        return Matches(in_sets_with(alike, searched.subjects)[own], has_record, excess)

    def _paths(self, file: ModelFile) -> Iterator[tuple[Records, list[Path]]]:
        """Yields a model's records, but not those of a site that adapted it later."""
        for records in self._records():
            paths = records.paths(lineage(file.schema))
            yield records, [p for p in paths if not file.trainers or trainer_in(p) in file.trainers]

    def _has_all(
        self, site: str, file: ModelFile, found: Sequence[tuple[Records, list[Path]]]
    ) -> bool:
        """Returns whether each of a model's trainers that this site answers for has a record."""
        needed = set(file.trainers)
        if self._state:
            needed &= {trainer(site)}
        recorded = {trainer_in(path) for _, paths in found for path in paths}
        return bool(file.trainers) and needed <= recorded


def rows_to_search(cohort: Cohort) -> tuple[Cohort, Ints | slice]:
    """Returns the rows to look for, and a cohort's places among them.

    A subject may have trained the model with a row that this job's filters leave out.
    """
    if cohort.filters and cohort.subjects is not None:
        return cohort.whole, cohort.places
    return cohort, ALL


def was_left_out(records: Records, table: TableRecord, cohort: Cohort) -> Mask:
    """Marks the rows that a training job's table held, and whose subjects its cohort did not."""
    if not len(table.left_out):
        return np.zeros(len(cohort), bool)
    return np.isin(records.of_all_cells(cohort)[cohort.places], table.left_out)


def derived_places(schema: Schema, cohort: Cohort) -> set[int]:
    """Returns the places of the hashed columns that a cohort has from expressions."""
    return {
        j
        for j, column in enumerate(schema.columns)
        if not column.optional and cohort.own_name(column.name) in cohort.table.derived
    }


def trainer_in(path: Path) -> str:
    return path.name.split("-")[0]


def ignored_in(path: Path) -> tuple[int, ...]:
    return tuple(map(int, path.name.split("-")[2:]))


def read_records(paths: Sequence[Path]) -> Array:
    return np.frombuffer(b"".join(path.read_bytes() for path in paths), "<u4").reshape(-1, HASHES)


def matching(new: Array, old: Array) -> Mask:
    """Returns for each new row and hash whether some old row has the same."""
    return np.column_stack([np.isin(new[:, k], old[:, k]) for k in range(HASHES)])


def chance_rates(old: Array) -> Floats:
    return np.array([highest_chance_rate(old[:, k]) for k in range(HASHES)])


def beyond_chance(matches: Mask, chance: float) -> bool:
    """Tells whether new rows match the old clearly more often than the old match each other."""
    rate = bounds.lower_bound(int(matches.sum()), len(matches), OVERLAP.match_delta)
    return bool(rate > chance)


def highest_chance_rate(old: Array) -> float:
    """Returns the share of new rows that may match a record's hashes by chance."""
    _, counts = np.unique(old, return_counts=True)
    chance = bounds.upper_bound(int(counts[counts > 1].sum()), len(old), OVERLAP.chance_delta)
    halfway_to_all = (1 + chance) / 2  # where chance is high, no rate could be a multiple of it
    return min(OVERLAP.excess * chance, halfway_to_all)


def hashes(schema: Schema, cohort: Cohort, ignored: Collection[int]) -> Array:
    """Hashes each row's features: exactly, by bins, and by wider bins that survive rounding.

    Optional columns are left out, since the same rows may come back with or without them.
    """
    columns = enumerate(shared_columns(schema))
    hashed = [column for j, column in columns if not column.optional and j not in ignored]
    if not hashed:
        return np.zeros((len(cohort), HASHES), "<u4")
    return cohort.unlabelled_rows(Schema(pb.Schema(columns=hashed))).by_blocks(block_hashes)


def block_hashes(rows: Rows) -> Array:
    schema = rows.schema
    widths = np.where(schema.text, 1, np.ceil(schema.bin_counts / WIDE_BINS)).astype(np.uint8)
    keys = np.zeros((HASHES, len(rows)), np.uint64)
    for x, bins, width in zip(rows.x.T, rows.bins, widths, strict=True):
        values = np.where(np.isnan(x), np.inf, x + 0)  # one NaN, and one zero
        stir(keys)
        keys[EXACT] += values.astype(np.float32).view(np.uint32)
        keys[BY_BINS] += bins
        keys[BY_WIDE_BINS] += bins // width
    return scramble(keys).T.astype("<u4", order="C")


def lineage(schema: Schema) -> str:
    """Returns a hash of what all the models of a job have in common."""
    agreed = pb.Schema(columns=shared_columns(schema), shares=schema.wire.shares)
    return hashlib.sha256(agreed.SerializeToString(deterministic=True)).hexdigest()[:32]


def shared_columns(schema: Schema) -> list[pb.Column]:
    """Returns the columns as the sites agreed on them, with none left empty."""
    columns = deepcopy(schema.columns)
    for column in columns:
        column.left_empty = False
    return columns
