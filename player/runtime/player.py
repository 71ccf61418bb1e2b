"""A player: batches of posts in, replies out, whatever carries them."""

import hashlib
import importlib
import logging
import pkgutil
import re
from collections.abc import Callable, Sequence
from typing import TypeAlias

from google.protobuf.message import Message

from copac.common import limits, pb
from copac.common.data.schema import MISSING, Schema
from copac.common.errors import CopacError, InputError, MalformedError, require
from copac.common.models.file import ModelFile, certificate
from copac.common.protocol.convert import settings_from_wire
from copac.common.protocol.envelope import is_finite, unwrap, wrap
from copac.common.settings import Settings, SiteOptions, check_name
from copac.player import queries as handlers
from copac.player.jobs.site import HANDLERS, Site
from copac.player.privacy.allowance import Policy
from copac.player.runtime.state import State
from copac.player.tables.source import Source

log = logging.getLogger(__name__)

Audit: TypeAlias = Callable[[str, pb.Frame, pb.Frame | None], None]
"""Called with the job, a batch and the reply that is about to leave, if one is."""

for module in pkgutil.iter_modules(handlers.__path__, f"{handlers.__name__}."):
    importlib.import_module(module.name)


class Player:
    def __init__(
        self,
        name: str,
        source: Source,
        options: SiteOptions,
        state: State,
        audit: Audit | None = None,
    ) -> None:
        self.name = check_name(name)
        self.source = source
        self.options = options
        self.state = state
        self._audit = audit
        self._job, self._cursor = "", 0
        self.dismissed: str | None = None  # the job in which the center wants no more replies
        self._work: Work | None = None
        self._reply = pb.Reply()

    def hello(self) -> pb.Frame:
        options = self.options
        hello = pb.Hello(
            protocol=limits.PROTOCOL,
            name=self.name,
            rows=self.source.rows,
            columns=self.source.columns,
            fingerprint=hashlib.sha256(self.source.fingerprint + terms(options)).digest()[:8],
            share_rows=options.share_rows,
            share_with_everyone=options.share_with == "everyone",
            noise=options.noise,
            job=self._job,
            cursor=self._cursor,
        )
        return pb.Frame(hello=hello)

    def answer(self, frame: pb.Frame) -> pb.Frame | None:
        """A batch that comes twice is worked through once."""
        batch = frame.batch
        if batch.posts and frame.job:
            self._job, self._cursor, self._work = frame.job, 0, Work(self, frame.job)
        if batch.posts and frame.position > self._cursor:
            self._reply = wrap(self._work_through(batch.posts), pb.Reply)
            self._cursor = frame.position
        reply = None
        if frame.position == self._cursor and not batch.answered and self._job != self.dismissed:
            reply = pb.Frame(position=frame.position, job=frame.job, reply=self._reply)
            if batch.HasField("limit") and self._reply.ByteSize() > batch.limit:
                reply.reply.too_large.SetInParent()
        if self._audit:
            self._audit(self._job, frame, reply)
        return reply

    def _work_through(self, posts: Sequence[pb.Post]) -> Message:
        try:
            if self._work is None:
                raise MalformedError("a post came outside any job")
            *_, reply = (self._work.handle(unwrap(post)) for post in posts)
            if reply is None:
                raise MalformedError("a batch does not end in a question")
            require(reply.ByteSize() < limits.MESSAGE_BYTES - 64, "the reply would be too large")
            if isinstance(reply, pb.Outcome):
                log.info("model kept", extra={"site": self.name, "job": self._job})
                self._work = None
            return reply
        except CopacError as error:
            log.info("job refused", extra={"site": self.name, "job": self._job, "reason": error})
            refusal = pb.Refusal(reason=str(error), bad_input=isinstance(error, InputError))
        except Exception as error:
            # The error's text may quote the table, so it stays in the site's own log.
            log.exception("unexpected error", extra={"site": self.name, "job": self._job})
            refusal = pb.Refusal(reason=f"its player met a {type(error).__name__}: see its log")
        self._work = None
        return refusal


class Work:
    """One job at one site, from its start to its model file."""

    def __init__(self, player: Player, job: str) -> None:
        self._player = player
        self._job = job
        self._terms: tuple[Settings, int] | None = None
        self._site: Site | None = None

    def handle(self, post: Message) -> Message | None:
        require(is_finite(post), "a post holds a number that is not finite")
        if isinstance(post, pb.Start) and self._terms is None:
            return self._start(post)
        if isinstance(post, pb.Agree) and self._terms and self._site is None:
            self._site = self._open(*self._terms, Schema(post.schema))
            return None
        if isinstance(post, pb.Restart) and self._site:
            self._site.model = None
            return None
        if self._site is None or type(post) not in HANDLERS:
            raise MalformedError(f"a {type(post).__name__} post came out of turn")
        reply = HANDLERS[type(post)](self._site, post)
        if isinstance(reply, pb.Outcome):
            reply.earlier_jobs = self._site.earlier_jobs
            self._keep(self._site, reply)
        return reply

    def _start(self, post: pb.Start) -> pb.Offer:
        require(re.fullmatch(limits.JOB_ID, self._job), "the job's id is malformed")
        require(post.sites > 0 and post.cuts < MISSING, "the job's terms are out of range")
        settings = settings_from_wire(post.settings)
        self._terms = settings, post.sites
        return self._player.source.offer(settings, post.cuts)

    def _open(self, settings: Settings, sites: int, schema: Schema) -> Site:
        player = self._player
        reservoir = player.source.open(settings, schema)
        ledger = player.state.ledger(self._job, player.source.fingerprint)
        policy = Policy(player.options, settings, ledger, reservoir.places)
        return Site(
            player.name,
            player.options,
            settings,
            sites,
            schema,
            reservoir,
            policy,
            ledger.earlier_jobs,
        )

    def _keep(self, site: Site, outcome: pb.Outcome) -> None:
        model = site.model
        if model is None:
            raise MalformedError("the job ended without a model")
        wire = pb.Schema()
        wire.CopyFrom(site.schema.wire)
        wire.label.categories[:] = map(self._player.source.spell, site.schema.classes)
        proof = certificate(site.name, outcome, site.settings, site.options.noise)
        self._player.state.keep(self._job, ModelFile(Schema(wire), model, proof).dumps())


def terms(options: SiteOptions) -> bytes:
    """The options that a replay depends on and that the table's fingerprint does not cover."""
    return repr((options.share_rows, options.share_with, options.noise, options.min_group)).encode()
