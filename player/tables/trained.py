"""The record of which rows trained which model, so that they never certify it.

A model file cannot hold this, since it would show who was in the tables. So it stays where the
training happened: in a player's state, or for the local commands in the user's data folder.
"""

import hashlib
import logging
import math
import shutil
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Mask
from copac.common.data.schema import Schema
from copac.common.errors import InputError
from copac.common.models.file import ModelFile, trainer
from copac.common.stats import bounds
from copac.common.storage.private import private_folder, write_private
from copac.player.tables.cohort import Cohort
from copac.player.tables.split import scramble

log = logging.getLogger(__name__)

KEPT_JOBS = 200  # the latest
VIEWS, COARSE_BINS = 3, 16
MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Overlap:
    equal: Mask  # the rows that equal one of the training job's, by copy or by coincidence
    trained: bool | None  # whether more are alike than chance explains; unset if nobody can tell


class TrainedRows:
    def __init__(self, state: Path | None) -> None:
        import platformdirs

        self._deployed = state is not None
        folders = (state, platformdirs.user_data_path("copac"))
        self._folders = [folder / "trained" for folder in folders if folder]

    def add(self, site: str, schema: Schema, cohort: Cohort, left_empty: Collection[str]) -> None:
        """Records a cohort's rows.

        A column that was left empty is left out, as it may come back in the right unit.
        """
        ignored = [j for j, column in enumerate(schema.columns) if column.name in left_empty]
        content = hashes(schema, cohort, ignored).tobytes()
        digest = hashlib.sha256(content).hexdigest()[:8]
        name = "-".join([trainer(site), digest, *map(str, ignored)])
        try:
            root = private_folder(private_folder(self._folders[0].parent) / "trained")
            write_private(private_folder(root / lineage(schema)) / name, content)
        except (OSError, InputError) as error:
            log.warning("`evaluate` will not know which rows trained this model: %s", error)
            return
        with suppress(OSError):  # another player is at it too
            for old in sorted(root.iterdir(), key=lambda path: -path.stat().st_mtime)[KEPT_JOBS:]:
                shutil.rmtree(old)

    def overlap(self, site: str, file: ModelFile, cohort: Cohort) -> Overlap:
        """Compares a table with those that trained a model.

        A player answers for its own past alone. The local commands may be given any site's file.
        """
        pattern = f"{lineage(file.schema)}/[0-9a-f]*"
        paths = {path.name: path for folder in self._folders for path in folder.glob(pattern)}
        needed = {*file.trainers} & {trainer(site)} if self._deployed else {*file.trainers}
        complete = file.trainers and needed <= {name.partition("-")[0] for name in paths}
        records: dict[tuple[int, ...], bytes] = defaultdict(bytes)  # by the columns left out
        for name, path in paths.items():
            records[tuple(map(int, name.split("-")[2:]))] += path.read_bytes()
        equal, trained = np.zeros(len(cohort), bool), False
        for ignored, content in records.items():
            then = np.frombuffer(content, "<u4").reshape(-1, VIEWS).T
            now = hashes(file.schema, cohort, ignored).T
            found = [np.isin(new, old) for old, new in zip(then, now, strict=True)]
            equal |= found[0]
            trained |= any(map(beyond_chance, then, found))
        return Overlap(equal, trained if trained or complete else None)


def beyond_chance(old: Array, alike: Mask) -> bool:
    """Whether new rows match the old clearly more often than the old match each other."""
    counts = np.unique(old, return_counts=True)[1]
    chance = bounds.upper_bound(int(counts[counts > 1].sum()), len(old), 0.05)
    rate = bounds.lower_bound(int(alike.sum()), len(alike), 1e-3)
    return rate > min(2 * chance, (1 + chance) / 2)


def hashes(schema: Schema, cohort: Cohort, ignored: Collection[int]) -> Array:
    """Hashes each row's features: exactly, by bins, and by wider bins that survive rounding.

    Optional columns are left out, since the same rows may come back with or without them.
    """
    keys = np.zeros((VIEWS, len(cohort)), np.uint64)
    for j, column in enumerate(shared_columns(schema)):
        if column.optional or j in ignored:
            continue
        alone = Schema(pb.Schema(columns=[column]))
        (values,) = cohort.matrix([column]).T
        (bins,), width = alone.bins(values[:, None]), math.ceil(alone.bin_counts[0] / COARSE_BINS)
        exact = np.where(np.isnan(values), np.inf, values + 0).astype(np.float32).view(np.uint32)
        keys *= MULTIPLIER
        keys ^= keys >> np.uint64(29)
        keys += np.array([exact, bins, bins if alone.text[0] else bins // width])
    return scramble(keys).T.astype("<u4", order="C")


def lineage(schema: Schema) -> str:
    """What all the models of a job have in common."""
    agreed = pb.Schema(columns=shared_columns(schema), shares=schema.wire.shares)
    return hashlib.sha256(agreed.SerializeToString(deterministic=True)).hexdigest()[:32]


def shared_columns(schema: Schema) -> list[pb.Column]:
    """Returns the columns as the sites agreed on them, with none left empty."""
    columns = deepcopy(schema.columns)
    for column in columns:
        column.left_empty = False
    return columns
