"""Asks a job's sites for their consent, before it starts."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from copac.center.runtime.roster import Connection, Roster
from copac.common import pb

ASK_AGAIN_SECONDS = 1


@dataclass(eq=False)
class Question:
    frame: pb.Frame
    connection: Connection
    asked: float = field(default_factory=time.monotonic)
    consent: pb.Consent | None = None


class Canvass:
    """Each site sees the terms as early as it can, and is asked again while someone there decides.

    Once none is deciding and all are free, a last round has each check its table. Only that round
    keeps the sites from other jobs. `shown` is given the sites that someone is asked to approve.
    """

    def __init__(
        self, job: str, start: pb.Start, roster: Roster, shown: Callable[[Sequence[str]], None]
    ) -> None:
        self._job, self._start, self._roster, self._shown = job, start, roster, shown
        self._questions: dict[str, Question] = {}  # the latest to each site
        self._rounds = 0
        self._began = 0.0
        self.starting: Sequence[str] = ()  # the sites of the last round, while it lasts
        self.silent: set[str] = set()  # those of them that have yet to answer
        self.unapproved: set[str] = set()
        self.refusals: dict[str, str] = {}
        roster.listeners[job] = self._receive

    def advance(self, names: Sequence[str], free: bool) -> dict[str, pb.Hello]:
        """Asks what is due. Returns the sites' fresh hellos once all have agreed to start."""
        if any(self._questions[name].connection.left for name in self.starting):
            self.starting = ()
        if self.starting:
            return {} if self.silent else {name: self._hello(name) for name in self.starting}
        if free and not self.unapproved:
            self.starting, self.silent, self._began = names, set(names), time.monotonic()
            self._ask(names, names)
        elif due := [name for name in names if self._is_due(name)]:
            self._ask(due, names)
        return {}

    def overdue(self, seconds: float) -> list[str]:
        """Names the sites that have left the last round unanswered for so long."""
        late = self.starting and time.monotonic() > self._began + seconds
        return sorted(self.silent) if late else []

    def withdraw(self) -> None:
        """Tells the sites that the job will not run."""
        self.starting, self.unapproved = (), set()
        self._roster.listeners.pop(self._job, None)
        self._roster.dismiss(self._job, self._questions)

    def _hello(self, name: str) -> pb.Hello:
        return self._questions[name].connection.hello

    def _is_due(self, name: str) -> bool:
        connection, last = self._roster.connections.get(name), self._questions.get(name)
        if connection is None or connection.left:
            return False
        if last is None or last.connection is not connection:
            return True
        waiting = last.consent is not None and last.consent.waiting
        return waiting and time.monotonic() > last.asked + ASK_AGAIN_SECONDS

    def _ask(self, due: Sequence[str], names: Sequence[str]) -> None:
        self._rounds += 1
        proposal = pb.Proposal(start=self._start, sites=names, starting=bool(self.starting))
        proposal.start.sites = len(names)
        frame = pb.Frame(job=self._job, position=self._rounds, proposal=proposal)
        for name in due:
            self._questions[name] = question = Question(frame, self._roster.connections[name])
            question.connection.outbox.put_nowait([frame])

    def _receive(self, site: str, frame: pb.Frame) -> None:
        question, consent = self._questions.get(site), frame.consent
        if not (question and frame.HasField("consent")):
            return
        if frame.position != question.frame.position:
            return
        question.consent, deciding = consent, site in self.unapproved
        if consent.HasField("refusal"):
            self.refusals[site] = consent.refusal
        elif consent.waiting:
            self.unapproved.add(site)
            self.starting = ()
            self._shown(question.frame.proposal.sites)
        else:
            self.unapproved.discard(site)
            if question.frame.proposal.starting:
                question.connection.refresh(consent.hello)
                self.silent.discard(site)
        finished = self.starting and not self.silent
        if finished or self.refusals or deciding != consent.waiting:
            self._roster.changed.set()
