"""The record of which rows trained which model, so that they never certify it.

A model file cannot hold this, since it would show who was in the tables. So it stays where the
training happened: in a player's state, or for the local commands in the user's data folder.
"""

import hashlib
import logging
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Ints, Mask
from copac.common.data.blocks import places_up_to, spans
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.errors import InputError
from copac.common.models.file import ModelFile, trainer
from copac.common.stats import bounds
from copac.common.stats.noised_overlap import HASHES
from copac.common.storage.private import private_folder, write_private
from copac.player.privacy.keystream import derive, keyed_hashes
from copac.player.privacy.secret import load_secret
from copac.player.tables.closeness import stir
from copac.player.tables.cohort import ALL, Cohort
from copac.player.tables.split import scramble
from copac.player.tables.subjects import in_sets_with
from copac.player.tables.trained_migration import convert
from copac.player.tables.trained_pairs import HashedRows

log = logging.getLogger(__name__)

KEPT_JOBS = 200  # the latest
# A record has these three hashes of each row. They are part of its format.
EXACT, BY_BINS, BY_WIDE_BINS = 0, 1, 2
WIDE_BINS = 16
ORIGIN = "origin-"
DIGEST_BYTES = 32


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
class Comparison:
    """A table beside those that trained a model, of which only counts of pairs may leave."""

    recorded: HashedRows
    rows: HashedRows  # of the table, numbered as `subject_numbers` does
    complete: bool  # whether a table with no overlap could be told from one with some
    same_table: bool = False  # each hash is then the subject's number, so none matches by chance


class Origin(NamedTuple):
    """The table that a record's rows came from, and each one's subject there."""

    digest: bytes
    subjects: Ints

    def dumps(self) -> bytes:
        return self.digest + self.subjects.astype("<u4").tobytes()

    @classmethod
    def of(cls, record: Path) -> "Origin | None":
        """Reads the file beside a record. Release 0.2.0 kept none."""
        path = record.with_name(ORIGIN + record.name)
        if not path.exists():
            return None
        content = path.read_bytes()
        subjects = np.frombuffer(content, "<u4", offset=DIGEST_BYTES)
        return cls(content[:DIGEST_BYTES], subjects.astype(np.int32))


class Records:
    """The files `trained/JOB/TRAINER-DIGEST` of one folder.

    A name goes on with the places of any columns that the hashes leave out, as in `-3-7`. The
    hashes are keyed, so without the secret a record cannot be tested for a known row. The file
    `origin-NAME` has its `Origin`.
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

    def store(
        self,
        job_lineage: str,
        site: str,
        ignored: Sequence[int],
        row_hashes: Array,
        origin: Origin | None = None,
    ) -> None:
        """Writes a record, and forgets those of the oldest jobs."""
        content = self.keyed(row_hashes).tobytes()
        of_origin = origin.dumps() if origin else b""
        digest = derive(self._key, content + of_origin).hex()[:8]
        name = "-".join([site, digest, *map(str, ignored)])
        private_folder(private_folder(self._root.parent) / self._root.name)
        folder = private_folder(self._folder(job_lineage))
        if origin:
            write_private(folder / f"{ORIGIN}{name}", of_origin)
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
        row_hashes = hashes(schema, cohort, ignored)
        origin = Origin(records.digest(cohort), subject_numbers(cohort))
        try:
            records.store(lineage(schema), trainer(site), ignored, row_hashes, origin)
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
            for ignored, some in by_ignored(paths).items():
                old = read_records(some)
                chances = chance_rates(old)
                matches = matching(records.keyed(hashes(file.schema, searched, ignored)), old)
                equal |= matches[:, EXACT]
                alike |= matches[:, chances < OVERLAP.rare_chance].any(axis=1)
                trained |= any(map(beyond_chance, matches[own].T, chances))
            # With few columns all rows match by chance, but the very same table is still known.
            for origin in map(Origin.of, paths):
                if origin and origin.digest == records.digest(cohort):
                    was_used = np.isin(subject_numbers(cohort), origin.subjects)
                    trained |= bool(2 * was_used.sum() > len(was_used))

        has_all_records = self._has_all(site, file, found)
        known = trained if trained or has_all_records else None
        equal, alike = (
            in_sets_with(rows, searched.subjects)[own] for rows in (equal, equal | alike)
        )
        return Overlap(equal, alike, known)

    def compare(self, site: str, file: ModelFile, cohort: Cohort, is_recoded: bool) -> Comparison:
        """Sets a table beside those that trained a model, for counts that leave under noise.

        If the job derives the model's columns anew, a trained row may have other hashes.
        """
        searched, _ = rows_to_search(cohort)
        subjects = subject_numbers(searched)
        found = list(self._paths(file))
        origins = {path: Origin.of(path) for _, paths in found for path in paths}
        complete = self._has_all(site, file, found)

        digests = {records.digest(cohort) for records, _ in found}
        if same := [o.subjects for o in origins.values() if o and o.digest in digests]:
            trained = np.concatenate(same)
            return Comparison(by_number(trained), by_number(subjects), complete, same_table=True)

        usable = one_table_a_trainer(origins, is_grouped=cohort.subjects is not None)
        tables = sorted({origin.digest for origin in usable.values()})
        recorded: list[HashedRows] = []
        rows: list[HashedRows] = []
        for records, paths in found:
            for ignored, some in by_ignored([path for path in paths if path in usable]).items():
                form = len(rows)  # hashes compare only under one key, and of the same columns
                new = records.keyed(hashes(file.schema, searched, ignored))
                rows.append(HashedRows(subjects, tagged(new, form)))
                for path in some:
                    digest, numbers = usable[path]
                    numbers = tagged(numbers, tables.index(digest))
                    recorded.append(HashedRows(numbers, tagged(read_records([path]), form)))
        if len(usable) < len(origins) or (origins and is_recoded):
            complete = False
        return Comparison(joined(recorded), joined(rows), complete)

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


def subject_numbers(cohort: Cohort) -> Ints:
    """Returns the number that each row's subject has in the whole table."""
    if cohort.subjects is None:
        return places_up_to(len(cohort.table))[cohort.places]
    return cohort.subjects


def one_table_a_trainer(
    origins: Mapping[Path, Origin | None], is_grouped: bool
) -> dict[Path, Origin]:
    """Returns the records in which no subject can appear as two: those of a site's latest table.

    A record of 0.2.0 does not tell its subjects, so it serves only where each row is one.
    """
    known = {}
    for path, origin in origins.items():
        if origin:
            known[path] = origin
        elif not is_grouped:
            known[path] = Origin(path.name.encode(), np.arange(len(read_records([path]))))
    by_age = sorted(known, key=lambda path: path.stat().st_mtime)
    latest = {trainer_in(path): known[path].digest for path in by_age}
    return {path: o for path, o in known.items() if o.digest == latest[trainer_in(path)]}


def by_number(subjects: Ints) -> HashedRows:
    """Returns a row for each subject, with its number for every hash."""
    distinct = np.flatnonzero(np.bincount(subjects)).astype(np.uint32)
    return HashedRows(distinct, np.broadcast_to(distinct[:, None], (len(distinct), HASHES)))


def tagged(values: Array, tag: int) -> Array:
    """Sets a tag above numbers of 32 bits, so that none equals one with another tag."""
    return values.astype(np.uint64) + np.uint64(tag << 32) if tag else values.astype(np.uint32)


def joined(parts: Sequence[HashedRows]) -> HashedRows:
    if not parts:
        return by_number(np.zeros(0, np.intp))
    if len(parts) == 1:
        return parts[0]
    subjects = np.concatenate([part.subjects for part in parts])
    return HashedRows(subjects, np.concatenate([part.hashes for part in parts]))


def by_ignored(paths: Sequence[Path]) -> dict[tuple[int, ...], list[Path]]:
    """Groups records by the columns that their hashes leave out.

    The groups are in the order of those columns, since the records' names depend on their rows.
    """
    groups = defaultdict(list)
    for path in paths:
        groups[ignored_in(path)].append(path)
    return dict(sorted(groups.items()))


def trainer_in(path: Path) -> str:
    return path.name.split("-")[0]


def ignored_in(path: Path) -> tuple[int, ...]:
    return tuple(map(int, path.name.split("-")[2:]))


def read_records(paths: Sequence[Path]) -> Array:
    return np.frombuffer(b"".join(path.read_bytes() for path in paths), "<u4").reshape(-1, HASHES)


def matching(new: Array, old: Array) -> Mask:
    """Returns for each new row and hash whether some old row has the same."""
    matches = np.zeros(new.shape, bool)
    for k in range(HASHES if len(old) else 0):  # `np.isin` would take ten times the memory
        known = np.sort(old[:, k])
        order = new[:, k].argsort()  # in which a search stays within the processor's cache
        for span in spans(len(new)):
            rows = order[span]
            sought = new[rows, k]
            matches[rows, k] = known.take(known.searchsorted(sought), mode="clip") == sought
        del known, order
    return matches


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
