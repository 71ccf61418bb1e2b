"""Brings the center's store from each earlier format to the next."""

import time
from sqlite3 import Connection

from copac.center.runtime.outcomes import uncertified
from copac.common import pb
from copac.common.storage.database import Migrations


def add_times_and_outcomes(db: Connection) -> None:
    """Format 2 has times and shortfalls in a job's status, and what each site last said."""
    db.execute("ALTER TABLE jobs ADD COLUMN submitted REAL")
    db.execute("CREATE TABLE latest_hellos (site TEXT PRIMARY KEY, hello BLOB) WITHOUT ROWID")
    db.execute("CREATE TABLE site_starts (site TEXT PRIMARY KEY, starts INTEGER) WITHOUT ROWID")
    ended = "SELECT id, started, status FROM jobs WHERE status IS NOT NULL ORDER BY rowid"
    for job, started, data in db.execute(ended).fetchall():
        key = (job,)
        (stored,) = db.execute("SELECT report FROM jobs WHERE id = ?", key).fetchone()
        (last,) = db.execute("SELECT max(time) FROM traffic WHERE job = ?", key).fetchone()
        status, sites = pb.JobStatus.FromString(data), pb.Report.FromString(stored or b"").sites
        status.MergeFrom(
            pb.JobStatus(
                started=started,
                ended=last or started or time.time(),
                participants=[site.name for site in status.sites],
                dropped=[site.name for site in sites if site.lost],
                uncertified=uncertified(sites),
            )
        )
        db.execute("UPDATE jobs SET status = ? WHERE id = ?", (status.SerializeToString(), job))
        if stored:
            db.execute(
                "REPLACE INTO latest_hellos SELECT site, hello FROM members WHERE job = ?", key
            )


MIGRATIONS: Migrations = {1: add_times_and_outcomes}
