"""Whether a job may run at a site: what it needs beyond the standing policy, and who said yes."""

import logging
import re
from typing import TYPE_CHECKING

from google.protobuf.message import Message

from copac.common import limits, pb
from copac.common.errors import InputError, require
from copac.common.phrases import counted
from copac.common.protocol.convert import settings_from_wire
from copac.common.protocol.plan import QUERIES, sends_rows
from copac.common.settings.jobs import LEVELS, JobSettings, shows_rows_to_sites
from copac.common.settings.site import check_name
from copac.player.privacy.accountant import job_cost
from copac.player.privacy.keystream import derive
from copac.player.privacy.near_tables import keyed, nearly_equal
from copac.player.privacy.policy import EVERYONE, LEVEL, LIMIT, NEAR_TABLE, ROWS
from copac.player.runtime.approvals import Request

if TYPE_CHECKING:
    from copac.player.runtime.player import Player

log = logging.getLogger(__name__)


def must_wait(player: "Player", job: str, proposal: pb.Proposal) -> bool:
    """Whether someone at the site has yet to approve a job. Raises if it was rejected."""
    request = player.approvals.get(job)
    check_not_rejected(request)
    if player.policy.approve == "auto":
        return False
    terms = pb.Proposal(start=proposal.start, sites=proposal.sites)
    if proposal.starting or request is None or request.ended or request.terms != terms:
        check_terms(job, terms)
        waited = request is not None and request.waiting
        request = player.approvals.receive(job, terms, needs(player, terms.start))
        if request.waiting and not waited:
            log.warning("job awaits approval", extra={"site": player.name, "job": job})
    return not request.approved


def check_terms(job: str, terms: pb.Proposal) -> None:
    start, names = terms.start, set(map(check_name, terms.sites))
    whole = re.fullmatch(limits.JOB_ID, job) and len(names) == start.sites > 0
    require(whole and start.settings.privacy, "the job's terms are wrong")
    require({*start.plan.sums, *start.plan.each} <= QUERIES.keys(), "the plan has an unknown query")


def check_not_rejected(request: Request | None) -> None:
    if request and request.rejection is not None:
        reason = f" ({request.rejection})" if request.rejection else ""
        raise InputError(f"someone at the site rejected the job{reason}")


def check_approved(request: Request | None, post: Message) -> None:
    """Raises if a post opens a job on other terms, or with other sites, than were approved."""
    if request is None or not request.approved:
        raise InputError("nobody at the site has approved the job")
    terms = request.terms
    other_start = isinstance(post, pb.Start) and post != terms.start
    if other_start or (isinstance(post, pb.Members) and set(post.names) - set(terms.sites)):
        raise InputError("the job's terms are not those that this site approved")


def needs(player: "Player", start: pb.Start) -> dict[str, str]:
    """Returns what a job asks for beyond the site's standing policy, each in plain words."""
    settings, found = settings_from_wire(start.settings), {}
    options, policy, totals = player.options, player.policy, player.state.totals
    if not policy.accepts(settings):
        weaker = LEVELS.index(start.settings.privacy) < LEVELS.index(policy.privacy)
        found[LEVEL] = (
            f"It runs at --privacy {settings.privacy}, and the player accepts {policy.privacy}"
            if weaker
            else f"Its ε is over the player's --privacy-epsilon {policy.privacy_epsilon:g}"
        )
    cost, limit = job_cost(settings), policy.privacy_limit
    if cost and limit is not None and totals.spent + cost > limit + 1e-6:
        found[LIMIT] = f"It can take the privacy spent past --privacy-limit {limit:g}"
    if fault := near_table(player, exact_subjects(player, settings)):
        found[NEAR_TABLE] = fault.capitalize()
    if sends_rows(start.plan):
        if options.share_rows is not None and max(totals.rows, 1) > options.share_rows:
            found[ROWS] = f"It sends rows, and the player has --share-rows {options.share_rows}"
        if shows_rows_to_sites(settings) and options.share_with != "everyone":
            found[EVERYONE] = "It shows rows to every site, and not to the center alone"
    return found


def exact_subjects(player: "Player", settings: JobSettings) -> bytes:
    """The keyed hashes of the table's subjects, if the job is exact and the site keeps accounts."""
    exact = settings.privacy == "exact" or settings.kind == "evaluate"  # which adds no noise
    if not exact or player.policy.privacy_limit is None:
        return b""
    return keyed(player.source.subject_hashes(), derive(player.policy.secret, "subjects"))


def near_table(player: "Player", subjects: bytes) -> str:
    """Says so if these subjects are nearly those of the last exact job."""
    least = player.options.min_group
    if not (subjects and nearly_equal(player.state.fact("last_exact") or b"", subjects, least)):
        return ""
    return (
        f"since its last exact job, this site's table has changed in fewer than "
        f"{counted(least, 'subject')}, whom a second one would give away"
    )
