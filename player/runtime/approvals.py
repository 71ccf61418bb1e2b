"""The jobs that wait for someone at the site, and what that person has decided."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from sqlite3 import Connection
from typing import Any

from copac.common import pb
from copac.common.errors import InputError
from copac.common.settings.site import SiteOptions
from copac.player.privacy.policy import GRANTS, ROWS, Policy
from copac.player.runtime.state import State

COLUMNS = "job, terms, needs, received, shown, granted, share_rows, rejection, decided, ended"


@dataclass(frozen=True)
class Request:
    """A proposal, with the site's decision so far."""

    job: str
    terms: pb.Proposal
    needs: dict[str, str]  # what goes beyond the standing policy, each with its words
    received: float
    shown: list[str] | None  # the needs that someone has been shown, with the terms
    granted: list[str] | None  # those that were approved
    share_rows: str | None  # the allowance that holds in this job, as `--share-rows` takes it
    rejection: str | None
    decided: float | None
    ended: float | None

    @staticmethod
    def of(job: str, terms: bytes, needs: str, received: float, *rest: Any) -> "Request":
        shown, granted = (text and json.loads(text) for text in rest[:2])
        proposal = pb.Proposal.FromString(terms)
        return Request(job, proposal, json.loads(needs), received, shown, granted, *rest[2:])

    @property
    def approved(self) -> bool:
        covered = self.granted is not None and self.needs.keys() <= set(self.granted)
        return covered and self.rejection is None

    @property
    def waiting(self) -> bool:
        return not self.approved and self.rejection is None and self.ended is None

    def grant(self, options: SiteOptions, policy: Policy) -> tuple[SiteOptions, Policy]:
        """Returns the site's options and policy as they stand in this job alone."""
        if self.share_rows is not None:
            allowance = SiteOptions.parse({"share_rows": self.share_rows}).share_rows
            options = replace(options, share_rows=allowance)
        for need in self.granted or ():
            option_changes, policy_changes = GRANTS[need]
            options, policy = replace(options, **option_changes), replace(policy, **policy_changes)
        return options, policy


class Approvals:
    """The player calls `receive`; the commands call the rest, from processes of their own."""

    def __init__(self, state: State) -> None:
        self._state = state

    def get(self, job: str) -> Request | None:
        query = f"SELECT {COLUMNS} FROM proposals WHERE job = ?"
        row = self._state.db.execute(query, (job,)).fetchone()
        return Request.of(*row) if row else None

    def all(self) -> list[Request]:
        rows = self._state.db.execute(f"SELECT {COLUMNS} FROM proposals ORDER BY received")
        return [Request.of(*row) for row in rows.fetchall()]

    def receive(self, job: str, terms: pb.Proposal, needs: Mapping[str, str]) -> Request:
        """Writes a proposal down. Once someone has seen its terms, the job can have no others."""
        query = f"""INSERT INTO proposals (job, terms, needs, received) VALUES (?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET terms = excluded.terms, needs = excluded.needs, ended = NULL
            WHERE terms = excluded.terms OR (shown IS NULL AND decided IS NULL)
            RETURNING {COLUMNS}"""
        data = terms.SerializeToString(deterministic=True)
        with self._state.writing() as db:
            rows = db.execute(query, (job, data, json.dumps(needs), time.time())).fetchall()
        if not rows:
            raise InputError("the job's terms are not those that this site was shown: run it anew")
        return Request.of(*rows[0])

    def show(self, job: str | None = None) -> list[Request]:
        """Returns the waiting jobs, or one of them, and notes that their terms have been seen."""
        with self._deciding() as db:
            waiting = [r for r in self.all() if r.waiting and job in (None, r.job)]
            seen = ((json.dumps(list(request.needs)), request.job) for request in waiting)
            db.executemany("UPDATE proposals SET shown = ? WHERE job = ?", seen)
        return waiting

    def approve(self, job: str, share_rows: str | None = None) -> Request:
        """Approves a job, and grants it what it was shown to need beyond the standing policy."""
        allowance = SiteOptions.parse({"share_rows": share_rows or 0}).share_rows
        with self._deciding() as db:
            request, released = self._open(job), self._state.totals.rows
            if not request.needs.keys() <= set(request.shown or ()):
                raise InputError(
                    f"job {job} asks for more than this site's policy, in a way that nobody has "
                    "read yet: see `copac pending` first"
                )
            if ROWS in request.needs and allowance is not None and allowance < max(released, 1):
                raise InputError(
                    f"job {job} sends rows: give --share-rows N, the most that may have left this "
                    f"site once it ends. So far {released:,} have"
                )
            db.execute(
                "UPDATE proposals SET granted = ?, share_rows = ?, decided = ? WHERE job = ?",
                (json.dumps(list(request.needs)), share_rows or None, time.time(), job),
            )
            return self._open(job)

    def reject(self, job: str, reason: str = "") -> None:
        """Rejects a job. If it is running, the site leaves it at the next question."""
        with self._deciding() as db:
            self._open(job)
            query = "UPDATE proposals SET rejection = ?, decided = ? WHERE job = ?"
            db.execute(query, (reason, time.time(), job))

    def _open(self, job: str) -> Request:
        request = self.get(job)
        if request is None:
            raise InputError(f"no job {job[:40]!r} has asked this site: see `copac pending`")
        if request.rejection is not None:
            raise InputError(f"job {job} was rejected; the operator can submit it again")
        if request.ended:
            raise InputError(f"job {job} is over")
        return request

    @contextmanager
    def _deciding(self) -> Iterator[Connection]:
        """A transaction in which the player cannot change what is being read."""
        with self._state.db as db:
            db.execute("BEGIN IMMEDIATE")
            self._state.refresh()
            yield db
