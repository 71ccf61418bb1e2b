"""All that a player knows of the state folders of earlier releases.

A migration spells out its own tables, so that it stays the same when today's tables change.
"""

from collections.abc import Mapping
from pathlib import Path
from sqlite3 import Connection

from copac.common.storage.database import Migrations
from copac.player.privacy import audit

ADDED_IN_FORMAT_2 = (
    "CREATE TABLE totals (serial INTEGER, starts INTEGER, rows INTEGER, spent REAL)",
    "INSERT INTO totals SELECT 0, 0, count(*), 0 FROM released",
    """CREATE TABLE accounts (
        job TEXT PRIMARY KEY, salt BLOB, training REAL DEFAULT 0, steering REAL DEFAULT 0,
        ended REAL
    )""",
    """CREATE TABLE answers (
        job TEXT, number INTEGER, seal BLOB, digest BLOB, PRIMARY KEY (job, number)
    ) WITHOUT ROWID""",
    "CREATE INDEX answers_by_digest ON answers (digest)",
    """CREATE TABLE proposals (
        job TEXT PRIMARY KEY, terms BLOB, needs TEXT, received REAL, shown TEXT, granted TEXT,
        share_rows TEXT, rejection TEXT, decided REAL, ended REAL
    )""",
    "CREATE TABLE pruned (fingerprint BLOB PRIMARY KEY, jobs INTEGER) WITHOUT ROWID",
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value)",
)


ADDED_IN_FORMAT_3 = (
    """CREATE TABLE costs (
    job TEXT, stage INTEGER, part INTEGER, spent REAL, PRIMARY KEY (job, stage, part)
) WITHOUT ROWID""",
    "INSERT INTO costs SELECT job, 0, 1, training FROM accounts",
    "INSERT INTO costs SELECT job, 0, 2, steering FROM accounts",
    "CREATE TEMP TABLE old_accounts AS SELECT job, salt, ended FROM accounts",
    "DROP TABLE accounts",
    """CREATE TABLE accounts (
    job TEXT PRIMARY KEY, salt BLOB, ended REAL, start BLOB, finished_terms BLOB
)""",
    "INSERT INTO accounts (job, salt, ended) SELECT * FROM old_accounts",
    "DROP TABLE old_accounts",
    "ALTER TABLE jobs ADD COLUMN bounds INTEGER DEFAULT 1",  # any earlier job may have given one
    "ALTER TABLE answers ADD COLUMN question BLOB",
    "CREATE INDEX answers_by_question ON answers (question)",
    "CREATE TABLE contents (context BLOB PRIMARY KEY, job TEXT, digest BLOB, content BLOB)",
    "CREATE TABLE cohorts (stage TEXT, terms BLOB, answered INTEGER, sketch BLOB)",
    "CREATE TABLE given_models (digest BLOB PRIMARY KEY) WITHOUT ROWID",
    # Word for `table_migration`, which needs the site's table and so runs later.
    "INSERT INTO facts VALUES ('tables_of_format_2', 1)",
)


def _from_format_1(db: Connection) -> None:
    """Adds everything but the ledger of rows, which is all that release 0.1.0 kept."""
    for statement in ADDED_IN_FORMAT_2:
        db.execute(statement)


def _from_format_2(db: Connection) -> None:
    for statement in ADDED_IN_FORMAT_3:
        db.execute(statement)


MIGRATIONS: Migrations = {1: _from_format_1, 2: _from_format_2}


def enable_shrinking(db: Connection) -> None:
    """Makes a file that began in format 1 give its free pages back, as later ones do.

    This cannot be part of a migration, since SQLite allows no VACUUM in a transaction.
    """
    (auto_vacuum,) = db.execute("PRAGMA auto_vacuum").fetchone()
    if not auto_vacuum:
        db.executescript("PRAGMA auto_vacuum = FULL; VACUUM;")


def rows_in_unknown_logs(logs: Mapping[str, Path], db: Connection | None) -> int:
    """Counts the rows sent in the jobs that the ledger, if there is one, has not seen.

    This stands in for the totals on each line, which the audit logs of release 0.1.0 lack.
    """
    known = {job for (job,) in db.execute("SELECT id FROM jobs")} if db else set()
    return sum(audit.summarize(path).rows for job, path in logs.items() if job not in known)
