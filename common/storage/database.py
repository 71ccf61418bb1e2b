"""Opens a state folder's SQLite file: private, versioned, checked, and owned by one process."""

import sqlite3
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeAlias

from copac.common.errors import CopacError, InputError
from copac.common.storage.private import private_folder, sync_folder

Migrations: TypeAlias = Mapping[int, Callable[[sqlite3.Connection], None]]
"""For each earlier version, what turns it into the next. It runs inside a transaction."""


class DamagedError(InputError):
    """A state folder's database cannot be trusted, and must be restored."""

    def __init__(self, path: Path | None, fault: object) -> None:
        self.fault = f"{path} is damaged, emptied or deleted ({fault})"
        super().__init__(f"{self.fault}: restore a backup of its folder")


class InUseError(InputError):
    """Another process owns a state folder's database."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"another copac process is using {folder}")


def open_database(
    path: Path | None,
    tables: str,
    version: int,
    migrations: Migrations | None = None,
    owner: bool = True,
    durable: bool = False,
) -> sqlite3.Connection:
    """Opens, creates or migrates a database. With no path, it lives in memory.

    One process at a time is the `owner`. Others may open it meanwhile, but create nothing.
    A `durable` one has each commit on the disk and in its one file, with no write-ahead log.
    """
    migrations = migrations or {}
    try:
        new = path is None or _prepare(path, owner)
        database = sqlite3.connect(path or ":memory:", timeout=1, check_same_thread=False)
        with ExitStack() as on_error:
            on_error.enter_context(closing(database))
            if new:
                database.executescript(
                    f"""PRAGMA auto_vacuum = FULL;
                    BEGIN; {tables} PRAGMA user_version = {version}; COMMIT;"""
                )
            found = _checked_version(database, path, {version, *migrations})
            journal = "TRUNCATE" if durable else "WAL"
            sync = "FULL" if durable else "NORMAL"
            database.executescript(
                f"""PRAGMA journal_mode = {journal}; PRAGMA synchronous = {sync};
                PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;"""
            )
            if path and (owner or found != version):
                _lock(database, path.with_suffix(".lock"))
            if durable:  # its readers and writers take turns
                database.execute("PRAGMA busy_timeout = 60000")
            if found != version:
                _migrate(database, migrations, found, version)
            on_error.pop_all()
    except (OSError, sqlite3.Error) as error:
        if is_damage(error):
            raise DamagedError(path, error) from error
        if path and getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise InUseError(path.parent) from error
        raise CopacError(f"cannot open {path}: {error}") from error
    return database


def is_damage(error: Exception) -> bool:
    """Whether SQLite found the file's contents wrong, as against a full or failing disk."""
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return primary_code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT)


def _prepare(path: Path, owner: bool) -> bool:
    """Creates the file if the folder has never held one, and returns whether it did."""
    if path.exists():
        if not path.stat().st_size:  # SQLite would start afresh, and delete the write-ahead log
            raise DamagedError(path, "it is empty")
        return False
    if path.with_suffix(".lock").exists() or Path(f"{path}-wal").exists():
        raise DamagedError(path, "it is missing")
    if not owner:
        raise InputError(f"there is no {path}")
    private_folder(path.parent)
    path.touch(mode=0o600)
    sync_folder(path.parent)
    return True


def _checked_version(database: sqlite3.Connection, path: Path | None, known: set[int]) -> int:
    """Returns a database's format version, if that is known and the file is sound."""
    (found,) = database.execute("PRAGMA user_version").fetchone()
    if found == 0:
        raise DamagedError(path, "it holds no tables")
    if found not in known:
        raise InputError(
            f"{path} has format version {found}, and this copac reads version {max(known)}: "
            "upgrade it"
        )
    if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
        raise DamagedError(path, "it fails SQLite's check")
    return int(found)


def _migrate(
    database: sqlite3.Connection, migrations: Migrations, found: int, version: int
) -> None:
    """Runs all the migrations in one transaction, so a failure leaves the file as it was found."""
    with database:
        database.execute("BEGIN")
        for earlier in range(found, version):
            migrations[earlier](database)
        database.execute(f"PRAGMA user_version = {version}")


def _lock(database: sqlite3.Connection, lock: Path) -> None:
    """Holds a lock file until the database closes. The file stays, as a sign that one was here.

    It is an attached database, as SQLite's locks work on every system, and within one process.
    """
    if not lock.exists():  # closing any handle on the file would drop a lock on it
        lock.touch(mode=0o600)
    database.execute("ATTACH ? AS lock", (str(lock),))
    database.executescript(
        """PRAGMA lock.journal_mode = OFF; PRAGMA lock.locking_mode = EXCLUSIVE;
        PRAGMA lock.user_version = 1;"""
    )
