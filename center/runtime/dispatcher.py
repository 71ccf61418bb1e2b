"""Carries a job's questions to the players and waits for the replies, through any fault."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from copac.center.runtime.roster import Connection, Roster
from copac.center.runtime.store import Store
from copac.common import pb

TICK = 0.1

Answer: TypeAlias = pb.Reply | str
"""A site's reply, or the reason why it is dropped."""


@dataclass(frozen=True)
class Timeouts:
    grace: float = 120  # seconds that a site may stay away
    step: float = 3600  # seconds that it may take over one reply


class Dispatcher:
    def __init__(
        self,
        job: str,
        hellos: Mapping[str, pb.Hello],
        roster: Roster,
        store: Store,
        timeouts: Timeouts,
    ) -> None:
        self._job = job
        self._hellos = hellos
        self._roster = roster
        self._store = store
        self._timeouts = timeouts
        self._began = time.monotonic()
        self._asked: dict[str, pb.Frame] = {}
        self._answers: dict[str, Answer] = {}
        self._complete = asyncio.Event()
        roster.on_reply = self._receive

    async def gather(
        self, batches: Mapping[str, pb.Frame], meanwhile: Callable[[], None]
    ) -> dict[str, Answer]:
        """The batches must be in the store already, since a player that rejoins reads it."""
        self._asked, self._answers = dict(batches), {}
        self._complete.clear()
        deadline = time.monotonic() + self._timeouts.step
        for site, batch in batches.items():
            connection = self._roster.connections.get(site)
            if connection and connection.job == self._job and not connection.left:
                connection.outbox.put_nowait([batch])
        while True:
            for site in list(self._asked):
                self._attend(site, deadline)
            if not self._asked:
                return self._answers
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK):
                    await self._complete.wait()
            if self._asked:
                meanwhile()

    def abandon(self) -> None:
        """Withdraws the open questions of a job that ends early."""
        for site in list(self._asked):
            self._settle(site, "the job ended")

    def _attend(self, site: str, deadline: float) -> None:
        connection, now, timeouts = (
            self._roster.connections.get(site),
            time.monotonic(),
            self._timeouts,
        )
        if connection and connection.fault and connection.job == self._job:
            self._settle(site, f"it broke the protocol: {connection.fault}")
        elif connection is None or connection.left:
            if now - max(self._began, (connection and connection.left) or 0) > timeouts.grace:
                self._settle(site, f"it stayed away for more than {timeouts.grace:g} s (--grace)")
        elif connection.hello.fingerprint != self._hellos[site].fingerprint:
            self._settle(site, "it came back with a changed table or changed site options")
        elif now > deadline:
            self._settle(site, f"it gave no reply within {timeouts.step:g} s (--step-timeout)")
        elif connection.job != self._job:
            connection.job = self._job
            connection.outbox.put_nowait(self._backlog(connection, self._asked[site]))

    def _backlog(self, connection: Connection, question: pb.Frame) -> Iterator[pb.Frame]:
        """All that the player has missed, ending with the question."""
        hello = connection.hello
        cursor = hello.cursor if hello.job == self._job and hello.cursor <= question.position else 0
        if cursor == question.position:
            yield batch_frame([], question.position, question.job, limit_of(question.batch))
            return
        if question.job:
            yield question
            return
        posts = []
        for entry in self._store.entries(self._job, cursor, with_rows=True):
            if entry.position == question.position:
                break
            if hello.name in entry.sites and entry.HasField("told"):
                posts.append(entry.told)
            elif hello.name in entry.sites and entry.HasField("asked"):
                job = "" if cursor else self._job
                frame = batch_frame([*posts, entry.asked], entry.position, job, None)
                frame.batch.answered = True
                yield frame
                posts, cursor = [], entry.position
        yield question

    def _receive(self, site: str, frame: pb.Frame) -> None:
        """A late or repeated reply answers no open question, and is passed over."""
        question = self._asked.get(site)
        caught_up = self._roster.connections[site].job == self._job
        if (
            question
            and caught_up
            and (frame.position, frame.job) == (question.position, question.job)
        ):
            self._settle(site, frame.reply)

    def _settle(self, site: str, answer: Answer) -> None:
        connection = self._roster.connections.get(site)
        if isinstance(answer, str) and connection and not connection.left:
            connection.outbox.put_nowait([pb.Frame(job=self._job, dismiss=pb.Dismiss())])
        self._answers[site] = answer
        del self._asked[site]
        if not self._asked:
            self._complete.set()


def batch_frame(posts: list[pb.Post], position: int, job: str, limit: int | None) -> pb.Frame:
    return pb.Frame(position=position, job=job, batch=pb.Batch(posts=posts, limit=limit))


def limit_of(batch: pb.Batch) -> int | None:
    return batch.limit if batch.HasField("limit") else None
