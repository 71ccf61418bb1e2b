"""What the people at a site read: a job's terms, what each job sent, and what is left.

A stored job may be from an earlier release, and name queries and options that this one lacks.
"""

from datetime import datetime
from pathlib import Path

from copac.common import pb
from copac.common.errors import InputError
from copac.common.net.expiry import moment
from copac.common.phrases import counted, joined
from copac.common.protocol.guarantee import guarantee_in_words
from copac.common.protocol.needs import Need
from copac.common.protocol.plan import QUERIES
from copac.common.settings.study import StudySettings
from copac.common.settings.train import TrainSettings
from copac.deploy.terms import print_guarantee, print_terms
from copac.player.privacy import audit
from copac.player.privacy.audit import LogSummary
from copac.player.privacy.queries import unknown_queries
from copac.player.runtime.approvals import Approvals, Request
from copac.player.runtime.state import State
from copac.reports.numbers import NOTHING, size
from copac.reports.terminal import print_table, say

JOB_COLUMNS = ["job", "began", "kind", "privacy", "consent", "rows", "sent", "spent"]


def print_pending(state: State) -> None:
    """Prints each job that waits for approval, with the commands that decide on it."""
    waiting = Approvals(state).show()
    for request in waiting:
        say(f"Job {request.job} has waited for approval since {moment(request.received)}.")
        fault = request.why_unreadable()
        if fault:
            _print_unreadable_terms(request, fault)
        else:
            print_terms(request, site_name(state))
            rows = " --share-rows N" if Need.ROWS in request.needs else ""
            print(f"\nTo approve it: copac approve {request.job} --state {state.folder}{rows}")
        print(f"To reject it:  copac reject {request.job} --state {state.folder}\n")
    if not waiting:
        print("No job waits for approval.")
    print_balance(state)


def site_name(state: State) -> str:
    """Returns the name under which the site's player was last asked to run a study."""
    return bytes(state.fact("name") or b"").decode()


def _print_unreadable_terms(request: Request, fault: str) -> None:
    settings = request.terms.start.settings
    sites = request.terms.sites
    say(f"Kind: {settings.kind}. Privacy: {settings.privacy}. Sites: {joined(sites, len(sites))}.")
    say(f"It cannot be approved, as {fault}. The operator can submit it again.")
    print()


def print_balance(state: State) -> None:
    """Prints what the site has spent, and what is left of the limits that its player last had."""
    totals = state.totals
    rows = f"Rows: {totals.rows:,} released"
    allowance = state.fact("share_rows")
    if allowance is not None:
        rows += f", {max(allowance - totals.rows, 0):,} left of --share-rows {allowance}"
    privacy = f"Privacy: {totals.spent:.3g} spent"
    limit = state.fact("privacy_limit")
    if limit is not None:
        privacy += f", {max(limit - totals.spent, 0):.3g} left of --privacy-limit {limit:g}"
    print(f"{rows}.\n{privacy}, in standard jobs.")
    if limit is not None:  # approvals can take a site past it
        say(" ".join(guarantee_in_words(limit=max(limit, totals.spent))))


def print_jobs(state: State, folder: Path) -> None:
    """Prints a line for each job that the site still has a record of, the oldest first."""
    requests = {request.job: request for request in Approvals(state).all()}
    summaries = {job: audit.summarize(path) for job, path in audit.logs(folder).items()}
    spent = state.spent_by_job()
    dated_lines = []
    for job in requests.keys() | summaries.keys():
        request = requests.get(job)
        summary = summaries.get(job, LogSummary())
        line = _job_line(job, request, summary, spent.get(job))
        dated_lines.append((_began(request, summary), line))
    if dated_lines:
        print_table(JOB_COLUMNS, (line for _, line in sorted(dated_lines)))
        print()
    else:
        print("This site has no record of a job.")
    print_balance(state)


def _job_line(
    job: str, request: Request | None, summary: LogSummary, spent: float | None
) -> list[str]:
    proposed = request.terms.start.settings if request else pb.Settings()
    kind = summary.settings.get("kind") or proposed.kind
    if not kind and summary.settings:
        kind = TrainSettings.kind  # as in any settings that name no kind
    level = summary.settings.get("privacy") or proposed.privacy
    if request is None and spent is None:  # only its log is left, as after the ledgers were lost
        consent = NOTHING
        cost = NOTHING
    else:
        consent = _consent(request, summary)
        cost = f"{spent or 0:.3g}"
    return [
        job,
        moment(_began(request, summary)),
        kind or NOTHING,
        level or NOTHING,
        consent,
        counted(summary.rows),
        size(summary.bytes.total()),
        cost,
    ]


def _began(request: Request | None, summary: LogSummary) -> float:
    if request:
        return request.received
    return datetime.fromisoformat(summary.time).timestamp() if summary.time else 0


def _consent(request: Request | None, summary: LogSummary) -> str:
    """Returns one word for how a job came to run, or not to."""
    if request and request.rejection is not None:
        return "rejected"
    if summary.refusal and not _is_study_that_began(summary):
        return "refused"
    if request and request.approved:
        return "approved"
    if request is None or summary.replies:
        return "auto"
    return "waiting" if request.waiting else "withdrawn"


def _is_study_that_began(summary: LogSummary) -> bool:
    """Returns whether a refusal in a job was of one analysis, and not of the job's terms."""
    return summary.settings.get("kind") == StudySettings.kind and bool(summary.replies)


def print_job(state: State, folder: Path, job: str) -> None:
    """Prints what one job sent, in the words of its plan."""
    request = Approvals(state).get(job)
    path = audit.logs(folder).get(job)
    if request is None and path is None:
        raise InputError(f"this site has no record of a job {job[:40]!r}")
    if request and request.decided:
        say(f"Job {job} was {_consent(request, LogSummary())} on {moment(request.decided)}.")
        if request.approved:
            for need in request.needs.values():
                say(f"- Granted: {need}.")

    summary = audit.summarize(path) if path else LogSummary()
    if summary.replies:
        say(f"Job {job} sent {size(summary.bytes.total())}, with {counted(summary.rows, 'row')}.")
    else:
        say(f"Job {job} sent nothing.")
    for query, count in summary.replies.items():
        text = _logged_query_text(query)
        say(f"- {text}: {counted(count, 'time')}, {size(summary.bytes[query])}.")
    start = state.start_of(job)
    if start and not any(unknown_queries(terms.plan) for terms in (start, *start.stages)):
        print_guarantee(start, site_name(state))
    if summary.refusal and _is_study_that_began(summary):
        say(f"The player refused an analysis: {summary.refusal}.")
    elif summary.refusal:
        say(f"The player refused to go on: {summary.refusal}.")
    if path:
        print(f"Every reply is in {path}.")


def _logged_query_text(name: str) -> str:
    if not name:
        return "Sent again after a fault"
    if name in QUERIES:
        return QUERIES[name].text
    return f"Replies to {name}, which is no query of this release"
