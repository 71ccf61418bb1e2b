"""Deletes a site's old jobs, and keeps what they spent."""

import re
import shutil
from collections import defaultdict
from pathlib import Path

from copac.common import limits
from copac.player.privacy.audit import NO_JOB
from copac.player.runtime.recovery import write_note
from copac.player.runtime.state import State

FORGET = (
    """INSERT INTO pruned SELECT fingerprint, 1 FROM jobs WHERE id = ?
        ON CONFLICT DO UPDATE SET jobs = jobs + 1""",
    "UPDATE released SET job = 0 WHERE job IN (SELECT number FROM jobs WHERE id = ?)",
    "DELETE FROM jobs WHERE id = ?",
    *(f"DELETE FROM {table} WHERE job = ?" for table in ("accounts", "answers", "proposals")),
)


def prune(state: State, folder: Path, before: float) -> int:
    """Deletes the audit logs, models, answers and row hashes of jobs that ended before a time.

    The caller has checked the ledgers against those logs.
    """
    with state.db as db:
        db.execute("BEGIN IMMEDIATE")  # so that a running player takes up none of them meanwhile
        state.refresh()
        write_note(folder, state.totals)
        files = job_files(folder)
        # A job of release 0.1.0 is dated by its files.
        ends = {job: max(path.stat().st_mtime for path in paths) for job, paths in files.items()}
        old = [job for job, end in (ends | state.endings()).items() if end and end < before]
        for job in old:
            for statement in FORGET:
                db.execute(statement, (job,))
            for path in files.get(job, ()):
                path.unlink()
    for record in folder.glob("trained/*"):
        if record.stat().st_mtime < before:
            shutil.rmtree(record)
    for record in list(folder.glob("trained/*")):  # of the rows behind those jobs' models
        if record.stat().st_mtime < before:
            shutil.rmtree(record)
    if db.execute("PRAGMA auto_vacuum").fetchone() == (0,):  # made under format 1
        db.executescript("PRAGMA auto_vacuum = FULL; VACUUM;")
    return len(old)


def job_files(folder: Path) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for pattern in ("audit/*.jsonl", "models/*.json", "shared/*.json"):
        for path in folder.glob(pattern):
            if re.fullmatch(f"{limits.JOB_ID}|{NO_JOB}", path.stem):
                files[path.stem].append(path)
    return files
