"""What a player keeps across jobs and restarts: its ledgers of rows and privacy, and its models."""

import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from copac.common.errors import CopacError, InputError
from copac.common.models.file import ModelFile
from copac.common.storage.database import DamagedError, is_damage, open_database
from copac.common.storage.private import private_folder, write_private
from copac.player.privacy.audit import Totals
from copac.player.runtime.ledger import JobLedger

FILE, FORMAT = "player.sqlite", 2
LOST = f"{FILE} was damaged, replaced or deleted while it was in use"
FIRST_TABLES = """
CREATE TABLE jobs (number INTEGER PRIMARY KEY, id TEXT, fingerprint BLOB, UNIQUE (id, fingerprint));
CREATE TABLE released (
    fingerprint BLOB, place INTEGER, job INTEGER, PRIMARY KEY (fingerprint, place)
) WITHOUT ROWID;
"""
SECOND_TABLES = """
CREATE TABLE totals (serial INTEGER, starts INTEGER, rows INTEGER, spent REAL);
INSERT INTO totals SELECT 0, 0, count(*), 0 FROM released;
CREATE TABLE accounts (
    job TEXT PRIMARY KEY, salt BLOB, training REAL DEFAULT 0, steering REAL DEFAULT 0, ended REAL
);
CREATE TABLE answers (
    job TEXT, number INTEGER, seal BLOB, digest BLOB, PRIMARY KEY (job, number)
) WITHOUT ROWID;
CREATE INDEX answers_by_digest ON answers (digest);
CREATE TABLE proposals (
    job TEXT PRIMARY KEY, terms BLOB, needs TEXT, received REAL, shown TEXT, granted TEXT,
    share_rows TEXT, rejection TEXT, decided REAL, ended REAL
);
CREATE TABLE pruned (fingerprint BLOB PRIMARY KEY, jobs INTEGER) WITHOUT ROWID;
CREATE TABLE facts (name TEXT PRIMARY KEY, value);
"""


class StateError(CopacError):
    """The ledgers cannot be kept, so the player stops."""


class UntrustedStateError(StateError, InputError):
    """The state may have forgotten what has left the site."""

    def __init__(self, folder: Path | None, fault: str) -> None:
        super().__init__(
            f"{fault}. Nothing leaves this site until someone puts that right, or answers for it "
            f"with `copac recover --state {folder}`"
        )


@contextmanager
def explained(folder: Path | None) -> Iterator[None]:
    """Turns SQLite's errors into a `StateError` that tells damage from a failing disk."""
    try:
        yield
    except sqlite3.Error as error:
        gone = sqlite3.SQLITE_READONLY_DBMOVED, sqlite3.SQLITE_ERROR  # emptied, it has no tables
        if is_damage(error) or getattr(error, "sqlite_errorcode", None) in gone:
            raise UntrustedStateError(folder, LOST) from error
        raise StateError(f"cannot use the ledgers in {folder}: {error}") from error


def add_second_tables(database: sqlite3.Connection) -> None:
    for statement in SECOND_TABLES.split(";"):
        database.execute(statement)


class State:
    """With no folder, it lasts as long as the process. Only its `owner` changes the ledgers."""

    def __init__(self, folder: Path | None = None, owner: bool = True) -> None:
        self.folder, self.path = folder, folder and folder / FILE
        tables, migrations = FIRST_TABLES + SECOND_TABLES, {1: add_second_tables}
        try:
            self.db = open_database(self.path, tables, FORMAT, migrations, owner, durable=True)
        except DamagedError as error:
            raise UntrustedStateError(folder, error.fault) from error
        self.totals = self._read_totals()
        self.latest_model: str | None = None

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction, which fails if the file is not as the last one left it."""
        advance = "UPDATE totals SET serial = serial + 1 WHERE serial = ?"
        with explained(self.folder), self.db:
            if not self.db.execute(advance, (self.totals.serial,)).rowcount:
                raise UntrustedStateError(self.folder, LOST)
            yield self.db
            totals = self._read_totals()
        self.totals = totals

    def count_start(self) -> None:
        """Counts a job that is about to start, and checks that the file is still whole."""
        self.db.execute("PRAGMA shrink_memory")  # so that it reads the file, and not its cache
        with self.writing() as db:
            db.execute("UPDATE totals SET starts = starts + 1")
            if db.execute("PRAGMA main.quick_check(1)").fetchone() != ("ok",):
                raise UntrustedStateError(self.folder, f"{self.path} fails SQLite's check")

    def refresh(self) -> None:
        """Takes up what the owner has written since this was opened."""
        self.totals = self._read_totals()

    def fact(self, name: str) -> Any:
        row = self.db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def note(self, **facts: bytes | float | None) -> None:
        with self.writing() as db:
            db.executemany("REPLACE INTO facts VALUES (?, ?)", facts.items())

    def begin(self, job: str) -> bytes:
        """Opens a job's account, and returns the salt of its masks.

        The salt lasts just as long as the record of the job's answers. So a job that comes back
        after that is pruned or lost gets new masks, and none can cover two answers.
        """
        fresh = secrets.token_bytes(16) if self.folder else b""  # memory is never pruned
        with self.writing() as db:
            query = """INSERT INTO accounts (job, salt) VALUES (?, ?)
                ON CONFLICT DO UPDATE SET ended = NULL RETURNING salt"""
            ((salt,),) = db.execute(query, (job, fresh)).fetchall()
        return bytes(salt)

    def end(self, *jobs: str) -> None:
        """Marks jobs as over, so that they no longer wait for approval and can be pruned."""
        with self.writing() as db:
            for table in ("accounts", "proposals"):
                query = f"UPDATE {table} SET ended = ? WHERE job = ? AND ended IS NULL"
                db.executemany(query, ((time.time(), job) for job in jobs))

    def endings(self) -> dict[str, float | None]:
        """Returns when each job ended, or None if it has not."""
        query = """SELECT job, CASE WHEN count(ended) = count(*) THEN max(ended) END FROM (
            SELECT job, ended FROM accounts UNION ALL SELECT job, ended FROM proposals
        ) GROUP BY job"""
        return dict(self.db.execute(query).fetchall())

    def unfinished(self) -> set[str]:
        return {job for job, ended in self.endings().items() if ended is None}

    def ledger(self, job: str, fingerprint: bytes) -> JobLedger:
        key, query = (job, fingerprint), "SELECT number FROM jobs WHERE id = ? AND fingerprint = ?"
        with self.writing() as db:
            db.execute("INSERT OR IGNORE INTO jobs (id, fingerprint) VALUES (?, ?)", key)
            (number,) = db.execute(query, key).fetchone()
        return JobLedger(self, number, fingerprint, job)

    def keep(self, job: str, model: str) -> None:
        self.latest_model = model
        if self.folder:
            write_private(private_folder(self.folder / "models") / f"{job}.json", model.encode())

    def keep_shared(self, job: str, model: ModelFile) -> None:
        """Stores the consortium's model: as this job's, and as the latest."""
        if self.folder:
            content = model.dumps().encode()
            write_private(private_folder(self.folder / "shared") / f"{job}.json", content)
            write_private(self.folder / "shared.json", content)

    def close(self) -> None:
        self.db.close()

    def _read_totals(self) -> Totals:
        return Totals(*self.db.execute("SELECT * FROM totals").fetchone())
