"""Asks a job's sites for their approval, before it starts."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from copac.center.runtime.roster import Connection, Roster
from copac.common import pb
from copac.common.phrases import joined
from copac.common.protocol.needs import PUBLIC_NEEDS

ASK_AGAIN_SECONDS = 1


@dataclass(eq=False)
class SentProposal:
    """A proposal that went to one site, and its answer once that has come."""

    frame: pb.Frame
    connection: Connection
    sent: float = field(default_factory=time.monotonic)
    consent: pb.Consent | None = None


class ApprovalRound:
    """Collects the approval of every site of one job.

    Each site sees the terms as early as it can, and is asked again while someone there decides.
    Once none is deciding and all are free, a final proposal has each check its table. Only that
    keeps the sites from other jobs.

    `on_deciding` is called with the job's sites whenever a person is asked to approve them.
    """

    def __init__(
        self,
        job: str,
        start: pb.Start,
        roster: Roster,
        on_deciding: Callable[[Sequence[str]], None],
    ) -> None:
        self._job = job
        self._start = start
        self._roster = roster
        self._on_deciding = on_deciding
        self._latest: dict[str, SentProposal] = {}  # by site
        self._serial = 0  # numbers the proposals, so that a late answer can be told apart
        self._final_sent = 0.0
        self.starting: Sequence[str] = ()  # the sites of the final proposal, while it is open
        self.unanswered: set[str] = set()  # those of them that have yet to answer
        self.unapproved: set[str] = set()  # the sites where someone is deciding
        self._needs: dict[str, set[str]] = {}  # each `Need` that each of those has named
        self.refusals: dict[str, str] = {}
        roster.listeners[job] = self._receive

    def advance(self, names: Sequence[str], free: bool) -> dict[str, pb.Hello]:
        """Sends the proposals that are due, and returns the sites' hellos once all have agreed."""
        if any(self._latest[name].connection.left for name in self.starting):
            self.starting = ()
        if self.starting:
            if self.unanswered:
                return {}
            return {name: self._latest[name].connection.hello for name in self.starting}
        if free and not self.unapproved:
            self.starting = names
            self.unanswered = set(names)
            self._final_sent = time.monotonic()
            self._propose(names, to=names)
        elif due := [name for name in names if self._is_due(name)]:
            self._propose(names, to=due)
        return {}

    def overdue(self, seconds: float) -> list[str]:
        """Names the sites that have left the final proposal unanswered for so long."""
        if self.starting and time.monotonic() > self._final_sent + seconds:
            return sorted(self.unanswered)
        return []

    def needs(self) -> list[str]:
        """Says, in sentences, what the job needs of the sites that have yet to approve it."""
        sentences = []
        for need, words in PUBLIC_NEEDS.items():
            sites = sorted(site for site in self.unapproved if need in self._needs[site])
            if sites:
                sentences.append(f"At {joined(sites)} it needs {words}.")
        return sentences

    def withdraw(self) -> None:
        """Tells the sites that the job will not run."""
        self.starting = ()
        self.unapproved = set()
        self._roster.listeners.pop(self._job, None)
        self._roster.dismiss(self._job, self._latest)

    def _is_due(self, name: str) -> bool:
        """Whether a site has yet to see the terms on this connection, or should be asked again."""
        connection = self._roster.connections.get(name)
        if connection is None or connection.left:
            return False
        latest = self._latest.get(name)
        if latest is None or latest.connection is not connection:
            return True
        deciding = latest.consent is not None and latest.consent.waiting
        return deciding and time.monotonic() > latest.sent + ASK_AGAIN_SECONDS

    def _propose(self, names: Sequence[str], to: Sequence[str]) -> None:
        self._serial += 1
        proposal = pb.Proposal(start=self._start, sites=names, starting=bool(self.starting))
        proposal.start.sites = len(names)
        frame = pb.Frame(job=self._job, position=self._serial, proposal=proposal)
        for name in to:
            connection = self._roster.connections[name]
            self._latest[name] = SentProposal(frame, connection)
            connection.outbox.put_nowait([frame])

    def _receive(self, site: str, frame: pb.Frame) -> None:
        """Takes a site's answer to its latest proposal, and wakes the scheduler if it matters."""
        latest = self._latest.get(site)
        if latest is None or not frame.HasField("consent"):
            return
        if frame.position != latest.frame.position:
            return
        consent = frame.consent
        latest.consent = consent
        was_deciding = site in self.unapproved
        if consent.HasField("refusal"):
            self.refusals[site] = consent.refusal
        elif consent.waiting:
            self.unapproved.add(site)
            self._needs[site] = PUBLIC_NEEDS.keys() & consent.needs
            self.starting = ()
            self._on_deciding(latest.frame.proposal.sites)
        else:
            self.unapproved.discard(site)
            if latest.frame.proposal.starting:
                latest.connection.refresh(consent.hello)
                self.unanswered.discard(site)
        all_agreed = self.starting and not self.unanswered
        if all_agreed or self.refusals or was_deciding != consent.waiting:
            self._roster.changed.set()
