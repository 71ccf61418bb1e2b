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

Answer: TypeAlias = pb.Answer | str
"""A site's replies, or the reason why it is dropped."""


@dataclass(frozen=True)
class Timeouts:
    grace: float = 120  # seconds that a site may stay away
    step: float = 3600  # seconds that it may take over one reply


class Dispatcher:
    def __init__(self, job: str, roster: Roster, store: Store, timeouts: Timeouts) -> None:
        self._job, self._roster, self._store, self._timeouts = job, roster, store, timeouts
        self.hellos = store.members(job)
        self._began = time.monotonic()
        self._asked: dict[str, pb.Frame] = {}
        self._answers: dict[str, Answer] = {}
        self._complete = asyncio.Event()
        roster.listeners[job] = self._receive

    async def gather(
        self, batches: Mapping[str, pb.Frame], meanwhile: Callable[[], None]
    ) -> dict[str, Answer]:
        """Sends batches that are in the store already, and waits for an answer to each."""
        self._asked, self._answers = dict(batches), {}
        self._complete.clear()
        deadline = time.monotonic() + self._timeouts.step
        for site, batch in batches.items():
            connection = self._roster.connections.get(site)
            if connection and self._job in connection.jobs and not connection.left:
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

    def _attend(self, site: str, deadline: float) -> None:
        connection, now, timeouts = (
            self._roster.connections.get(site),
            time.monotonic(),
            self._timeouts,
        )
        if connection and connection.fault and self._job in connection.jobs:
            self._settle(site, f"it broke the protocol: {connection.fault}")
        elif connection is None or connection.left:
            if now - max(self._began, (connection and connection.left) or 0) > timeouts.grace:
                self._settle(site, f"it stayed away for more than {timeouts.grace:g} s (--grace)")
        elif connection.hello.fingerprint != self.hellos[site].fingerprint:
            self._settle(site, "it came back with a changed table or changed site options")
        elif now > deadline:
            self._settle(site, f"it gave no reply within {timeouts.step:g} s (--step-timeout)")
        elif self._job not in connection.jobs:
            connection.jobs.add(self._job)
            connection.outbox.put_nowait(self._backlog(connection, self._asked[site]))

    def _backlog(self, connection: Connection, question: pb.Frame) -> Iterator[pb.Frame]:
        """All that the player has missed, ending with the question."""
        name, cursor = connection.hello.name, connection.hello.cursors.get(self._job, 0)
        if cursor == question.position:
            question = pb.Frame.FromString(question.SerializeToString())
            question.batch.ClearField("posts")
        missed = pb.Frame(job=self._job)
        start = cursor if cursor <= question.position else 0
        for entry in self._store.entries(self._job, start, with_rows=True):
            if entry.position >= question.position:
                break
            if name in entry.sites and not entry.HasField("replied"):
                missed.position = entry.position
                missed.batch.posts.append(entry.told if entry.HasField("told") else entry.asked)
            elif name in entry.sites and missed.position:
                missed.batch.answered = True
                yield missed
                missed = pb.Frame(job=self._job)
        yield question

    def _receive(self, site: str, frame: pb.Frame) -> None:
        """Takes an answer. A late or repeated one is to no open question, and is passed over."""
        question = self._asked.get(site)
        caught_up = self._job in self._roster.connections[site].jobs
        if (
            question
            and caught_up
            and frame.HasField("answer")
            and frame.position == question.position
        ):
            self._settle(site, frame.answer)

    def _settle(self, site: str, answer: Answer) -> None:
        if isinstance(answer, str):
            self._roster.dismiss(self._job, [site])
        self._answers[site] = answer
        del self._asked[site]
        if not self._asked:
            self._complete.set()
