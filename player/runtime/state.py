"""What a player keeps across jobs and restarts: its ledger of released rows, and its models."""

from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection

from copac.common.errors import InputError
from copac.common.storage.database import open_database
from copac.common.storage.private import private_folder, write_private

FORMAT = 1
TABLES = """
CREATE TABLE jobs (number INTEGER PRIMARY KEY, id TEXT, fingerprint BLOB, UNIQUE (id, fingerprint));
CREATE TABLE released (
    fingerprint BLOB, place INTEGER, job INTEGER, PRIMARY KEY (fingerprint, place)
) WITHOUT ROWID;
"""


class State:
    """With no folder, it lasts as long as the process."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        self._db = open_database(folder and folder / "player.sqlite", TABLES, FORMAT, sync="FULL")
        self.latest_model: str | None = None

    def ledger(self, job: str, fingerprint: bytes) -> "JobLedger":
        key, query = (job, fingerprint), "SELECT number FROM jobs WHERE id = ? AND fingerprint = ?"
        with self._db:
            self._db.execute("INSERT OR IGNORE INTO jobs (id, fingerprint) VALUES (?, ?)", key)
        (number,) = self._db.execute(query, key).fetchone()
        return JobLedger(self._db, number, fingerprint)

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
