"""The record of which rows trained which model, so that they never certify it.

A model file cannot hold this, since it would show who was in the tables. So it stays where the
training happened: in a player's state, or for the local commands in the user's data folder.
"""

import hashlib
import logging
import math
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from copac.common import pb
from copac.common.arrays import Array, Mask
from copac.common.data.dictionary import Declared, Dictionary
from copac.common.data.schema import Schema, completed, own_name
from copac.common.data.table import Numbers
from copac.common.errors import InputError
from copac.common.models.file import ModelFile, trainer
from copac.common.stats import bounds
from copac.common.storage.private import private_folder, write_private
from copac.player.tables.dataset import Dataset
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

    def add(self, site: str, schema: Schema, data: Dataset, agreed: Dictionary) -> None:
        """Records a table; and again in the `agreed` units, if the job rescaled a column."""
        data, scaled = replace(data, features=completed(data.features, schema.columns)), {}
        for column, entry in agreed.items():
            cells = data.features[own := own_name(column, data.features)]
            given = data.declared.get(own, Declared()).scale
            if entry.scale and not given and isinstance(cells, Numbers):
                scaled[own] = Numbers(cells.values * np.float32(entry.scale))
        versions = [data, *[replace(data, features=data.features | scaled)] * bool(scaled)]
        content = b"".join(hashes(schema, version).tobytes() for version in versions)
        name = f"{trainer(site)}-{hashlib.sha256(content).hexdigest()[:8]}"
        try:
            root = private_folder(private_folder(self._folders[0].parent) / "trained")
            write_private(private_folder(root / lineage(schema)) / name, content)
        except (OSError, InputError) as error:
            log.warning("`evaluate` will not know which rows trained this model: %s", error)
            return
        with suppress(OSError):  # another player is at it too
            for old in sorted(root.iterdir(), key=lambda path: -path.stat().st_mtime)[KEPT_JOBS:]:
                shutil.rmtree(old)

    def overlap(self, site: str, file: ModelFile, data: Dataset) -> Overlap:
        """Compares a table with those that trained a model.

        A player answers for its own past alone. The local commands may be given any site's file.
        """
        pattern = f"{lineage(file.schema)}/[0-9a-f]*"
        paths = {path.name: path for folder in self._folders for path in folder.glob(pattern)}
        needed = {*file.trainers} & {trainer(site)} if self._deployed else {*file.trainers}
        complete = file.trainers and needed <= {name.partition("-")[0] for name in paths}
        content = b"".join(path.read_bytes() for path in paths.values())
        then, now = np.frombuffer(content, "<u4").reshape(-1, VIEWS).T, hashes(file.schema, data).T
        found = [np.isin(new, old) for old, new in zip(then, now, strict=True)]
        if any(beyond_chance(old, alike) for old, alike in zip(then, found, strict=True)):
            return Overlap(found[0], True)
        return Overlap(found[0], False if complete else None)


def beyond_chance(old: Array, alike: Mask) -> bool:
    """Whether new rows match the old clearly more often than the old match each other."""
    counts = np.unique(old, return_counts=True)[1]
    chance = bounds.upper_bound(int(counts[counts > 1].sum()), len(old), 0.05)
    rate = bounds.lower_bound(int(alike.sum()), len(alike), 1e-3)
    return rate > min(2 * chance, (1 + chance) / 2)


def hashes(schema: Schema, data: Dataset) -> Array:
    """Hashes each row's features: exactly, by bins, and by wider bins that survive rounding.

    Optional columns are left out, since the same rows may come back with or without them.
    """
    keys = np.zeros((VIEWS, len(data)), np.uint64)
    for column in (column for column in schema.columns if not column.optional):
        alone = Schema(pb.Schema(columns=[column]))
        (values,) = alone.encode(data.features).T
        (bins,), width = alone.bins(values[:, None]), math.ceil(alone.bin_counts[0] / COARSE_BINS)
        exact = np.where(np.isnan(values), np.inf, values + 0).astype(np.float32).view(np.uint32)
        keys *= MULTIPLIER
        keys ^= keys >> np.uint64(29)
        keys += np.array([exact, bins, bins if alone.text[0] else bins // width])
    return scramble(keys).T.astype("<u4", order="C")


def lineage(schema: Schema) -> str:
    """What all the models of a job have in common."""
    agreed = pb.Schema(columns=schema.columns, shares=schema.wire.shares)
    return hashlib.sha256(agreed.SerializeToString(deterministic=True)).hexdigest()[:32]
