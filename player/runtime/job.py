"""One job at one site: its gate, its cursor, and the state of its handlers."""

import logging
import re
from functools import partial
from typing import TYPE_CHECKING

from copac.common import limits, pb
from copac.common.errors import CopacError, InputError, MalformedError, require
from copac.common.plugins import import_all
from copac.common.protocol.convert import settings_from_wire
from copac.common.protocol.envelope import is_finite, unwrap
from copac.player.jobs.handlers import HANDLERS, Context
from copac.player.privacy.accountant import Accountant
from copac.player.privacy.allowance import Allowance
from copac.player.privacy.audit import safe_name
from copac.player.privacy.gate import Gate, is_query
from copac.player.privacy.keystream import derive
from copac.player.privacy.masks import Masks
from copac.player.runtime import consent
from copac.player.runtime.state import StateError
from copac.player.tables.trained import TrainedRows

if TYPE_CHECKING:
    from copac.player.runtime.player import Player

log = logging.getLogger(__name__)

import_all("copac.player.jobs", "copac.player.queries")


class SiteJob:
    def __init__(self, player: "Player", job: str) -> None:
        self._player, self._job = player, job
        self._states: dict[type, object] = {}
        key = derive(player.key, "salted", player.state.begin(safe_name(job)))
        self._request = request = player.approvals.get(job)
        standing = player.options, player.policy
        self._options, self._policy = request.grant(*standing) if request else standing
        self._masks = Masks(player.name, job, key, self._policy)
        self.gate = Gate(self._options, self._masks, player.audit)
        self.cursor = 0  # the position of the last batch that it worked through
        self.ended = False

    def work_through(self, frame: pb.Frame) -> None:
        """Leaves the replies with the gate; or a refusal, which ends the job."""
        facts, ended = {"site": self._player.name, "job": self._job}, True
        try:
            require(not self.ended, "a post came after the job's end")
            if self._request:
                consent.check_not_rejected(self._player.approvals.get(self._job))
            for post in frame.batch.posts:
                self._handle(post)
            self.gate.end_batch()
            if ended := frame.batch.last:
                log.info("job finished", extra=facts)
        except StateError:
            raise
        except CopacError as error:
            log.info("job refused", extra=facts | {"reason": error})
            self.gate.refuse(str(error), isinstance(error, InputError))
        except Exception as error:
            # The error's text may quote the table, so it stays in the site's own log.
            log.exception("unexpected error", extra=facts)
            self.gate.refuse(f"its player met a {type(error).__name__}: see its log")
        self.cursor, self.ended = frame.position, ended
        if ended:
            self._states.clear()
            self._player.state.end(safe_name(self._job))

    def _handle(self, envelope: pb.Post) -> None:
        require(is_finite(envelope), "a post holds a number that is not finite")
        post = unwrap(envelope)
        if self._policy.approve == "manual":
            consent.check_approved(self._request, post)
        if not self._states:
            if not isinstance(post, pb.Start):
                raise MalformedError(f"a {type(post).__name__} post came out of turn")
            self._states[Context] = self._start(post)
        elif not self.gate.observe(envelope):
            in_turn = type(post) in HANDLERS and HANDLERS[type(post)][0] in self._states
            require(in_turn, f"a {type(post).__name__} post came out of turn")
            needs, handler = HANDLERS[type(post)]
            compute = partial(handler, self._states[needs], post)
            if is_query(envelope):
                self.gate.release(envelope, compute)
            elif state := compute():
                # A second `Agree` would renew the site's share of δ.
                again = needs is Context and type(state) in self._states
                require(not again, "a post came twice")
                self._states[type(state)] = state

    def _start(self, start: pb.Start) -> Context:
        require(re.fullmatch(limits.JOB_ID, self._job) and start.sites, "the job's terms are wrong")
        player, settings = self._player, settings_from_wire(start.settings)
        options, policy, source, state = self._options, self._policy, player.source, player.state
        policy.check(settings)
        subjects = consent.exact_subjects(player, settings)
        if not policy.near_tables and (fault := consent.near_table(player, subjects)):
            noised = "run it at --privacy standard, " * (settings.kind == "train")
            raise InputError(
                f"{fault}: {noised}wait for more changes, or have the site "
                "approve it under --approve manual"
            )
        ledger = state.ledger(self._job, source.fingerprint)
        allowance = Allowance(options.share_rows, ledger)
        self._masks.table = derive(player.key, "table", source.fingerprint)[:8]
        key = derive(player.key, "noise", source.fingerprint, start.SerializeToString())
        self.gate.admit(start.plan, settings, allowance, Accountant(key, settings, policy, ledger))
        if subjects:
            state.note(last_exact=subjects)
        keep = partial(state.keep, self._job), partial(state.keep_shared, self._job)
        terms = player.name, options, settings, start.sites, source, allowance
        trained = TrainedRows(state.folder)
        return Context(*terms, ledger.earlier_jobs, *keep, start.plan, self.gate.chance, trained)
