"""A player: batches of posts in, replies out, whatever carries them."""

import secrets
from collections.abc import Collection

from copac.common import limits, pb
from copac.common.settings import SiteOptions, check_name
from copac.player.privacy.gate import Audit
from copac.player.privacy.keystream import derive
from copac.player.privacy.policy import SECRET_BYTES, Policy
from copac.player.runtime.job import SiteJob
from copac.player.runtime.state import State
from copac.player.tables.source import Source


class Player:
    """`answer` may run on another thread than the rest."""

    def __init__(
        self,
        name: str,
        source: Source,
        options: SiteOptions,
        state: State,
        audit: Audit | None = None,
        policy: Policy | None = None,
    ) -> None:
        self.name = check_name(name)
        self.source, self.options, self.state, self.audit = source, options, state, audit
        self.policy = policy or Policy(secrets.token_bytes(SECRET_BYTES))
        self.key = derive(self.policy.secret, "site", name)
        self.jobs: dict[str, SiteJob] = {}
        self.dismissed: set[str] = set()  # the jobs in which the center wants no more replies

    def hello(self) -> pb.Frame:
        options = self.options
        hello = pb.Hello(
            protocol=limits.PROTOCOL,
            name=self.name,
            rows=self.source.rows,
            columns=self.source.columns,
            fingerprint=derive(self.key, "digest", self.source.fingerprint, terms(options))[:8],
            share_rows=options.share_rows,
            share_with_everyone=options.share_with == "everyone",
            noise=options.noise,
            cursors={name: job.cursor for name, job in self.jobs.copy().items()},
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
