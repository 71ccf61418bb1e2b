"""The jobs that wait for someone at the site, and what that person has decided."""

import json
import sqlite3
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from copac.common import pb
from copac.common.errors import InputError
from copac.common.phrases import joined
from copac.common.protocol.convert import settings_from_wire
from copac.common.protocol.needs import Need
from copac.common.settings.site import SiteOptions
from copac.player.privacy.queries import unknown_queries
from copac.player.runtime.state import State


@dataclass(frozen=True, kw_only=True)
class Request:
    """A proposal, with the site's decision so far. Times are in seconds since the epoch."""

    job: str
    terms: pb.Proposal
    needs: dict[str, str]  # each `Need`, with its words
    received: float
    shown: list[str] | None  # the needs that someone has been shown, with the terms
    granted: list[str] | None  # those that were approved
    share_rows: str | None  # the allowance that holds in this job, as `--share-rows` takes it
    rejection: str | None  # the reason, which may be empty, if it was rejected
    decided: float | None
    ended: float | None

    @staticmethod
    def from_row(row: sqlite3.Row) -> "Request":
        return Request(
            job=row["job"],
            terms=pb.Proposal.FromString(row["terms"]),
            needs=json.loads(row["needs"]),
            received=row["received"],
            shown=None if row["shown"] is None else json.loads(row["shown"]),
            granted=None if row["granted"] is None else json.loads(row["granted"]),
            share_rows=row["share_rows"],
            rejection=row["rejection"],
            decided=row["decided"],
            ended=row["ended"],
        )

    @property
    def approved(self) -> bool:
        if self.granted is None or self.rejection is not None:
            return False
        return self.needs.keys() <= set(self.granted)

    @property
    def waiting(self) -> bool:
        return not self.approved and self.rejection is None and self.ended is None

    def why_unreadable(self) -> str | None:
        """Says why this release cannot show the terms in full, as when another one stored them."""
        every = (self.terms.start, *self.terms.start.stages)
        unknown = [name for terms in every for name in unknown_queries(terms.plan)]
        if unknown:
            names = joined([repr(name) for name in unknown], len(unknown))
            return f"its plan has queries that this release does not know ({names})"
        if _has_unknown_fields(self.terms):
            return "it has options that this release does not know"
        try:
            for terms in every:
                settings_from_wire(terms.settings)
        except InputError as error:
            return f"this release does not take its options ({error})"
        return None


def _has_unknown_fields(terms: pb.Proposal) -> bool:
    known_part = pb.Proposal()
    known_part.CopyFrom(terms)
    known_part.DiscardUnknownFields()
    return known_part.ByteSize() != terms.ByteSize()


def parse_share_rows(text: str) -> int | None:
    """Reads an allowance as `--share-rows` takes it. None stands for all."""
    return SiteOptions.parse({"share_rows": text}).share_rows


def lets_rows_leave(allowance: int | None, released: int) -> bool:
    """Returns whether a site that has released so many rows may join a job that sends rows."""
    return allowance is None or (allowance > 0 and allowance >= released)


class Approvals:
    """The player calls `receive` and `forget`; the commands call the rest, in other processes."""

    def __init__(self, state: State) -> None:
        self._state = state

    def get(self, job: str) -> Request | None:
        found = self._requests("SELECT * FROM proposals WHERE job = ?", (job,))
        return found[0] if found else None

    def all(self) -> list[Request]:
        return self._requests("SELECT * FROM proposals ORDER BY received")

    def receive(self, job: str, terms: pb.Proposal, needs: Mapping[str, str]) -> Request:
        """Writes a proposal down. Once someone has seen its terms, the job can have no others."""
        query = """INSERT INTO proposals (job, terms, needs, received) VALUES (?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET terms = excluded.terms, needs = excluded.needs, ended = NULL
            WHERE terms = excluded.terms OR (shown IS NULL AND decided IS NULL)
            RETURNING *"""
        serialized = terms.SerializeToString(deterministic=True)
        with self._state.writing():
            written = self._requests(query, (job, serialized, json.dumps(needs), time.time()))
        if not written:
            raise InputError("the job's terms are not those that this site was shown: run it anew")
        return written[0]

    def forget(self, job: str) -> None:
        """Deletes a job's request, unless someone has rejected it."""
        with self._state.writing() as db:
            db.execute("DELETE FROM proposals WHERE job = ? AND rejection IS NULL", (job,))

    def show(self) -> list[Request]:
        """Returns the waiting jobs, and notes that their terms have been seen."""
        with self._state.visiting() as db:
            waiting = [request for request in self.all() if request.waiting]
            for request in waiting:
                db.execute(
                    "UPDATE proposals SET shown = ? WHERE job = ?",
                    (json.dumps(list(request.needs)), request.job),
                )
        return waiting

    def approve(self, job: str, share_rows: str | None = None) -> Request:
        """Approves a job, and grants it what it was shown to need beyond the standing policy."""
        allowance = parse_share_rows(share_rows or "0")
        with self._state.visiting() as db:
            request = self._decidable(job)
            fault = request.why_unreadable()
            if fault:
                raise InputError(
                    f"job {job} cannot be approved, as {fault}: the operator can submit it again"
                )
            if not request.needs.keys() <= set(request.shown or ()):
                raise InputError(
                    f"job {job} asks for more than this site's policy, in a way that nobody has "
                    "read yet: see `copac pending` first"
                )
            released = self._state.totals.rows
            if Need.ROWS in request.needs and not lets_rows_leave(allowance, released):
                raise InputError(
                    f"job {job} sends rows: give --share-rows N, the most that may have left this "
                    f"site once it ends. So far {released:,} have"
                )
            db.execute(
                "UPDATE proposals SET granted = ?, share_rows = ?, decided = ? WHERE job = ?",
                (json.dumps(list(request.needs)), share_rows or None, time.time(), job),
            )
            return self._decidable(job)

    def reject(self, job: str, reason: str = "") -> None:
        """Rejects a job. If it is running, the site leaves it at the next question."""
        with self._state.visiting() as db:
            self._decidable(job)
            db.execute(
                "UPDATE proposals SET rejection = ?, decided = ? WHERE job = ?",
                (reason, time.time(), job),
            )

    def _decidable(self, job: str) -> Request:
        """Returns a job's request. Raises unless someone can still decide on it."""
        request = self.get(job)
        if request is None:
            raise InputError(f"no job {job[:40]!r} has asked this site: see `copac pending`")
        if request.rejection is not None:
            raise InputError(f"job {job} was rejected; the operator can submit it again")
        if request.ended:
            raise InputError(f"job {job} is over")
        return request

    def _requests(self, query: str, parameters: Sequence[object] = ()) -> list[Request]:
        cursor = self._state.db.cursor()
        cursor.row_factory = sqlite3.Row
        return [Request.from_row(row) for row in cursor.execute(query, parameters).fetchall()]
