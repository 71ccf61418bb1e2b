"""The center's SQLite file: jobs, their blackboards and their traffic."""

import re
import sqlite3
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from copac.center.runtime.meter import Reading
from copac.center.runtime.migrations import MIGRATIONS
from copac.common import limits, pb
from copac.common.errors import require
from copac.common.protocol.envelope import erased, rows_in, without_rows
from copac.common.storage.database import DamagedError, open_database
from copac.common.storage.private import move

FILE = "center.sqlite"
FORMAT = 3
COUNTS = tuple(field.name for field in pb.Traffic.DESCRIPTOR.fields)
TABLES = f"""
CREATE TABLE jobs (
    id TEXT UNIQUE, request BLOB, started REAL, status BLOB, report BLOB, submitted REAL
);
-- Each site's hello in the last job that it finished. It outlives that job's pruning.
CREATE TABLE latest_hellos (site TEXT PRIMARY KEY, hello BLOB) WITHOUT ROWID;
CREATE TABLE site_starts (site TEXT PRIMARY KEY, starts INTEGER) WITHOUT ROWID;
CREATE TABLE members (job TEXT, site TEXT, hello BLOB, PRIMARY KEY (job, site)) WITHOUT ROWID;
CREATE TABLE entries (job TEXT, position INTEGER, entry BLOB, PRIMARY KEY (job, position));
CREATE TABLE traffic (
    job TEXT, site TEXT, round INTEGER, step INTEGER, time REAL, up INTEGER, down INTEGER,
    {", ".join(f"{name} INTEGER" for name in COUNTS)}
);
CREATE INDEX traffic_by_job ON traffic (job);
-- Every player that has joined, so that a restarted center still lists those that are away.
CREATE TABLE players (site TEXT PRIMARY KEY, hello BLOB, joined REAL);
"""
INSERT_TRAFFIC = f"INSERT INTO traffic VALUES (?, ?, ?, ?, ?, ?, ?{', ?' * len(COUNTS)})"
SUMS = ", ".join(f"sum({name})" for name in COUNTS)
ALL_ROUNDS = range(2**32)
PAGE = 64  # entries read at a time
ERASED_AT_ONCE = 1000  # entries
WHOLE_ENTRIES = "whole_entries_"  # before a job's id, the name of a table

StoreError = sqlite3.OperationalError
"""What a full or failing disk raises."""


@dataclass(frozen=True)
class TrafficTotal:
    """A sum of a job's traffic. Of the last four fields, only those it was grouped by are set."""

    traffic: pb.Traffic
    until: float  # when the last of it was stored
    job: str = ""
    site: str = ""
    round: int = 0
    step: int = 0


class Store:
    """Keeps the center's state in a folder, or with no folder, in memory.

    Only its `owner` writes. Before release 3.51.3, SQLite can corrupt a file whose write-ahead log
    two connections write and checkpoint at once.
    """

    def __init__(self, folder: Path | None = None, owner: bool = True) -> None:
        self.path = folder / FILE if folder else None
        self._players: dict[str, pb.Hello] | None = None  # as last read, since Status is frequent
        try:
            # A power cut may lose the last steps, which a replay repeats: no need to sync each.
            self._db = open_database(self.path, TABLES, FORMAT, MIGRATIONS, owner)
            if not owner:
                self._db.execute("PRAGMA query_only = ON")
            # Decode what the center will need, so that damage shows at once.
            for request in self.unfinished():
                self.members(request.job)
            self.latest()
            self.players()
        except DecodeError as error:
            raise DamagedError(self.path, "a job cannot be read") from error

    def close(self) -> None:
        self._db.close()

    def check_present(self) -> None:
        """Raises if the file was deleted or emptied while open, which SQLite would not notice."""
        if self.path and not (self.path.exists() and self.path.stat().st_size):
            raise DamagedError(self.path, "it vanished while the center ran")

    def copy_to(self, folder: Path) -> None:
        """Writes a snapshot, which takes the store's name only once it is whole."""
        partial = folder / f"{FILE}.partial"
        partial.touch(mode=0o600)
        with closing(sqlite3.connect(partial)) as copy:
            self._db.backup(copy)
        move(partial, folder / FILE)

    def prune(self, before: float) -> int:
        """Deletes the jobs that ended before a time, frees their space, and returns how many."""
        return len(list(self.pruning(before)))

    def pruning(self, before: float) -> Iterator[str]:
        """Prunes one job at a time and yields its id, so that a center can work in between.

        It also forgets the players that have neither joined since then nor a job that is kept.
        """
        old = [status.job for status in self.latest() if status.ended < before]
        for job in old:
            with self._db:
                self._db.execute("DELETE FROM jobs WHERE id = ?", (job,))
                for table in ("members", "entries", "traffic"):
                    self._db.execute(f"DELETE FROM {table} WHERE job = ?", (job,))
            yield job
        with self._db:
            query = (
                "DELETE FROM players WHERE joined < ? AND site NOT IN (SELECT site FROM members)"
            )
            self._db.execute(query, (before,))
        self._players = None
        (shrinks_itself,) = self._db.execute("PRAGMA auto_vacuum").fetchone()
        if not shrinks_itself:  # only a VACUUM can turn that on
            self._db.executescript("PRAGMA auto_vacuum = FULL; VACUUM;")
        with suppress(StoreError):
            self.flush()

    def add_player(self, hello: pb.Hello) -> None:
        """Records that a player has joined: its name, and how many rows it holds."""
        kept = pb.Hello(name=hello.name, rows=hello.rows)
        with self._db:
            query = "REPLACE INTO players VALUES (?, ?, ?)"
            self._db.execute(query, (hello.name, kept.SerializeToString(), time.time()))
        if self._players is not None:
            self._players[hello.name] = kept
            if len(self._players) > limits.SITES:  # reading them again leaves out the oldest
                self._players = None

    def players(self) -> dict[str, pb.Hello]:
        """Returns the players that joined most lately, as many as a center takes."""
        if self._players is None:
            query = "SELECT site, hello FROM players ORDER BY joined DESC LIMIT ?"
            rows = self._db.execute(query, (limits.SITES,))
            self._players = {site: pb.Hello.FromString(data) for site, data in rows}
        return dict(self._players)

    def add_job(self, request: pb.SubmitRequest) -> None:
        with self._db:
            query = "INSERT INTO jobs (id, request, submitted) VALUES (?, ?, ?)"
            self._db.execute(query, (request.job, request.SerializeToString(), time.time()))

    def change_job(self, request: pb.SubmitRequest) -> None:
        with self._db:
            query = "UPDATE jobs SET request = ? WHERE id = ?"
            self._db.execute(query, (request.SerializeToString(), request.job))

    def unfinished(self) -> list[pb.SubmitRequest]:
        """Returns the requests of the jobs that have not ended, oldest first."""
        query = "SELECT request FROM jobs WHERE status IS NULL ORDER BY rowid"
        return [pb.SubmitRequest.FromString(data) for (data,) in self._db.execute(query)]

    def start_job(self, job: str, hellos: Collection[pb.Hello]) -> None:
        """Records that a job starts now, with these sites as its members."""
        with self._db:
            self._db.execute("UPDATE jobs SET started = ? WHERE id = ?", (time.time(), job))
            members = ((job, hello.name, hello.SerializeToString()) for hello in hellos)
            self._db.executemany("INSERT INTO members VALUES (?, ?, ?)", members)
            starts = ((hello.name, hello.starts) for hello in hellos)
            self._db.executemany("REPLACE INTO site_starts VALUES (?, ?)", starts)
            self._db.execute(
                f"CREATE TABLE {_whole_entries(job)} (position INTEGER PRIMARY KEY, entry BLOB)"
            )

    def starts(self, site: str) -> int:
        """Returns a site's count of starts in its last job, which shows if it has lost state."""
        query = "SELECT coalesce(max(starts), 0) FROM site_starts WHERE site = ?"
        return int(self._db.execute(query, (site,)).fetchone()[0])

    def times(self, job: str) -> pb.JobStatus:
        """Returns a status that holds only when the job was submitted and started."""
        query = "SELECT submitted, started FROM jobs WHERE id = ?"
        submitted, started = self._db.execute(query, (job,)).fetchone()
        return pb.JobStatus(submitted=submitted, started=started)

    def latest_hello(self, site: str) -> pb.Hello | None:
        """Returns a site's hello in the last job that it finished."""
        row = self._db.execute("SELECT hello FROM latest_hellos WHERE site = ?", (site,)).fetchone()
        return pb.Hello.FromString(row[0]) if row else None

    def members(self, job: str) -> dict[str, pb.Hello]:
        """Returns the hellos of a job's sites, in name order. It has none until it starts."""
        rows = self._db.execute("SELECT site, hello FROM members WHERE job = ?", (job,))
        return {site: pb.Hello.FromString(data) for site, data in sorted(rows)}

    def end_job(self, status: pb.JobStatus, report: pb.Report | None) -> None:
        """Stores a job's final status and its report. Its replies are then due to be erased."""
        job = status.job
        stored_report = report.SerializeToString() if report else None
        finishers = [site.name for site in report.sites if not site.lost] if report else []
        with self._db:
            query = "UPDATE jobs SET status = ?, report = ? WHERE id = ?"
            self._db.execute(query, (status.SerializeToString(), stored_report, job))
            self._db.executemany(
                "REPLACE INTO latest_hellos SELECT site, hello FROM members "
                "WHERE job = ? AND site = ?",
                ((job, site) for site in finishers),
            )

    def unerased(self) -> list[str]:
        """Names the tables that still hold whole replies and rows of a job that has ended."""
        query = """SELECT name FROM sqlite_master WHERE name GLOB :prefix || '*'
            EXCEPT SELECT :prefix || id FROM jobs WHERE status IS NULL"""
        return [name for (name,) in self._db.execute(query, {"prefix": WHOLE_ENTRIES})]

    def erase_some(self) -> None:
        """Erases a part of each of those tables, small enough not to hold up the center."""
        for table in self.unerased():
            last = f"SELECT position FROM {table} ORDER BY position DESC LIMIT ?"
            with self._db:
                query = f"DELETE FROM {table} WHERE position IN ({last})"
                if self._db.execute(query, (ERASED_AT_ONCE,)).rowcount < ERASED_AT_ONCE:
                    self._db.execute(f"DROP TABLE {table}")

    def flush(self) -> None:
        """Erases all that is due, and empties the write-ahead log, where it would live on."""
        while self.unerased():
            self.erase_some()
        busy, *_ = self._db.execute("PRAGMA main.wal_checkpoint(TRUNCATE)").fetchone()
        if busy:
            raise StoreError("another process is reading the store")

    def status(self, job: str) -> pb.JobStatus | None:
        """Returns a job's final status, if it has ended."""
        row = self._db.execute("SELECT status FROM jobs WHERE id = ?", (job,)).fetchone()
        return pb.JobStatus.FromString(row[0]) if row and row[0] else None

    def report(self, job: str) -> pb.Report | None:
        row = self._db.execute("SELECT report FROM jobs WHERE id = ?", (job,)).fetchone()
        return pb.Report.FromString(row[0]) if row and row[0] else None

    def latest(self, count: int = -1) -> list[pb.JobStatus]:
        """Returns the last jobs that have ended, oldest first; by default, all."""
        query = "SELECT status FROM jobs WHERE status IS NOT NULL ORDER BY rowid DESC LIMIT ?"
        newest_first = self._db.execute(query, (count,)).fetchall()
        return [pb.JobStatus.FromString(data) for (data,) in reversed(newest_first)]

    def append(self, job: str, entries: Sequence[pb.Entry], readings: Sequence[Reading]) -> None:
        """Stores entries and the meter's readings, in one transaction."""
        now = time.time()
        apart = _whole_entries(job)
        with self._db:
            for entry in entries:
                self._insert_entry(job, apart, entry)
            rows = (_traffic_row(job, reading, now) for reading in readings)
            self._db.executemany(INSERT_TRAFFIC, rows)

    def entries(self, job: str, after: int = 0, *, with_rows: bool) -> Iterator[pb.Entry]:
        """Yields a job's entries after a position; `with_rows` gives a running job's whole.

        It reads a page at a time, so it holds neither a whole blackboard nor a transaction.
        """
        while page := self._page(job, after, with_rows):
            for position, data in page:
                yield pb.Entry.FromString(data)
                after = position

    def last_position(self, job: str) -> int:
        query = "SELECT coalesce(max(position), 0) FROM entries WHERE job = ?"
        return int(self._db.execute(query, (job,)).fetchone()[0])

    def readings(self, job: str) -> Iterator[Reading]:
        """Yields one reading for each site, with all of its traffic so far."""
        query = f"SELECT site, max(up), max(down), {SUMS} FROM traffic WHERE job = ? GROUP BY site"
        for site, up, down, *sums in self._db.execute(query, (job,)).fetchall():
            yield Reading(site, 0, 0, (up, down), _named_counts(sums))

    def traffic(
        self, job: str, by: Sequence[str], rounds: range = ALL_ROUNDS
    ) -> list[TrafficTotal]:
        """Sums a job's traffic, grouped and sorted by some of "job", "site", "round" and "step".

        It takes these `rounds` alone, and numbers them from 0.
        """
        columns = ", ".join(by)
        query = f"""
            SELECT max(time), {columns}, {SUMS} FROM traffic
            WHERE job = ? AND round >= ? AND round < ? GROUP BY {columns} ORDER BY {columns}"""
        totals = []
        for until, *values in self._db.execute(query, (job, rounds.start, rounds.stop)):
            group = dict(zip(by, values[: len(by)], strict=True))
            if "round" in group:
                group["round"] -= rounds.start
            traffic = pb.Traffic(**_named_counts(values[len(by) :]))
            totals.append(TrafficTotal(traffic, until, **group))
        return totals

    def _insert_entry(self, job: str, apart: str, entry: pb.Entry) -> None:
        """Stores an entry without its rows or its reply's content, and apart from that, whole."""
        if self.path and entry.HasField("replied"):  # a store in memory ends with its job
            kept = deepcopy(entry)
            kept.replied.CopyFrom(erased(entry.replied))
        else:
            kept = without_rows(entry) if rows_in(entry) else entry
        if kept is not entry:
            query = f"INSERT INTO {apart} VALUES (?, ?)"
            self._db.execute(query, (entry.position, entry.SerializeToString()))
        query = "INSERT INTO entries VALUES (?, ?, ?)"
        self._db.execute(query, (job, entry.position, kept.SerializeToString()))

    def _page(self, job: str, after: int, with_rows: bool) -> list[tuple[int, bytes]]:
        """Returns the positions and bytes of a job's next few entries."""
        source = "entries"
        entry = "entries.entry"
        if with_rows and self._has_table(_whole_entries(job)):
            source = f"entries LEFT JOIN {_whole_entries(job)} whole USING (position)"
            entry = "coalesce(whole.entry, entries.entry)"
        query = f"""
            SELECT position, {entry} FROM {source}
            WHERE job = ? AND position > ? ORDER BY position LIMIT ?"""
        return self._db.execute(query, (job, after, PAGE)).fetchall()

    def _has_table(self, name: str) -> bool:
        query = "SELECT 1 FROM sqlite_master WHERE name = ?"
        return self._db.execute(query, (name,)).fetchone() is not None


def _whole_entries(job: str) -> str:
    """Names the table that keeps a job's replies, and its posts that hold rows, until it ends.

    Each job has its own, because SQLite overwrites every page of a dropped table. In a shared
    table, it moves rows between pages and leaves copies behind, which deleting them would miss.
    """
    require(re.fullmatch(limits.JOB_ID, job), "a job's id is not twelve hexadecimal digits")
    return WHOLE_ENTRIES + job


def _traffic_row(job: str, reading: Reading, now: float) -> tuple[str | float, ...]:
    up, down = reading.marks
    counts = [reading.counts[name] for name in COUNTS]
    return (job, reading.site, reading.round, reading.step, now, up, down, *counts)


def _named_counts(sums: Sequence[int]) -> Counter[str]:
    return Counter(dict(zip(COUNTS, sums, strict=True)))
