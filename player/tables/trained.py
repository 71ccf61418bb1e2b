"""The record of which rows trained which model, so that they never certify it.

A model file cannot hold this, since it would show who was in the tables. So it stays where the
training happened: in a player's state, or for the local commands in the user's data folder.
"""

import hashlib
import logging
import math
import shutil
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Floats, Mask
from copac.common.data.schema import Schema
from copac.common.errors import InputError
from copac.common.models.file import ModelFile, trainer
from copac.common.stats import bounds
from copac.common.storage.private import private_folder, write_private
from copac.player.privacy.keystream import derive, keyed_hashes
from copac.player.privacy.secret import load_secret
from copac.player.tables.closeness import stir
from copac.player.tables.cohort import ALL, Cohort
from copac.player.tables.split import scramble
from copac.player.tables.subjects import in_sets_with
from copac.player.tables.trained_migration import convert

log = logging.getLogger(__name__)

KEPT_JOBS = 200  # the latest
# A record has these three hashes of each row. They are part of its format.
EXACT, BY_BINS, BY_WIDE_BINS = 0, 1, 2
HASHES = 3
WIDE_BINS = 16
RATES = "rates-"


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
    has_record: bool  # whether a table with no overlap could be told from one with some
    # For each row and hash: 1 if it matches, less the highest rate that chance explains.
    excess: Floats


class Records:
    """The files `trained/JOB/TRAINER-DIGEST` of one folder.

    A name goes on with the places of any columns that the hashes leave out, as in `-3-7`. The
    hashes are keyed, so without the secret a record cannot be tested for a known row. Where a job
    chose the rows, `rates-NAME` has how often the whole table's hashes match by chance.
    """

    def __init__(self, folder: Path, secret: bytes) -> None:
        self._root = folder / "trained"
        self._key = derive(secret, "trained")
        convert(self._root, self.store)

    def keyed(self, row_hashes: Array) -> Array:
        return keyed_hashes(self._key, row_hashes)

    def store(
        self,
        job_lineage: str,
        site: str,
        ignored: Sequence[int],
        row_hashes: Array,
        chances: Floats | None = None,
    ) -> None:
        """Writes a record, and forgets those of the oldest jobs."""
        content = self.keyed(row_hashes).tobytes()
        name = "-".join([site, derive(self._key, content).hex()[:8], *map(str, ignored)])
        private_folder(private_folder(self._root.parent) / self._root.name)
        folder = private_folder(self._folder(job_lineage))
        if chances is not None:
            write_private(folder / f"{RATES}{name}", chances.astype("<f8").tobytes())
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
        chances = None
        if cohort.is_aimed:
            # An evaluation subtracts these from each row, so they must not tell the cohort's size.
            of_table = hashes(schema, cohort.whole, ignored)
            row_hashes, chances = of_table[cohort.places], chance_rates(of_table)
        else:
            row_hashes = hashes(schema, cohort, ignored)
        records = self._records()
        if not records:
            return
        try:
            records[0].store(lineage(schema), trainer(site), ignored, row_hashes, chances)
        except (OSError, InputError) as error:
            log.warning("`evaluate` will not know which rows trained this model: %s", error)

    def overlap(self, site: str, file: ModelFile, cohort: Cohort) -> Overlap:
        """Compares a table with those that trained a model.

        A player answers for its own past alone. The local commands may be given any site's file.
        """
        # A subject may have trained the model with a row that this job's filters leave out.
        searched = cohort.whole if cohort.filters and cohort.subjects is not None else cohort
        own = ALL if searched is cohort else cohort.places
        equal = np.zeros(len(searched), bool)
        alike = np.zeros(len(searched), bool)
        trained = False
        excesses = []
        recorded_trainers = set()
        for records in self._records():
            paths: dict[tuple[int, ...], list[Path]] = defaultdict(list)  # by the columns left out
            for path in records.paths(lineage(file.schema)):
                its_trainer, _, *left_out = path.name.split("-")
                if file.trainers and its_trainer not in file.trainers:
                    continue  # that site adapted the model later, into a file of its own
                recorded_trainers.add(its_trainer)
                paths[tuple(map(int, left_out))].append(path)
            for ignored, some in paths.items():
                old, chances = read_records(some)
                new = records.keyed(hashes(file.schema, searched, ignored))
                matches = np.column_stack([np.isin(new[:, k], old[:, k]) for k in range(HASHES)])
                equal |= matches[:, EXACT]
                alike |= matches[:, chances < OVERLAP.rare_chance].any(axis=1)
                matches = matches[own]
                trained |= any(map(beyond_chance, matches.T, chances))
                excesses.append(matches - chances)

        needed = set(file.trainers)
        if self._state:
            needed &= {trainer(site)}
        has_all_records = bool(file.trainers) and needed <= recorded_trainers
        known = trained if trained or has_all_records else None
        excess = np.max(excesses, axis=0) if excesses else np.zeros((len(cohort), HASHES))
        equal, alike = (
            in_sets_with(rows, searched.subjects)[own] for rows in (equal, equal | alike)
        )
        return Overlap(equal, alike, known, has_all_records, excess)


def read_records(paths: Sequence[Path]) -> tuple[Array, Floats]:
    """Returns some records' hashes, and the rate at which a new row may match each by chance."""
    old = np.frombuffer(b"".join(path.read_bytes() for path in paths), "<u4").reshape(-1, HASHES)
    of_tables = [path.with_name(RATES + path.name) for path in paths]
    if not all(path.exists() for path in of_tables):
        return old, chance_rates(old)
    rates = np.array([np.frombuffer(path.read_bytes(), "<f8") for path in of_tables])
    return old, np.minimum(rates.sum(axis=0), (1 + rates.max(axis=0)) / 2)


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
    keys = np.zeros((HASHES, len(cohort)), np.uint64)
    for j, column in enumerate(shared_columns(schema)):
        if column.optional or j in ignored:
            continue
        alone = Schema(pb.Schema(columns=[column]))
        x = cohort.matrix([column])
        values = np.where(np.isnan(x[:, 0]), np.inf, x[:, 0] + 0)  # one NaN, and one zero
        bins = alone.bins(x)[0]
        width = 1 if alone.text[0] else math.ceil(alone.bin_counts[0] / WIDE_BINS)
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
