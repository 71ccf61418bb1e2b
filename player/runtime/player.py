"""A player: batches of posts in, replies out, whatever carries them."""

import logging
import secrets
from collections.abc import Callable, Collection

from copac.common import limits, pb
from copac.common.errors import CopacError
from copac.common.settings.site import SiteOptions, check_name
from copac.player.privacy.gate import Audit
from copac.player.privacy.keystream import derive
from copac.player.privacy.policy import SECRET_BYTES, Policy
from copac.player.runtime import consent
from copac.player.runtime.approvals import Approvals
from copac.player.runtime.job import SiteJob
from copac.player.runtime.recovery import check_starts
from copac.player.runtime.state import State, StateError
from copac.player.tables.source import Source

log = logging.getLogger(__name__)


class Player:
    """`handle` may run on another thread than the rest, and alone writes the state.

    `current` returns the site's table as it is now, where that can change between jobs.
    """

    def __init__(
        self,
        name: str,
        source: Source,
        options: SiteOptions,
        state: State,
        audit: Audit | None = None,
        policy: Policy | None = None,
        current: Callable[[], Source] | None = None,
    ) -> None:
        self.name = check_name(name)
        self.source, self.options, self.state, self.audit = source, options, state, audit
        self.policy = policy or Policy(secrets.token_bytes(SECRET_BYTES))
        self.key = derive(self.policy.secret, "site", name)
        self.approvals, self._current = Approvals(state), current
        self.jobs: dict[str, SiteJob] = {}
        self.dismissed: set[str] = set()  # the jobs in which the center wants no more replies

    def hello(self) -> pb.Frame:
        options, cursors = self.options, dict.fromkeys(self.state.unfinished(), 0)
        hello = pb.Hello(
            protocol=limits.PROTOCOL,
            name=self.name,
            rows=self.source.rows,
            columns=self.source.columns,
            fingerprint=derive(self.key, "digest", self.source.fingerprint, terms(options))[:8],
            share_rows=options.share_rows,
            share_with_everyone=options.share_with == "everyone",
            noise=options.noise,
            cursors=cursors | {name: job.cursor for name, job in self.jobs.copy().items()},
            starts=self.state.totals.starts if self.state.folder else 0,
        )
        return pb.Frame(hello=hello)

    def welcome(self, unfinished: Collection[str]) -> None:
        """Forgets the jobs that ended while the player was away, and who dismissed it before."""
        self.dismissed = set()
        for name in self.jobs.copy().keys() - unfinished:
            self.jobs.pop(name, None)

    def dismiss(self, job: str) -> None:
        self.dismissed.add(job)
        self.jobs.pop(job, None)

    def handle(self, frame: pb.Frame) -> pb.Frame | None:
        """Acts on a frame from the center, and returns the frame that answers it, if any."""
        if frame.HasField("welcome"):
            check_starts(self.state, frame.welcome.starts)
            self.state.end(*self.state.unfinished() - set(frame.welcome.jobs))
        elif frame.HasField("dismiss"):
            self.state.end(frame.job)
        elif frame.HasField("proposal"):
            reply = self.consider(frame.job, frame.proposal)
            return pb.Frame(job=frame.job, position=frame.position, consent=reply)
        else:
            return self.answer(frame)
        return None

    def consider(self, job: str, proposal: pb.Proposal) -> pb.Consent:
        """Says whether the site would take part in a job. If it is starting, checks the table."""
        try:
            if proposal.starting:
                self.state.count_start()
                self.source = self._current() if self._current else self.source
                self.jobs.pop(job, None)  # a center that was restored may start a job again
            if consent.must_wait(self, job, proposal):
                return pb.Consent(waiting=True)
        except StateError:
            raise
        except CopacError as error:
            log.info("job refused", extra={"site": self.name, "job": job, "reason": error})
            return pb.Consent(refusal=str(error))
        return pb.Consent(hello=self.hello().hello if proposal.starting else None)

    def answer(self, frame: pb.Frame) -> pb.Frame | None:
        """Answers a batch. One that comes twice is worked through once."""
        if frame.job in self.dismissed:
            return None
        posts, job = frame.batch.posts, self.jobs.get(frame.job)
        if job is None or (posts and posts[0].setup.HasField("start")):
            running = [(name, old) for name, old in self.jobs.copy().items() if not old.ended]
            job = SiteJob(self, frame.job)
            self.jobs = dict([*running[1 - limits.JOBS_AT_A_SITE :], (frame.job, job)])
        if posts and frame.position > job.cursor:
            job.work_through(frame)
        wanted = frame.position == job.cursor and self.jobs.get(frame.job) is job
        wanted &= not frame.batch.answered and frame.job not in self.dismissed
        return job.gate.answer(frame, wanted)


def terms(options: SiteOptions) -> bytes:
    """The options that a replay depends on and that the table's fingerprint does not cover."""
    return repr((options.share_rows, options.share_with, options.noise, options.min_group)).encode()
