"""Opens a state folder's SQLite file: private, versioned, and held by one process."""

import sqlite3
from pathlib import Path

from copac.common.errors import CopacError, InputError
from copac.common.storage.private import private_folder


def open_database(path: Path | None, tables: str, version: int, sync: str) -> sqlite3.Connection:
    """With no path, the database lives in memory."""
    try:
        if path:
            private_folder(path.parent)
            if not path.exists():  # closing any handle on the file would drop a lock on it
                path.touch(mode=0o600)
        database = sqlite3.connect(path or ":memory:", timeout=1, check_same_thread=False)
        # The exclusive lock keeps a second process out, and spares the write-ahead log its
        # shared-memory file, which a full disk would have no room for.
        database.executescript(
            f"""PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;
            PRAGMA synchronous = {sync}; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;
            BEGIN EXCLUSIVE; COMMIT;"""
        )
        (found,) = database.execute("PRAGMA user_version").fetchone()
        if found == 0:
            database.executescript(f"BEGIN; {tables} PRAGMA user_version = {version}; COMMIT;")
        elif found != version:
            database.close()
            raise InputError(
                f"{path} has format version {found}, and this copac reads version {version}: "
                "upgrade it"
            )
    except (OSError, sqlite3.Error) as error:
        code = getattr(error, "sqlite_errorcode", None)
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise InputError(f"{path} is damaged: {error}") from error
        if path and code == sqlite3.SQLITE_BUSY:
            raise InputError(f"another copac process is using {path.parent}") from error
        raise CopacError(f"cannot open {path}: {error}") from error
    return database
