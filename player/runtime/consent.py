"""Whether a job may run at a site: what it needs beyond the standing policy, and who said yes."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace

from google.protobuf.message import Message

from copac.common import limits, pb
from copac.common.errors import InputError, require
from copac.common.phrases import listed
from copac.common.protocol.convert import settings_from_wire
from copac.common.protocol.needs import Need
from copac.common.protocol.plan import sends_rows
from copac.common.settings.base import JobSettings
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.site import check_name
from copac.common.settings.study import Analysis, in_analysis
from copac.common.settings.train import shows_rows_to_sites
from copac.player.privacy.budget import job_cost, passes_limit
from copac.player.privacy.policy import ANY_EPSILON, LARGEST_LIMIT
from copac.player.runtime.approvals import (
    Approvals,
    Request,
    lets_rows_leave,
    parse_share_rows,
)
from copac.player.runtime.exact_cohorts import foreseen_near_tables
from copac.player.runtime.local_site import LocalSite
from copac.player.runtime.plans import check_plans, stages_at
from copac.player.runtime.study_checks import check_columns
from copac.player.tables.table_source import TableSource

log = logging.getLogger(__name__)

FOREIGN_MODEL = (
    "it runs a model file that no job has given this site, and whoever writes a model file can "
    "aim it at chosen subjects"
)
EXPRESSIONS = (
    "it runs expressions in --derive or --where, and whoever writes an expression can aim it at "
    "chosen subjects"
)


def awaited(
    site: LocalSite, approvals: Approvals, job: str, proposal: pb.Proposal, is_new: bool
) -> Request | None:
    """Returns a job's request if someone at the site has yet to approve it. Raises if rejected.

    A proposal `is_new` if this process has not seen it: the player's options may have changed.
    """
    known = approvals.get(job)
    check_not_rejected(known)
    if proposal.start.stages and (is_new or proposal.starting):
        _check_stages(site, proposal)
    if site.policy.approve == "auto":
        return None
    if is_new and not proposal.start.stages:
        _check_expressions(site, settings_from_wire(proposal.start.settings))
    terms = pb.Proposal(start=proposal.start, sites=proposal.sites)
    # Just before the start, what the job needs is worked out again: the table may have changed.
    if known and known.terms == terms and not known.ended and not (proposal.starting or is_new):
        return None if known.approved else known

    _check_terms(job, terms)
    found = needs(site, terms.start)
    was_approved = known is not None and known.approved
    if not was_approved and _is_routine(site, terms.start, found):
        if known:
            approvals.forget(job)
        return None
    request = approvals.receive(job, terms, found)
    was_waiting = known is not None and known.waiting
    if request.waiting and not was_waiting:
        log.warning("job awaits approval", extra={"site": site.name, "job": job})
    return None if request.approved else request


def _is_routine(site: LocalSite, start: pb.Start, found: Mapping[str, str]) -> bool:
    """Returns whether a job with these needs runs by itself."""
    if site.policy.approve != "routine":
        return False
    if found.keys() == {Need.LIMIT}:  # an identical job spends nothing
        return site.state.has_finished(site.terms_digest(start))
    return not found


def _check_terms(job: str, terms: pb.Proposal) -> None:
    names = {check_name(name) for name in terms.sites}
    fault = "the job's terms are wrong"
    require(re.fullmatch(limits.JOB_ID, job), fault)
    require(names and len(names) == terms.start.sites, fault)
    require(terms.start.settings.privacy, fault)
    check_plans(terms.start)


def _check_stages(site: LocalSite, proposal: pb.Proposal) -> None:
    """Raises on a mistake in any stage, so that nobody approves a study that cannot end."""
    stages = proposal.start.stages
    for stage in stages:
        if absent := sorted(set(stage.members) - set(proposal.sites)):
            fault = f"it names {listed(absent)}, and the job's sites are {listed(proposal.sites)}"
            raise in_analysis(stage.name, InputError(fault))
    analyses = [
        Analysis(settings_from_wire(s.settings), s.name, tuple(s.members), s.model_from)
        for s in stages
    ]
    if isinstance(site.source, TableSource):
        check_columns(site.source, site.name, analyses)
    site.state.set_facts(name=site.name.encode())  # by which `pending` tells its own stages


def _check_expressions(site: LocalSite, settings: JobSettings) -> None:
    """Raises on a mistake in a job with expressions, so that nobody approves it in vain."""
    lacks_model = isinstance(settings, EvaluateSettings)  # whose derived columns it may name
    has_expressions = settings.derive or settings.where
    if has_expressions and not lacks_model and isinstance(site.source, TableSource):
        site.source.check_names(settings)


def check_not_rejected(request: Request | None) -> None:
    if request and request.rejection is not None:
        reason = f" ({request.rejection})" if request.rejection else ""
        raise InputError(f"someone at the site rejected the job{reason}")


def check_approved(request: Request | None, post: Message) -> None:
    """Raises if a post opens a job on other terms, or with other sites, than were approved."""
    if request is None or not request.approved:
        raise InputError("nobody at the site has approved the job")
    other_start = isinstance(post, pb.Start) and post != request.terms.start
    other_sites = isinstance(post, pb.Members) and not set(post.names) <= set(request.terms.sites)
    if other_start or other_sites:
        raise InputError("the job's terms are not those that this site approved")


def needs(site: LocalSite, start: pb.Start) -> dict[str, str]:
    """Returns each `Need` that a job has beyond the site's standing policy, with plain words."""
    found: dict[str, str] = {}
    own_terms = stages_at(site.name, start)
    for terms in own_terms:
        found |= _stage_needs(site, terms)
    if words := foreseen_near_tables(site, own_terms):
        found[Need.NEAR_TABLE] = words
    cost = sum(job_cost(settings_from_wire(terms.settings)) for terms in own_terms)
    limit = site.policy.privacy_limit
    if cost > 0 and passes_limit(site.state.totals.spent + cost, limit):
        found[Need.LIMIT] = f"It can take the privacy spent past --privacy-limit {limit:g}"
    return found


def _stage_needs(site: LocalSite, start: pb.Start) -> dict[str, str]:
    settings = settings_from_wire(start.settings)
    options = site.options
    policy = site.policy
    totals = site.state.totals
    found: dict[str, str] = {}

    if not policy.accepts_level(settings):
        found[Need.LEVEL] = (
            f"It runs at --privacy {settings.privacy}, and the player accepts {policy.privacy}"
        )
    elif not policy.accepts_epsilon(settings):
        found[Need.LEVEL] = (
            f"Its ε is over the player's --privacy-epsilon {policy.privacy_epsilon:g}"
        )

    if _has_foreign_model(site, settings):
        found[Need.MODEL] = FOREIGN_MODEL.capitalize()
    if settings.derive or settings.where:
        found[Need.EXPRESSION] = EXPRESSIONS.capitalize()

    if sends_rows(start.plan):
        allowance = options.share_rows
        if not lets_rows_leave(allowance, totals.rows):
            found[Need.ROWS] = f"It sends rows, and the player has --share-rows {allowance}"
        if shows_rows_to_sites(settings) and options.share_with != "everyone":
            found[Need.EVERYONE] = "It shows rows to every site, and not to the center alone"
    return found


def _has_foreign_model(site: LocalSite, settings: JobSettings) -> bool:
    """Returns whether a stage evaluates a model that is not known yet, or that no job gave."""
    if not isinstance(settings, EvaluateSettings):
        return False
    return settings.model_file is None or not site.state.was_given(settings.model_file)


def check_within_policy(site: LocalSite, start: pb.Start) -> None:
    """Raises if a job's terms go beyond the policy, which has any grants of an approval.

    The limit, the allowance of rows and the cohort are checked as each stage opens.
    """
    takes_expressions = site.policy.approve == "auto" or site.policy.expressions
    takes_any_model = site.policy.approve == "auto" or site.policy.foreign_models
    for terms in stages_at(site.name, start):
        settings = settings_from_wire(terms.settings)
        site.policy.check(settings)
        if not takes_any_model and _has_foreign_model(site, settings):
            raise site.policy.refusal(f"{FOREIGN_MODEL}: only --approve auto accepts that")
        if not takes_expressions and (settings.derive or settings.where):
            raise site.policy.refusal(f"{EXPRESSIONS}: only --approve auto accepts that")


def with_grants(site: LocalSite, request: Request | None) -> LocalSite:
    """Returns the site with its options and policy as an approval sets them, for that job alone."""
    if request is None:
        return site
    options = site.options
    policy = site.policy
    granted = request.granted or []
    if request.share_rows is not None:  # which is how `Need.ROWS` is met
        options = replace(options, share_rows=parse_share_rows(request.share_rows))
    if Need.EVERYONE in granted:
        options = replace(options, share_with="everyone")
    if Need.LEVEL in granted:
        policy = replace(policy, privacy="exact", privacy_epsilon=ANY_EPSILON)
    if Need.LIMIT in granted:
        policy = replace(policy, privacy_limit=LARGEST_LIMIT)
    if Need.NEAR_TABLE in granted:
        policy = replace(policy, near_tables=True)
    if Need.MODEL in granted:
        policy = replace(policy, foreign_models=True)
    if Need.EXPRESSION in granted:
        policy = replace(policy, expressions=True)
    return replace(site, options=options, policy=policy)
