"""A site's ledgers of released rows and of privacy spent, as one job reads and writes them."""

import zlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection
from typing import Protocol

from copac.common.errors import InputError, require
from copac.player.privacy.accountant import AnswerRecord
from copac.player.privacy.budget import Cost, OverLimitError, passes_limit
from copac.player.privacy.totals import LedgerTotals


class LedgerFile(Protocol):
    """The database that holds the ledgers."""

    db: Connection
    folder: Path | None  # unset if it is in memory
    totals: LedgerTotals  # as of the last commit

    def writing(self) -> AbstractContextManager[Connection]:
        """Opens a transaction."""


@dataclass(frozen=True, kw_only=True)
class JobLedger:
    """A job's `RowLedger` and `PrivacyLedger`.

    A row is known by its place in a table, so a changed table's rows all count as new ones.
    """

    file: LedgerFile
    job: str
    fingerprint: bytes  # of the table
    number: int  # of this job on this table; later ones have higher numbers

    @property
    def earlier_jobs(self) -> int:
        """How many bounds earlier jobs gave on the same table, pruned ones included."""
        query = """SELECT
            (SELECT total(bounds) FROM jobs WHERE number < :number AND fingerprint = :table)
            + (SELECT total(jobs) FROM pruned WHERE fingerprint = :table)"""
        parameters = {"number": self.number, "table": self.fingerprint}
        (count,) = self.file.db.execute(query, parameters).fetchone()
        return int(count)

    def record_bounds(self, count: int) -> None:
        """Writes down that this job's stages have given so many bounds on the table's error."""
        with self.file.writing() as db:
            query = "UPDATE jobs SET bounds = max(bounds, ?) WHERE number = ?"
            db.execute(query, (count, self.number))

    def before(self) -> tuple[set[int], int]:
        """Returns the places that other jobs released of this table, and their count over all."""
        db = self.file.db
        (own,) = db.execute(
            "SELECT count(*) FROM released WHERE job = ?", (self.number,)
        ).fetchone()
        others = db.execute(
            "SELECT place FROM released WHERE fingerprint = ? AND job != ?",
            (self.fingerprint, self.number),
        )
        return {place for (place,) in others}, self.file.totals.rows - own

    def release(self, places: list[int], allowance: int | None) -> None:
        """Writes rows down for good. Raises rather than pass the allowance."""
        if not places:
            return
        with self.file.writing() as db:
            added = db.executemany(
                "INSERT OR IGNORE INTO released (fingerprint, place, job) VALUES (?, ?, ?)",
                ((self.fingerprint, place, self.number) for place in places),
            ).rowcount
            db.execute("UPDATE totals SET rows = rows + ?", (added,))
            # Only a center that reuses a job's id for other questions can get this far.
            if added and allowance is not None and self.file.totals.rows + added > allowance:
                raise InputError(f"this site's allowance of {allowance} rows is spent")

    def spent(self) -> float:
        """Returns what all of the site's jobs have spent, in standard jobs."""
        return self.file.totals.spent

    def knows(self, digest: bytes) -> bool:
        """Returns whether some job has been given this answer."""
        query = "SELECT 1 FROM answers WHERE digest = ?"
        return self.file.db.execute(query, (digest,)).fetchone() is not None

    def recall(self, context: bytes) -> tuple[bytes, bytes] | None:
        """Returns the digest and the content of the answer that was given in this context."""
        query = "SELECT digest, content FROM contents WHERE context = ?"
        row = self.file.db.execute(query, (context,)).fetchone()
        return (row[0], zlib.decompress(row[1])) if row else None

    def record(self, answers: Sequence[AnswerRecord], limit: float | None) -> None:
        """Writes down all of the answers, or none. One that was given before costs nothing."""
        new_answers = [answer for answer in answers if not self._is_replayed(answer)]
        if not new_answers:
            return
        with self.file.writing() as db:
            for answer in new_answers:
                self._check_one_answer(answer)
                if answer.cost.amount > 0 and not self.knows(answer.digest):
                    self._charge(answer.cost, limit)
                db.execute(
                    "INSERT INTO answers VALUES (?, ?, ?, ?, ?)",
                    (self.job, answer.number, answer.seal, answer.digest, answer.question),
                )
                self._keep_content(answer)

    def _keep_content(self, answer: AnswerRecord) -> None:
        """Keeps an answer for `recall`, until the latest job that gave it is pruned.

        Ledgers in memory keep none, since one process computes the same bits every time.
        """
        if self.file.folder and answer.content is not None:
            row = answer.context, self.job, answer.digest, zlib.compress(answer.content, level=1)
            self.file.db.execute("REPLACE INTO contents VALUES (?, ?, ?, ?)", row)

    def _is_replayed(self, answer: AnswerRecord) -> bool:
        """Returns whether this job gave the answer before. Raises if it gave another instead."""
        query = "SELECT seal, digest FROM answers WHERE job = ? AND number = ?"
        row = self.file.db.execute(query, (self.job, answer.number)).fetchone()
        if row is None:
            return False
        seal, digest = row
        fault = "this job has had another question in this one's place, or another table"
        require(seal == answer.seal, fault)
        fault = "a replay of this job gave another answer than before: submit the job again"
        require(digest == answer.digest, fault)
        return True

    def _check_one_answer(self, answer: AnswerRecord) -> None:
        """Raises if the same question, after the same posts, has had another answer.

        Otherwise a center could repeat one site's answer for free while it drew fresh noise from
        the others, and average their part of the noise away.
        """
        query = "SELECT 1 FROM answers WHERE question = ? AND digest != ?"
        other = self.file.db.execute(query, (answer.question, answer.digest)).fetchone()
        require(other is None, "an identical job had another answer here: give this one a --seed")

    def _charge(self, cost: Cost, limit: float | None) -> None:
        """Adds a cost to its stage's account, and the rise in its dearest part to the total."""
        db = self.file.db
        dearest = "SELECT coalesce(max(spent), 0) FROM costs WHERE job = ? AND stage = ?"
        (before,) = db.execute(dearest, (self.job, cost.stage)).fetchone()
        db.executemany(
            """INSERT INTO costs VALUES (?, ?, ?, ?)
                ON CONFLICT DO UPDATE SET spent = spent + excluded.spent""",
            [(self.job, cost.stage, part, cost.amount) for part in cost.parts],
        )
        (after,) = db.execute(dearest, (self.job, cost.stage)).fetchone()
        (spent,) = db.execute("SELECT spent FROM totals").fetchone()
        if passes_limit(spent + after - before, limit):
            raise OverLimitError(self.spent(), limit)
        db.execute("UPDATE totals SET spent = spent + ?", (after - before,))
