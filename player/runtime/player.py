"""A player: batches of posts in, replies out, whatever carries them."""

import logging
from collections.abc import Collection

from copac.common import limits, pb
from copac.common.errors import CopacError
from copac.common.protocol.needs import PUBLIC_NEEDS
from copac.common.settings.site import SiteOptions, check_name
from copac.player.privacy.audit import Audit
from copac.player.privacy.keystream import derive
from copac.player.privacy.policy import Policy
from copac.player.privacy.secret import new_secret
from copac.player.runtime import consent
from copac.player.runtime.approvals import Approvals
from copac.player.runtime.job import SiteJob
from copac.player.runtime.local_site import LocalSite
from copac.player.runtime.recovery import check_starts
from copac.player.runtime.state import State, StateError
from copac.player.runtime.table_file import TableFile
from copac.player.tables.source import Source

log = logging.getLogger(__name__)

FINGERPRINT_BYTES = 8


class Player:
    """Answers the center for one site.

    `handle` may run on another thread than `welcome` and `dismiss`, and alone writes the state.
    That is why `jobs` is copied before each loop over it.
    A `TableFile` is checked for changes as each job starts.
    """

    def __init__(
        self,
        name: str,
        source: Source | TableFile,
        options: SiteOptions,
        state: State,
        audit: Audit | None = None,
        policy: Policy | None = None,
    ) -> None:
        self.name = check_name(name)
        self._table = source
        self.options = options
        self.state = state
        self.audit = audit
        self.policy = policy or Policy(new_secret())
        self.key = derive(self.policy.secret, "site", name)
        self.approvals = Approvals(state)
        self.jobs: dict[str, SiteJob] = {}  # the oldest first
        self.dismissed: set[str] = set()  # the jobs in which the center wants no more replies
        self._waiting: set[str] = set()  # the jobs that this process has found to need approval

    @property
    def source(self) -> Source:
        return self._table.source if isinstance(self._table, TableFile) else self._table

    def hello(self) -> pb.Frame:
        """Returns the frame that opens a stream: who the site is, and how far it is in each job."""
        cursors = dict.fromkeys(self.state.unfinished(), 0)
        for name, job in self.jobs.copy().items():
            cursors[name] = job.cursor
        hello = pb.Hello(
            protocol=limits.PROTOCOL,
            name=self.name,
            rows=self.source.rows,
            columns=self.source.columns,
            fingerprint=self._fingerprint(),
            share_rows=self.options.share_rows,
            share_with_everyone=self.options.share_with == "everyone",
            noise=self.options.noise,
            cursors=cursors,
            starts=self.state.totals.starts if self.state.folder else 0,
        )
        return pb.Frame(hello=hello)

    def welcome(self, unfinished: Collection[str]) -> None:
        """Forgets the jobs that ended while the player was away, and who dismissed it before."""
        self.dismissed = set()
        for name in self.jobs.copy():
            if name not in unfinished:
                self.jobs.pop(name, None)

    def dismiss(self, job: str) -> None:
        """Stops a job's replies from leaving, even one that is being computed."""
        self.dismissed.add(job)
        self.jobs.pop(job, None)

    def handle(self, frame: pb.Frame) -> pb.Frame | None:
        """Acts on a frame from the center, and returns the frame that answers it, if any."""
        if frame.HasField("welcome"):
            check_starts(self.state, frame.welcome.starts)
            ended_meanwhile = self.state.unfinished() - set(frame.welcome.jobs)
            self.state.end(*ended_meanwhile)
            return None
        if frame.HasField("dismiss"):
            self._waiting.discard(frame.job)
            self.state.end(frame.job)
            return None
        if frame.HasField("proposal"):
            reply = self.consider(frame.job, frame.proposal)
            return pb.Frame(job=frame.job, position=frame.position, consent=reply)
        return self.answer(frame)

    def consider(self, job: str, proposal: pb.Proposal) -> pb.Consent:
        """Says whether the site would take part in a job. If it is starting, checks the table."""
        try:
            if proposal.starting:
                self.state.count_start()
                self.jobs.pop(job, None)  # a center that was restored may start a job again
                if isinstance(self._table, TableFile):
                    self.jobs = dict(self._running_jobs())  # an ended one would keep the old table
                    self._table.current()
            is_new = job not in self._waiting
            self._waiting.discard(job)
            request = consent.awaited(self._site(), self.approvals, job, proposal, is_new)
            if request:
                self._waiting.add(job)
                named = [need for need in request.needs if need in PUBLIC_NEEDS]
                return pb.Consent(waiting=True, needs=named)
        except StateError:
            raise
        except CopacError as error:
            log.info("job refused", extra={"site": self.name, "job": job, "reason": error})
            return pb.Consent(refusal=str(error))
        if proposal.starting:
            return pb.Consent(hello=self.hello().hello)
        return pb.Consent()

    def answer(self, frame: pb.Frame) -> pb.Frame | None:
        """Answers a batch. One that comes twice is worked through once."""
        if frame.job in self.dismissed:
            return None
        posts = frame.batch.posts
        job = self.jobs.get(frame.job)
        from_the_start = len(posts) > 0 and posts[0].setup.HasField("start")
        if job is None or from_the_start:
            job = self._add_job(frame.job)
        if posts and frame.position > job.cursor:
            job.work_through(frame)

        # The other thread may have dropped the job while it was computing.
        dropped = frame.job in self.dismissed or self.jobs.get(frame.job) is not job
        wanted = frame.position == job.cursor and not frame.batch.answered and not dropped
        return job.outbox.answer(frame, wanted)

    def _add_job(self, name: str) -> SiteJob:
        """Opens a job, and forgets those that have ended, and the oldest if there are too many."""
        room_for_others = limits.JOBS_AT_A_SITE - 1
        jobs = dict(self._running_jobs()[-room_for_others:])
        new_job = SiteJob(name, self._site(), self.approvals, self.audit)
        self.jobs = jobs | {name: new_job}
        return new_job

    def _running_jobs(self) -> list[tuple[str, SiteJob]]:
        return [(name, job) for name, job in self.jobs.copy().items() if not job.ended]

    def _site(self) -> LocalSite:
        return LocalSite(
            name=self.name,
            key=self.key,
            source=self.source,
            options=self.options,
            policy=self.policy,
            state=self.state,
        )

    def _fingerprint(self) -> bytes:
        """Returns a keyed digest of the table, and of the other options that a replay rests on."""
        options = self.options
        rules = options.share_rows, options.share_with, options.noise, options.min_group
        terms = repr((options.label, *rules))
        return derive(self.key, "digest", self.source.fingerprint, terms)[:FINGERPRINT_BYTES]
