"""Deletes a site's old jobs, and keeps what they spent."""

import re
import shutil
from collections import defaultdict
from pathlib import Path

from copac.common import limits
from copac.player.privacy.audit import NO_JOB
from copac.player.runtime import migrations
from copac.player.runtime.recovery import write_note
from copac.player.runtime.state import State

FORGET_JOB = (
    """INSERT INTO pruned SELECT fingerprint, bounds FROM jobs WHERE id = ?
        ON CONFLICT DO UPDATE SET jobs = jobs + excluded.jobs""",
    "UPDATE released SET job = 0 WHERE job IN (SELECT number FROM jobs WHERE id = ?)",
    "DELETE FROM jobs WHERE id = ?",
    "DELETE FROM accounts WHERE job = ?",
    "DELETE FROM costs WHERE job = ?",
    "DELETE FROM answers WHERE job = ?",
    "DELETE FROM contents WHERE job = ?",
    "DELETE FROM proposals WHERE job = ?",
)


def prune(state: State, folder: Path, before: float) -> int:
    """Deletes the logs, models, reports, answers and row hashes of jobs that ended before a time.

    Returns how many jobs those were. The caller has checked the ledgers against their logs.
    """
    with state.visiting() as db:  # so that a running player takes up none of them meanwhile
        write_note(folder, state.totals)
        files = _files_by_job(folder)
        old_jobs = _ended_before(state, files, before)
        for job in old_jobs:
            for statement in FORGET_JOB:
                db.execute(statement, (job,))
            for path in files.get(job, ()):
                path.unlink()
    for row_hashes in list(folder.glob("trained/*")):  # of the rows behind those jobs' models
        if row_hashes.stat().st_mtime < before:
            shutil.rmtree(row_hashes)
    migrations.enable_shrinking(state.db)
    return len(old_jobs)


def _files_by_job(folder: Path) -> dict[str, list[Path]]:
    files = defaultdict(list)
    for pattern in ("audit/*.jsonl", "models/*.json", "shared/*.json", "reports/*"):
        for path in folder.glob(pattern):
            job = path.stem.partition(".")[0]  # a stage's files have its number after a point
            if job == NO_JOB or re.fullmatch(limits.JOB_ID, job):
                files[job].append(path)
    return files


def _ended_before(state: State, files: dict[str, list[Path]], before: float) -> list[str]:
    """Returns the jobs that ended before a time. One with no account is dated by its files."""
    endings = state.endings()
    for job, paths in files.items():
        if job not in endings:
            endings[job] = max(path.stat().st_mtime for path in paths)
    return [job for job, ended in endings.items() if ended and ended < before]
