"""One job at a site: it works through the center's batches of posts, and holds the replies."""

import logging
import re
from copy import deepcopy
from dataclasses import replace
from functools import partial

from copac.common import limits, pb
from copac.common.errors import CopacError, InputError, require
from copac.common.models.file import ModelFile
from copac.common.protocol.convert import settings_from_wire
from copac.common.protocol.envelope import is_finite, unwrap
from copac.common.protocol.plan import has_exact_figures
from copac.player.jobs.handlers import Context
from copac.player.jobs.site import Site
from copac.player.privacy.accountant import Accountant
from copac.player.privacy.allowance import Allowance
from copac.player.privacy.audit import Audit, safe_name
from copac.player.privacy.budget import OverLimitError
from copac.player.privacy.gate import Gate, JobGuards, Outbox
from copac.player.privacy.history import PostHistory
from copac.player.privacy.keystream import derive
from copac.player.privacy.masks import Masks
from copac.player.runtime import consent
from copac.player.runtime.approvals import Approvals
from copac.player.runtime.exact_cohorts import CohortGuard
from copac.player.runtime.ledger import JobLedger
from copac.player.runtime.local_site import LocalSite
from copac.player.runtime.plans import check_plans, takes_part
from copac.player.runtime.stage import FOR_MASKS, OutOfTurnError, Stage
from copac.player.runtime.state import StateError
from copac.player.tables.trained import TrainedRows

log = logging.getLogger(__name__)

TABLE_DIGEST_BYTES = 8


class SiteJob:
    """Holds what lasts for a whole job: its approval, cursor, replies, ledger and guards.

    The handlers' state, the settings, the plan and the privacy budget belong to its `Stage`.
    """

    def __init__(
        self, job: str, site: LocalSite, approvals: Approvals, audit: Audit | None
    ) -> None:
        self._job = job
        self._mask_key = derive(site.key, "salted", site.state.begin(safe_name(job)))
        self._approvals = approvals
        self._request = approvals.get(job)
        self._is_approved = self._request is not None and self._request.approved
        self._site = consent.with_grants(site, self._request) if self._is_approved else site
        self._ledger: JobLedger | None = None  # from the job's `Start` on
        self._guards: JobGuards | None = None  # likewise
        self._start = pb.Start()
        self._stage_number = 0
        self._bounds = 0  # that its stages have given so far
        self._stage: Stage | None = None  # from its `Start` to its end
        self._stage_refusal: str | None = None  # why the site has left the open stage
        self.outbox = Outbox(audit)
        self.cursor = 0  # the position of the last batch that it worked through
        self.ended = False
        self._refused = False

    def work_through(self, frame: pb.Frame) -> None:
        """Leaves a batch's replies in the outbox; or a refusal, which ends the job."""
        if self._refused:  # the refusal stays in the outbox, so the center hears the first cause
            self.cursor = frame.position
            return
        facts = {"site": self._site.name, "job": self._job}
        refused = True
        try:
            self._handle_batch(frame.batch)
        except StateError:
            raise
        except CopacError as error:
            log.info("job refused", extra=facts | {"reason": error})
            self.outbox.refuse(str(error), bad_input=isinstance(error, InputError))
        except Exception as error:
            # The error's text may quote the table, so it stays in the site's own log.
            log.exception("unexpected error", extra=facts)
            self.outbox.refuse(f"its player met a {type(error).__name__}: see its log")
        else:
            refused = False
            if frame.batch.last:
                log.info("job finished", extra=facts)
        self.cursor = frame.position
        if refused or frame.batch.last:
            self.ended = True
            self._refused = refused
            self._stage = None
            terms = self._site.terms_digest(self._start)
            self._site.state.note_outcome(self._job, terms, finished=not refused)
            self._site.state.end(safe_name(self._job))

    def _handle_batch(self, batch: pb.Batch) -> None:
        require(not self.ended, "a post came after the job's end")
        if self._request:  # someone may have rejected the job since the last batch
            consent.check_not_rejected(self._approvals.get(self._job))
        for envelope in batch.posts:
            self._handle_post(envelope)
        if self._guards:
            try:
                self.outbox.end_batch(self._guards.accountant)
            except OverLimitError as error:
                raise self._site.policy.refusal(str(error)) from error
        if self._stage_refusal:
            self.outbox.refuse(self._stage_refusal, bad_input=True)

    def _handle_post(self, envelope: pb.Post) -> None:
        require(is_finite(envelope), "a post holds a number that is not finite")
        post = unwrap(envelope)
        if self._is_approved or self._site.policy.approve == "manual":
            consent.check_approved(self._request, post)
        if self._stage is None:
            if not isinstance(post, pb.Start):
                raise OutOfTurnError(post)
            self._start_job(post)
        elif self._stage_number or isinstance(post, pb.OpenStage):
            self._handle_in_stage(envelope, self._stage)
        elif self._start.stages and not isinstance(post, pb.Introduce):
            raise OutOfTurnError(post)  # the site has consented to the stages' terms alone
        else:
            self._stage.handle(envelope)

    def _handle_in_stage(self, envelope: pb.Post, stage: Stage) -> None:
        """Handles a post of one of several stages. Bad input ends that stage, and not the job."""
        post = unwrap(envelope)
        try:
            if isinstance(post, pb.OpenStage):
                self._stage_refusal = None
                self._open_later_stage(post)
            elif self._stage_refusal is None or isinstance(post, FOR_MASKS):
                stage.handle(envelope)
        except StateError:
            raise
        except InputError as error:
            facts = {"site": self._site.name, "job": self._job, "reason": error}
            log.info("stage refused", extra=facts)
            self._stage_refusal = str(error)

    def _start_job(self, start: pb.Start) -> None:
        require(re.fullmatch(limits.JOB_ID, self._job) and start.sites, "the job's terms are wrong")
        self._start = start
        check_plans(start)
        consent.check_within_policy(self._site, start)
        self._site.state.keep_start(self._job, start)
        self._open_stage(start)

    def _open_later_stage(self, post: pb.OpenStage) -> None:
        """Opens a stage that the job's terms list, each at most once."""
        in_turn = self._stage_number < post.number <= len(self._start.stages)
        require(in_turn and post.sites and self._guards, "a stage came out of turn")
        assert self._guards
        self._stage_number = post.number
        terms = deepcopy(self._start.stages[post.number - 1])
        require(takes_part(self._site.name, terms), "this site takes no part in that stage")
        terms.sites = post.sites
        if post.HasField("model_file") and not terms.settings.model_file:
            terms.settings.model_file = post.model_file
        self._guards.accountant.observe(post.SerializeToString())
        self._guards.history.open_stage(post.SerializeToString())
        self._open_stage(terms)

    def _open_stage(self, start: pb.Start) -> None:
        """Gives a stage a gate and fresh state. The job's own terms are those of stage 0."""
        site = self._site
        settings = settings_from_wire(start.settings)
        if start.stages:  # only they have budgets: the job itself asks for nothing but a key
            settings = replace(settings, privacy="exact")
        if self._ledger is None:
            self._ledger = site.state.ledger(self._job, site.source.fingerprint)
        if self._guards is None:
            self._guards = self._make_guards(start, self._ledger)
        try:
            gate = Gate(self._guards, start.plan, settings, self._stage_number)
        except InputError as error:  # the stage needs more rows or privacy than the site has left
            raise site.policy.refusal(str(error)) from error
        name = self._job
        if self._stage_number:
            name += f".{start.name or self._stage_number}"
        cohorts = CohortGuard(site, settings, start.plan, name)
        if not start.stages:  # a job that has some reads no rows of its own
            cohorts.open()
        context = Context(
            name=site.name,
            options=site.options,
            settings=settings,
            sites=start.sites,
            source=site.source,
            allowance=self._guards.allowance,
            earlier_jobs=self._ledger.earlier_jobs + self._bounds,
            keep=partial(self._keep, name),
            keep_shared=partial(self._keep_shared, name),
            keep_report=partial(self._keep_report, name),
            plan=start.plan,
            chance=gate.chance,
            trained=TrainedRows(site.state.folder, site.policy.secret),
            count_bound=self._count_bound,
        )
        self._stage = Stage(context, gate, cohorts)

    def _keep(self, name: str, model_file: str) -> None:
        state = self._site.state
        state.keep(name, model_file)
        if self._site.policy.keeps_accounts:
            state.note_given(model_file)

    def _keep_shared(self, name: str, file: ModelFile) -> None:
        """Stores the shared model, and notes it both as the site and as the center writes it."""
        state = self._site.state
        state.keep_shared(name, file)
        if self._site.policy.keeps_accounts:
            assert self._stage
            agreed = self._stage.state(Site).schema
            at_center = ModelFile(agreed, file.model, {}, trainers=file.trainers)
            state.note_given(file.dumps(), at_center.dumps())

    def _keep_report(self, name: str, report: pb.Report) -> None:
        """Stores the site's own report. If its figures left too, a bound among them is counted."""
        has_bound = any(site.outcome.HasField("error_bound") for site in report.sites)
        if has_bound and has_exact_figures(report.plan, report.settings.privacy):
            self._count_bound()
        self._site.state.keep_report(name, report)

    def _count_bound(self) -> None:
        assert self._ledger
        self._bounds += 1
        self._ledger.record_bounds(self._bounds)

    def _make_guards(self, start: pb.Start, ledger: JobLedger) -> JobGuards:
        site = self._site
        fingerprint = site.fingerprint
        masks = Masks(
            name=site.name,
            job=self._job,
            key=self._mask_key,
            table_digest=derive(site.key, "table", fingerprint)[:TABLE_DIGEST_BYTES],
            signer=site.policy.signer,
        )
        noise_key = derive(site.key, "noise", fingerprint, start.SerializeToString())
        # Exact figures can depend on what earlier jobs did, such as the rows that they released.
        stages = start.stages or [start]
        is_exact = any(has_exact_figures(terms.plan, terms.settings.privacy) for terms in stages)
        scope = self._job if is_exact else ""
        return JobGuards(
            options=site.options,
            masks=masks,
            history=PostHistory(start.SerializeToString(deterministic=True)),
            accountant=Accountant(noise_key, ledger, site.policy.privacy_limit, scope),
            allowance=Allowance(site.options.share_rows, ledger),
            outbox=self.outbox,
        )
