"""What a player keeps across jobs and restarts: its ledgers of rows and privacy, and its models."""

import hashlib
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.models.file import ModelFile
from copac.common.protocol.convert import model_digest
from copac.common.storage.database import DamagedError, is_damage, open_database
from copac.common.storage.private import private_folder, write_private
from copac.player.privacy.totals import LedgerTotals
from copac.player.runtime.ledger import JobLedger
from copac.player.runtime.migrations import MIGRATIONS
from copac.player.runtime.report_files import RenderReport, write_report

FILE = "player.sqlite"
FORMAT = 3
KEPT_DIGEST_BYTES = 12
SALT_BYTES = 16
LARGEST_COUNT = 2**62  # that is stored: SQLite's integers end soon after
LOST = f"{FILE} was damaged, replaced or deleted while it was in use"
TABLES = """
-- One row: the fields of `LedgerTotals`.
CREATE TABLE totals (serial INTEGER, starts INTEGER, rows INTEGER, spent REAL);
INSERT INTO totals VALUES (0, 0, 0, 0);

-- Each job, with the table that it ran on and the bounds that it gave; and pruned jobs' bounds.
CREATE TABLE jobs (number INTEGER PRIMARY KEY, id TEXT, fingerprint BLOB,
    bounds INTEGER DEFAULT 1, UNIQUE (id, fingerprint));
CREATE TABLE pruned (fingerprint BLOB PRIMARY KEY, jobs INTEGER) WITHOUT ROWID;

-- Each row that has left, with the number of the first job that sent it: 0 once that is pruned.
CREATE TABLE released (
    fingerprint BLOB, place INTEGER, job INTEGER, PRIMARY KEY (fingerprint, place)
) WITHOUT ROWID;

-- Each job: the salt of its masks, its `Start`, and if it finished, a digest of that and its table.
CREATE TABLE accounts (
    job TEXT PRIMARY KEY, salt BLOB, ended REAL, start BLOB, finished_terms BLOB
);
-- What each `Part` of the rows has spent, in each stage of each job.
CREATE TABLE costs (
    job TEXT, stage INTEGER, part INTEGER, spent REAL, PRIMARY KEY (job, stage, part)
) WITHOUT ROWID;
-- Each `AnswerRecord`.
CREATE TABLE answers (
    job TEXT, number INTEGER, seal BLOB, digest BLOB, question BLOB,
    PRIMARY KEY (job, number)
) WITHOUT ROWID;
CREATE INDEX answers_by_digest ON answers (digest);
CREATE INDEX answers_by_question ON answers (question);
-- The numbers of each answer as they left, but for their mask, compressed: see `Accountant.settle`.
CREATE TABLE contents (context BLOB PRIMARY KEY, job TEXT, digest BLOB, content BLOB);

-- Each `Request` for approval.
CREATE TABLE proposals (
    job TEXT PRIMARY KEY, terms BLOB, needs TEXT, received REAL, shown TEXT, granted TEXT,
    share_rows TEXT, rejection TEXT, decided REAL, ended REAL
);

-- A sketch of each cohort that an exact stage used, or was refused: see `CohortGuard`.
CREATE TABLE cohorts (stage TEXT, terms BLOB, answered INTEGER, sketch BLOB);

-- The digest of each model file that a job gave this site.
CREATE TABLE given_models (digest BLOB PRIMARY KEY) WITHOUT ROWID;

-- Single values, by name.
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
        code = getattr(error, "sqlite_errorcode", None)
        moved = code == sqlite3.SQLITE_READONLY_DBMOVED
        emptied = code == sqlite3.SQLITE_ERROR  # "no such table"
        if moved or emptied or is_damage(error):
            raise UntrustedStateError(folder, LOST) from error
        raise StateError(f"cannot use the ledgers in {folder}: {error}") from error


class State:
    """A player's state folder. With no folder, it lasts as long as the process.

    Only its `owner`, the player, changes the ledgers. The site's commands visit it meanwhile.
    """

    def __init__(self, folder: Path | None = None, owner: bool = True) -> None:
        self.folder = folder
        self.path = folder / FILE if folder else None
        try:
            self.db = open_database(self.path, TABLES, FORMAT, MIGRATIONS, owner, durable=True)
        except DamagedError as error:
            raise UntrustedStateError(folder, error.fault) from error
        self.totals = self._read_totals()
        self.latest_model: str | None = None
        self.latest_report: pb.Report | None = None
        self.render_report: RenderReport | None = None  # with none, no report is written

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Opens the owner's transaction, which fails if the file is not as the last one left it."""
        advance = "UPDATE totals SET serial = serial + 1 WHERE serial = ?"
        with explained(self.folder), self.db:
            if self.db.execute(advance, (self.totals.serial,)).rowcount == 0:
                raise UntrustedStateError(self.folder, LOST)
            yield self.db
            totals = self._read_totals()
        self.totals = totals  # only once the commit has succeeded

    @contextmanager
    def visiting(self) -> Iterator[sqlite3.Connection]:
        """Opens a command's transaction, during which a running player can change nothing."""
        with self.db:
            self.db.execute("BEGIN IMMEDIATE")
            self.refresh()
            yield self.db

    def refresh(self) -> None:
        """Takes up what the owner has written since this was opened."""
        self.totals = self._read_totals()

    def count_start(self) -> None:
        """Counts a job that is about to start, and checks that the file is still whole."""
        self.db.execute("PRAGMA shrink_memory")  # so that it reads the file, and not its cache
        with self.writing() as db:
            db.execute("UPDATE totals SET starts = starts + 1")
            if db.execute("PRAGMA main.quick_check(1)").fetchone() != ("ok",):
                raise UntrustedStateError(self.folder, f"{self.path} fails SQLite's check")

    def fact(self, name: str) -> Any:
        """Returns a value that `set_facts` stored, or None."""
        row = self.db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def set_facts(self, **facts: bytes | float | None) -> None:
        with self.writing() as db:
            db.executemany("REPLACE INTO facts VALUES (?, ?)", facts.items())

    def begin(self, job: str) -> bytes:
        """Opens a job's account, and returns the salt of its masks.

        The salt lasts just as long as the record of the job's answers. So a job that comes back
        after that is pruned or lost gets new masks, and none can cover two answers.
        """
        new_salt = secrets.token_bytes(SALT_BYTES) if self.folder else b""  # memory is never pruned
        query = """INSERT INTO accounts (job, salt) VALUES (?, ?)
            ON CONFLICT DO UPDATE SET ended = NULL RETURNING salt"""
        with self.writing() as db:
            (salt,) = db.execute(query, (job, new_salt)).fetchall()[0]
        return bytes(salt)

    def keep_start(self, job: str, start: pb.Start) -> None:
        with self.writing() as db:
            query = "UPDATE accounts SET start = ? WHERE job = ?"
            db.execute(query, (start.SerializeToString(), job))

    def start_of(self, job: str) -> pb.Start | None:
        """Returns the terms on which a job began, unless it ran under an earlier release."""
        query = "SELECT start FROM accounts WHERE job = ? AND start IS NOT NULL"
        row = self.db.execute(query, (job,)).fetchone()
        return pb.Start.FromString(row[0]) if row else None

    def note_outcome(self, job: str, terms: bytes, finished: bool) -> None:
        """Notes whether the latest job with this digest of its terms and table ran to its end."""
        with self.writing() as db:
            forget = "UPDATE accounts SET finished_terms = NULL WHERE finished_terms = ?"
            db.execute(forget, (terms,))
            if finished:
                db.execute("UPDATE accounts SET finished_terms = ? WHERE job = ?", (terms, job))

    def has_finished(self, terms: bytes) -> bool:
        query = "SELECT 1 FROM accounts WHERE finished_terms = ?"
        return self.db.execute(query, (terms,)).fetchone() is not None

    def end(self, *jobs: str) -> None:
        """Marks jobs as over, so that they stop waiting for approval and can be pruned."""
        with self.writing() as db:
            for table in ("accounts", "proposals"):
                query = f"UPDATE {table} SET ended = ? WHERE job = ? AND ended IS NULL"
                db.executemany(query, ((time.time(), job) for job in jobs))

    def endings(self) -> dict[str, float | None]:
        """Returns when each job ended, or None if its account or its proposal is still open."""
        query = """SELECT job, CASE WHEN count(ended) = count(*) THEN max(ended) END FROM (
            SELECT job, ended FROM accounts UNION ALL SELECT job, ended FROM proposals
        ) GROUP BY job"""
        return dict(self.db.execute(query).fetchall())

    def unfinished(self) -> set[str]:
        return {job for job, ended in self.endings().items() if ended is None}

    def spent_by_job(self) -> dict[str, float]:
        """Returns the privacy that each job with an account has spent, in standard jobs."""
        query = """SELECT job, total(spent) FROM accounts LEFT JOIN (
            SELECT job, max(spent) AS spent FROM costs GROUP BY job, stage
        ) USING (job) GROUP BY job"""
        return dict(self.db.execute(query).fetchall())

    def ledger(self, job: str, fingerprint: bytes) -> JobLedger:
        """Notes that a job runs on a table, and returns the ledgers as that job sees them."""
        key = (job, fingerprint)
        with self.writing() as db:
            db.execute("INSERT OR IGNORE INTO jobs (id, fingerprint, bounds) VALUES (?, ?, 0)", key)
            query = "SELECT number FROM jobs WHERE id = ? AND fingerprint = ?"
            (number,) = db.execute(query, key).fetchone()
        return JobLedger(file=self, job=job, fingerprint=fingerprint, number=number)

    def keep(self, job: str, model: str) -> None:
        """Stores the text of the site's own model file."""
        self.latest_model = model
        if self.folder:
            write_private(private_folder(self.folder / "models") / f"{job}.json", model.encode())

    def keep_shared(self, job: str, model: ModelFile) -> None:
        """Stores the consortium's model: as this job's, and as the latest."""
        if self.folder:
            content = model.dumps().encode()
            write_private(private_folder(self.folder / "shared") / f"{job}.json", content)
            write_private(self.folder / "shared.json", content)

    def note_given(self, *model_files: str) -> None:
        """Notes the texts of model files that a job gave this site."""
        digests = [(shortened(model_digest(text)),) for text in model_files]
        with self.writing() as db:
            db.executemany("INSERT OR IGNORE INTO given_models VALUES (?)", digests)

    def was_given(self, digest: str) -> bool:
        query = "SELECT 1 FROM given_models WHERE digest = ?"
        return self.db.execute(query, (shortened(digest),)).fetchone() is not None

    def keep_report(self, job: str, report: pb.Report) -> None:
        """Keeps the site's own exact report of a job."""
        self.latest_report = pb.Report(job=job, started=time.time())
        self.latest_report.MergeFrom(report)
        if self.folder and self.render_report:
            write_report(self.folder, self.latest_report, self.render_report)

    def close(self) -> None:
        self.db.close()

    def _read_totals(self) -> LedgerTotals:
        query = "SELECT serial, starts, rows, spent FROM totals"
        serial, starts, rows, spent = self.db.execute(query).fetchone()
        return LedgerTotals(serial=serial, starts=starts, rows=rows, spent=spent)


def shortened(digest: str) -> bytes:
    """Returns a model's digest in few bytes, since it is kept even after its job is pruned."""
    return hashlib.sha256(digest.encode()).digest()[:KEPT_DIGEST_BYTES]
