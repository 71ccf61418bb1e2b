"""What a player keeps across jobs and restarts: its ledgers of rows and privacy, and its models."""

from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection

from copac.common.errors import InputError, require
from copac.common.storage.database import open_database
from copac.common.storage.private import private_folder, write_private
from copac.player.privacy.accountant import over_limit

FORMAT = 2
ROW_TABLES = """
CREATE TABLE jobs (number INTEGER PRIMARY KEY, id TEXT, fingerprint BLOB, UNIQUE (id, fingerprint));
CREATE TABLE released (
    fingerprint BLOB, place INTEGER, job INTEGER, PRIMARY KEY (fingerprint, place)
) WITHOUT ROWID;
"""
PRIVACY_TABLES = """
CREATE TABLE spent (job TEXT PRIMARY KEY, training REAL, steering REAL);
CREATE TABLE answers (
    job TEXT, number INTEGER, seal BLOB, digest BLOB, PRIMARY KEY (job, number)
) WITHOUT ROWID;
CREATE INDEX answers_by_digest ON answers (digest);
CREATE TABLE last_exact (subjects BLOB);
"""


def add_privacy_tables(database: Connection) -> None:
    for statement in PRIVACY_TABLES.split(";"):
        database.execute(statement)


class State:
    """With no folder, it lasts as long as the process."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        path, tables = folder and folder / "player.sqlite", ROW_TABLES + PRIVACY_TABLES
        self._db = open_database(path, tables, FORMAT, "FULL", {1: add_privacy_tables})
        self.latest_model: str | None = None

    def ledger(self, job: str, fingerprint: bytes) -> "JobLedger":
        key, query = (job, fingerprint), "SELECT number FROM jobs WHERE id = ? AND fingerprint = ?"
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO jobs (id, fingerprint) VALUES (?, ?)", key)
        (number,) = self._db.execute(query, key).fetchone()
        return JobLedger(self._db, number, fingerprint, job)

    @property
    def last_exact(self) -> bytes:
        """The keyed hashes of the subjects behind the last exact job."""
        return bytes((self._db.execute("SELECT * FROM last_exact").fetchone() or [b""])[0])

    @last_exact.setter
    def last_exact(self, subjects: bytes) -> None:
        with self._db:
            self._db.execute("REPLACE INTO last_exact (rowid, subjects) VALUES (1, ?)", (subjects,))

    def keep(self, job: str, model: str) -> None:
        self.latest_model = model
        if self._folder:
            private_folder(self._folder / "models")
            write_private(self._folder / "models" / f"{job}.json", model.encode())

    def close(self) -> None:
        self._db.close()


@dataclass(frozen=True)
class JobLedger:
    """A row is a place in a table. A changed table's rows all count as new ones."""

    db: Connection
    job: int
    fingerprint: bytes
    name: str

    @property
    def earlier_jobs(self) -> int:
        query = "SELECT count(*) FROM jobs WHERE number < ? AND fingerprint = ?"
        return int(self.db.execute(query, (self.job, self.fingerprint)).fetchone()[0])

    def before(self) -> tuple[set[int], int]:
        query = "SELECT place, fingerprint = ? FROM released WHERE job != ?"
        rows = self.db.execute(query, (self.fingerprint, self.job)).fetchall()
        return {place for place, here in rows if here}, len(rows)

    def release(self, rows: list[int], allowance: int | None) -> None:
        with self.db:
            added = self.db.executemany(
                "INSERT OR IGNORE INTO released VALUES (?, ?, ?)",
                ((self.fingerprint, place, self.job) for place in rows),
            ).rowcount
            # Only a center that reuses a job's id for other questions can get this far.
            if added > 0 and allowance is not None:
                (total,) = self.db.execute("SELECT count(*) FROM released").fetchone()
                if total > allowance:
                    raise InputError(f"this site's allowance of {allowance} rows is spent")

    def spent(self) -> float:
        """A subject is among a job's training rows or its steering rows, so the larger counts."""
        return float(
            self.db.execute("SELECT total(max(training, steering)) FROM spent").fetchone()[0]
        )

    def knows(self, digest: bytes) -> bool:
        return bool(self.db.execute("SELECT 1 FROM answers WHERE digest = ?", (digest,)).fetchone())

    def record(
        self, number: int, seal: bytes, digest: bytes, costs: tuple[float, float], limit: float
    ) -> None:
        query = "SELECT seal FROM answers WHERE job = ? AND number = ?"
        if sealed := self.db.execute(query, (self.name, number)).fetchone():
            require(sealed[0] == seal, "this job has had another question in this one's place")
            return
        with self.db:
            if any(costs) and not self.knows(digest):
                self.db.execute(
                    "INSERT INTO spent VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE "
                    "SET training = training + ?2, steering = steering + ?3",
                    (self.name, *costs),
                )
                if (spent := self.spent()) > limit + 1e-6:
                    raise over_limit(spent - max(costs), limit)
            self.db.execute(
                "INSERT INTO answers VALUES (?, ?, ?, ?)", (self.name, number, seal, digest)
            )
