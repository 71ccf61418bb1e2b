"""Folders and files that only their owner can read."""

import os
import tempfile
from pathlib import Path

from copac.common.errors import InputError


def private_folder(path: Path) -> Path:
    """Makes the folder. One that holds something already, or is another user's, keeps its mode."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.stat().st_uid == os.geteuid() and not any(path.iterdir()):
            path.chmod(0o700)
    except OSError as error:
        raise InputError(f"cannot use the folder {path}: {error.strerror}") from None
    return path


def write_private(path: Path, content: bytes) -> None:
    """Replaces the file in one move, so that a reader or a crash never meets half of it."""
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(handle)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
