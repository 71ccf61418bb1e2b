"""Converts the records in `trained/` that release 0.2.0 wrote, whose hashes had no key."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from copac.common.arrays import Array

UNKEYED_FOLDERS = "[0-9a-f]" * 32  # each named by its job's lineage


def convert(root: Path, store: Callable[[str, str, Sequence[int], Array], None]) -> None:
    """Hands `store` each record's lineage, site, ignored columns and hashes, and deletes it."""
    with suppress(OSError):  # another player is at it too, or the folder is read-only
        for folder in sorted(root.glob(UNKEYED_FOLDERS), key=lambda path: path.stat().st_mtime):
            for path in folder.glob("[0-9a-f]*"):
                site, _, *ignored = path.name.split("-")
                row_hashes = np.frombuffer(path.read_bytes(), "<u4")
                store(folder.name, site, [int(column) for column in ignored], row_hashes)
            shutil.rmtree(folder)
