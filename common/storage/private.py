"""Creates folders and files that only their owner can read."""

import os
import tempfile
from pathlib import Path

from copac.common.errors import InputError
from copac.common.system import UNIX


def private_folder(path: Path) -> Path:
    """Creates a folder with mode 0700. A non-empty one, or another user's, keeps its mode."""
    try:
        if not path.is_dir():
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            sync_folder(path.parent)
        if UNIX and path.stat().st_uid == os.geteuid() and not any(path.iterdir()):
            path.chmod(0o700)
    except OSError as error:
        raise InputError(f"cannot use the folder {path}: {error.strerror}") from None
    return path


def write_private(path: Path, content: bytes) -> None:
    """Writes an owner-only file atomically, so no reader or crash leaves or sees half of it."""
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(handle)
        move(Path(temporary), path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def move(path: Path, target: Path) -> None:
    """Renames a file, in a way that a power cut cannot undo."""
    path.replace(target)
    for folder in {path.parent, target.parent}:
        sync_folder(folder)


def sync_folder(folder: Path) -> None:
    """Makes the names in a folder last, which syncing the files themselves does not."""
    if UNIX:
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
