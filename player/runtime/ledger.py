"""A site's ledgers of released rows and of privacy spent, as one job reads and writes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from copac.common.errors import InputError, require
from copac.player.privacy.accountant import Record, over_limit

if TYPE_CHECKING:
    from copac.player.runtime.state import State


@dataclass(frozen=True)
class JobLedger:
    """A row is a place in a table. A changed table's rows all count as new ones."""

    state: "State"
    job: int
    fingerprint: bytes
    name: str

    @property
    def earlier_jobs(self) -> int:
        query = """SELECT (SELECT count(*) FROM jobs WHERE number < ? AND fingerprint = ?)
            + (SELECT total(jobs) FROM pruned WHERE fingerprint = ?)"""
        key = self.job, self.fingerprint, self.fingerprint
        return int(self.state.db.execute(query, key).fetchone()[0])

    def before(self) -> tuple[set[int], int]:
        db, others = self.state.db, "SELECT place FROM released WHERE fingerprint = ? AND job != ?"
        (own,) = db.execute("SELECT count(*) FROM released WHERE job = ?", (self.job,)).fetchone()
        places = {place for (place,) in db.execute(others, (self.fingerprint, self.job))}
        return places, self.state.totals.rows - own

    def release(self, rows: list[int], allowance: int | None) -> None:
        if not rows:
            return
        with self.state.writing() as db:
            added = db.executemany(
                "INSERT OR IGNORE INTO released VALUES (?, ?, ?)",
                ((self.fingerprint, place, self.job) for place in rows),
            ).rowcount
            db.execute("UPDATE totals SET rows = rows + ?", (added,))
            # Only a center that reuses a job's id for other questions can get this far.
            if added and allowance is not None and self.state.totals.rows + added > allowance:
                raise InputError(f"this site's allowance of {allowance} rows is spent")

    def spent(self) -> float:
        return self.state.totals.spent

    def knows(self, digest: bytes) -> bool:
        query = "SELECT 1 FROM answers WHERE digest = ?"
        return bool(self.state.db.execute(query, (digest,)).fetchone())

    def record(self, answers: Sequence[Record], limit: float) -> None:
        if not (answers := [answer for answer in answers if not self._is_sealed(answer)]):
            return
        with self.state.writing() as db:
            for answer in answers:
                if any(answer.costs) and not self.knows(answer.digest):
                    self._charge(answer.costs, limit)
                db.execute("INSERT INTO answers VALUES (?, ?, ?, ?)", (self.name, *answer[:3]))

    def _is_sealed(self, answer: Record) -> bool:
        """Whether the job has given this answer before. Raises if it gave another in its place."""
        query = "SELECT seal FROM answers WHERE job = ? AND number = ?"
        sealed = self.state.db.execute(query, (self.name, answer.number)).fetchone()
        fault = "this job has had another question in this one's place, or another table"
        require(sealed in (None, (answer.seal,)), fault)
        return sealed is not None

    def _charge(self, costs: tuple[float, float], limit: float) -> None:
        """A subject is among a job's training rows or its steering rows, so the larger counts."""
        db, query = (
            self.state.db,
            "SELECT spent, training, steering FROM totals, accounts WHERE job = ?",
        )
        spent, *before = db.execute(query, (self.name,)).fetchone()
        after = before[0] + costs[0], before[1] + costs[1]
        spent += max(after) - max(before)
        if spent > limit + 1e-6:
            raise over_limit(self.spent(), limit)
        db.execute(
            "UPDATE accounts SET training = ?, steering = ? WHERE job = ?", (*after, self.name)
        )
        db.execute("UPDATE totals SET spent = max(spent, ?)", (spent,))
