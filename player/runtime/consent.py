"""Whether a job may run at a site: what it needs beyond the standing policy, and who said yes."""

import logging
import re
from dataclasses import replace

from google.protobuf.message import Message

from copac.common import limits, pb
from copac.common.errors import InputError, require
from copac.common.phrases import counted
from copac.common.protocol.convert import settings_from_wire
from copac.common.protocol.plan import sends_rows
from copac.common.settings.jobs import JobSettings, shows_rows_to_sites
from copac.common.settings.site import check_name
from copac.player.privacy.budget import job_cost, passes_limit
from copac.player.privacy.keystream import derive
from copac.player.privacy.near_tables import keyed, nearly_equal
from copac.player.privacy.policy import ANY_EPSILON, LARGEST_LIMIT
from copac.player.privacy.queries import check_known
from copac.player.runtime.approvals import (
    Approvals,
    Need,
    Request,
    lets_rows_leave,
    parse_share_rows,
)
from copac.player.runtime.local_site import LocalSite

log = logging.getLogger(__name__)


def must_wait(site: LocalSite, approvals: Approvals, job: str, proposal: pb.Proposal) -> bool:
    """Returns whether someone at the site has yet to approve a job. Raises if it was rejected."""
    known = approvals.get(job)
    check_not_rejected(known)
    if site.policy.approve == "auto":
        return False
    terms = pb.Proposal(start=proposal.start, sites=proposal.sites)
    # Just before the start, what the job needs is worked out again: the table may have changed.
    if known and known.terms == terms and not known.ended and not proposal.starting:
        return not known.approved

    _check_terms(job, terms)
    request = approvals.receive(job, terms, needs(site, terms.start))
    was_waiting = known is not None and known.waiting
    if request.waiting and not was_waiting:
        log.warning("job awaits approval", extra={"site": site.name, "job": job})
    return not request.approved


def _check_terms(job: str, terms: pb.Proposal) -> None:
    names = {check_name(name) for name in terms.sites}
    fault = "the job's terms are wrong"
    require(re.fullmatch(limits.JOB_ID, job), fault)
    require(names and len(names) == terms.start.sites, fault)
    require(terms.start.settings.privacy, fault)
    for stage in (terms.start, *terms.start.stages):
        check_known(stage.plan)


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
    for terms in (start, *start.stages):
        found |= _stage_needs(site, terms)
    cost = sum(job_cost(settings_from_wire(terms.settings)) for terms in start.stages or [start])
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

    if _is_near_table(site, exact_subjects(site, settings)):
        found[Need.NEAR_TABLE] = _near_table_words(site).capitalize()

    if sends_rows(start.plan):
        allowance = options.share_rows
        if not lets_rows_leave(allowance, totals.rows):
            found[Need.ROWS] = f"It sends rows, and the player has --share-rows {allowance}"
        if shows_rows_to_sites(settings) and options.share_with != "everyone":
            found[Need.EVERYONE] = "It shows rows to every site, and not to the center alone"
    return found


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
    return replace(site, options=options, policy=policy)


def exact_subjects(site: LocalSite, settings: JobSettings) -> bytes:
    """Returns the subjects' keyed hashes, if the job is exact and the site keeps accounts."""
    is_exact = settings.privacy == "exact" or settings.kind == "evaluate"  # which adds no noise
    if not is_exact or site.policy.privacy_limit is None:
        return b""
    return keyed(site.source.subject_hashes(), derive(site.policy.secret, "subjects"))


def check_not_near_table(site: LocalSite, settings: JobSettings, subjects: bytes) -> None:
    """Raises if these subjects are nearly those of the last exact job, unless that was approved."""
    if site.policy.near_tables or not _is_near_table(site, subjects):
        return
    advice = "wait for more changes, or have the site approve it under --approve manual"
    if settings.kind == "train":
        advice = f"run it at --privacy standard, {advice}"
    raise InputError(f"{_near_table_words(site)}: {advice}")


def _is_near_table(site: LocalSite, subjects: bytes) -> bool:
    if not subjects:
        return False
    last_subjects = site.state.fact("last_exact") or b""
    return nearly_equal(last_subjects, subjects, site.options.min_group)


def _near_table_words(site: LocalSite) -> str:
    return (
        f"since its last exact job, this site's table has changed in fewer than "
        f"{counted(site.options.min_group, 'subject')}, whom a second one would give away"
    )
