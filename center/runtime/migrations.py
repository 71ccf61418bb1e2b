"""Brings the center's store from each earlier format to the next.

Nothing else at the center knows of an earlier format. Statuses, reports and requests keep their
field numbers for good, so the current messages read them. Posts and replies may change freely: a
release that changes them raises the format, freezes its predecessor's messages as
`archive.py` describes, and adds a migration that calls `archive_blackboards` with those.
"""

import time
from sqlite3 import Connection

from copac.center.runtime.archive import FrozenMessages, archive_blackboards
from copac.center.runtime.outcomes import uncertified
from copac.common import pb
from copac.common.storage.database import Migrations

# Release 0.1.0 had no plans. This is what any of its jobs could ask for.
UNPLANNED = "Each site's own column summaries, gradients or rows, and errors"


def add_times_and_outcomes(db: Connection) -> None:
    """Format 2 has times and shortfalls in a job's status, and what each site last said."""
    db.execute("ALTER TABLE jobs ADD COLUMN submitted REAL")
    db.execute("CREATE TABLE latest_hellos (site TEXT PRIMARY KEY, hello BLOB) WITHOUT ROWID")
    db.execute("CREATE TABLE site_starts (site TEXT PRIMARY KEY, starts INTEGER) WITHOUT ROWID")
    for job in _ended_jobs(db):
        query = "SELECT started, status, report FROM jobs WHERE id = ?"
        started, stored_status, stored_report = db.execute(query, (job,)).fetchone()
        query = "SELECT max(time) FROM traffic WHERE job = ?"
        (last_traffic,) = db.execute(query, (job,)).fetchone()
        status = pb.JobStatus.FromString(stored_status)
        sites = pb.Report.FromString(stored_report or b"").sites
        status.MergeFrom(
            pb.JobStatus(
                started=started,
                ended=last_traffic or started or time.time(),
                participants=[site.name for site in status.sites],
                dropped=[site.name for site in sites if site.lost],
                uncertified=uncertified(sites),
            )
        )
        db.execute("UPDATE jobs SET status = ? WHERE id = ?", (status.SerializeToString(), job))
        if stored_report:
            query = "REPLACE INTO latest_hellos SELECT site, hello FROM members WHERE job = ?"
            db.execute(query, (job,))


def archive_jobs(db: Connection) -> None:
    """Format 3 needs no earlier release's posts, replies or queries to show that release's jobs.

    A job that had started cannot be replayed, so its whole replies and rows are erased here. The
    center ends it with the reason, as its sites spoke another protocol.
    """
    messages = FrozenMessages("0.2.0")  # they include those of 0.1.0
    db.execute("DROP TABLE whole_entries")
    db.execute("CREATE TABLE players (site TEXT PRIMARY KEY, hello BLOB, joined REAL)")
    archive_blackboards(db, messages)
    for job in _ended_jobs(db):
        (stored,) = db.execute("SELECT report FROM jobs WHERE id = ?", (job,)).fetchone()
        if not stored:
            continue
        report = pb.Report.FromString(stored)
        if report.HasField("plan"):
            _add_plan_in_words(report, messages)
        else:
            _complete_first_release(report)
        _mark_counts_as_known(report)
        db.execute("UPDATE jobs SET report = ? WHERE id = ?", (report.SerializeToString(), job))


def _add_plan_in_words(report: pb.Report, messages: FrozenMessages) -> None:
    """Describes the plan of a report of 0.2.0, by that release's declarations and rules."""
    adds_noise = report.settings.privacy != "exact"
    for summed, names in ((True, report.plan.sums), (False, report.plan.each)):
        for name in names:
            query = messages.query(name)
            if query is None:
                continue
            numeric = summed or query.reply == "Numbers"
            report.queries.add(
                text=query.text,
                summed=summed,
                noised=adds_noise and numeric and not query.closing,
                closing=query.closing or name == "Conclude",  # an exact verdict on units
            )


def _mark_counts_as_known(report: pb.Report) -> None:
    """Sets the sites' counts of rows that were 0, since a count that is unset means unknown."""
    for site in report.sites:
        for name in ("rows_trained", "rows_steered", "rows_tested", "held_out_rows"):
            setattr(site.outcome, name, getattr(site.outcome, name))


def _complete_first_release(report: pb.Report) -> None:
    """Fills in what a report of 0.1.0 left unsaid, or kept in another place."""
    report.settings.kind = "train"
    report.queries.add(text=UNPLANNED)
    for site in report.sites:
        site.figures.class_errors.extend(site.outcome.class_errors)


def _ended_jobs(db: Connection) -> list[str]:
    query = "SELECT id FROM jobs WHERE status IS NOT NULL ORDER BY rowid"
    return [job for (job,) in db.execute(query)]


MIGRATIONS: Migrations = {1: add_times_and_outcomes, 2: archive_jobs}
