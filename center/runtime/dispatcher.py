"""Carries a job's questions to the players and waits for the replies, through any fault."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

from copac.center.runtime.roster import Connection, Roster
from copac.center.runtime.store import Store
from copac.common import pb

CHECK_SECONDS = 0.1  # how often the sites that have not answered are checked on

Answer: TypeAlias = pb.Answer | str
"""A site's replies, or the reason why it is dropped."""


@dataclass(frozen=True)
class Timeouts:
    grace: float = 120  # seconds that a site may stay away
    step: float = 3600  # seconds that it may take over one reply


@dataclass
class OpenBatch:
    """The posts for one site. Sites share them, and each gets its own frame only as it is sent."""

    posts: list[pb.Post] = field(default_factory=list)
    position: int = 0  # of the last post
    limit: int | None = None
    last: bool = False

    def frames(self, job: str, with_posts: bool = True) -> Iterator[pb.Frame]:
        """Yields the one frame, and keeps no reference to it, which would outlast its sending."""
        yield self._frame(job, self.posts if with_posts else [])

    def _frame(self, job: str, posts: list[pb.Post]) -> pb.Frame:
        frame = pb.Frame(job=job, position=self.position)
        frame.batch.CopyFrom(pb.Batch(limit=self.limit, last=self.last))
        frame.batch.posts.extend(posts)
        return frame


class Dispatcher:
    """Makes one job's round trips. It resends what a site missed, or says why it is dropped."""

    def __init__(self, job: str, roster: Roster, store: Store, timeouts: Timeouts) -> None:
        self._job = job
        self._roster = roster
        self._store = store
        self._timeouts = timeouts
        self.hellos = store.members(job)
        self._began = time.monotonic()
        self._asked: dict[str, OpenBatch] = {}  # the batch of each site that has yet to answer
        self._answers: dict[str, Answer] = {}
        self._complete = asyncio.Event()
        roster.listeners[job] = self._receive

    async def gather(
        self, batches: Mapping[str, OpenBatch], meanwhile: Callable[[], None]
    ) -> dict[str, Answer]:
        """Sends batches that are in the store already, and waits for an answer to each.

        It calls `meanwhile` now and then as it waits.
        """
        self._asked = dict(batches)
        self._answers = {}
        self._complete.clear()
        deadline = time.monotonic() + self._timeouts.step
        for site, batch in batches.items():
            connection = self._roster.connections.get(site)
            if connection and self._job in connection.jobs and not connection.left:
                connection.outbox.put_nowait(batch.frames(self._job))
        while True:
            for site in list(self._asked):
                self._check_on(site, deadline)
            if not self._asked:
                return self._answers
            with suppress(TimeoutError):
                async with asyncio.timeout(CHECK_SECONDS):
                    await self._complete.wait()
            if self._asked:
                meanwhile()

    def _check_on(self, site: str, deadline: float) -> None:
        """Drops a site that cannot answer any more, or catches up one that has just connected."""
        connection = self._roster.connections.get(site)
        now = time.monotonic()
        timeouts = self._timeouts
        if connection and connection.fault and self._job in connection.jobs:
            self._record(site, f"it broke the protocol: {connection.fault}")
        elif connection is None or connection.left:
            away_since = self._began
            if connection and connection.left:
                away_since = max(away_since, connection.left)
            if now - away_since > timeouts.grace:
                self._record(site, f"it stayed away for more than {timeouts.grace:g} s (--grace)")
        elif connection.hello.fingerprint != self.hellos[site].fingerprint:
            self._record(site, "it came back with a changed table or changed site options")
        elif now > deadline:
            self._record(site, f"it gave no reply within {timeouts.step:g} s (--step-timeout)")
        elif self._job not in connection.jobs:
            connection.jobs.add(self._job)
            connection.outbox.put_nowait(self._backlog(connection, self._asked[site]))

    def _backlog(self, connection: Connection, question: OpenBatch) -> Iterator[pb.Frame]:
        """Yields the batches that a player has missed, and then the open one."""
        name = connection.hello.name
        cursor = connection.hello.cursors.get(self._job, 0)
        missed = pb.Frame(job=self._job)
        start = cursor if cursor <= question.position else 0
        for entry in self._store.entries(self._job, start, with_rows=True):
            if entry.position >= question.position:
                break
            if name not in entry.sites:
                continue
            if not entry.HasField("replied"):
                missed.position = entry.position
                missed.batch.posts.append(entry.told if entry.HasField("told") else entry.asked)
            elif missed.position:  # the site's first reply ends a batch
                missed.batch.answered = True
                yield missed
                missed = pb.Frame(job=self._job)
        # A batch with no posts asks for the last replies again.
        yield from question.frames(self._job, with_posts=cursor != question.position)

    def _receive(self, site: str, frame: pb.Frame) -> None:
        """Takes an answer. A late or repeated one is to no open question, and is passed over."""
        question = self._asked.get(site)
        caught_up = self._job in self._roster.connections[site].jobs
        if question is None or not caught_up:
            return
        if frame.HasField("answer") and frame.position == question.position:
            self._record(site, frame.answer)

    def _record(self, site: str, answer: Answer) -> None:
        if isinstance(answer, str):
            self._roster.dismiss(self._job, [site])
        self._answers[site] = answer
        del self._asked[site]
        if not self._asked:
            self._complete.set()
