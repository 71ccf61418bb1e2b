"""What the people at a site read: a job's terms, what each job sent, and what is left."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path

from copac.common import pb
from copac.common.errors import InputError
from copac.common.net.expiry import moment
from copac.common.phrases import counted, joined
from copac.common.protocol.convert import settings_from_wire
from copac.common.protocol.plan import QUERIES, sends_rows
from copac.common.settings.jobs import JobSettings, TrainSettings
from copac.common.settings.options import fields_of, flag
from copac.player.privacy import audit
from copac.player.privacy.accountant import job_cost
from copac.player.privacy.policy import ROWS
from copac.player.runtime.approvals import Approvals, Request
from copac.player.runtime.state import State
from copac.reports.numbers import NOTHING, size
from copac.reports.terminal import print_table, say

NOISE = "Sums carry noise, unless listed as exact, and spend up to {:.3g} of the --privacy-limit."
NO_NOISE = "It adds no noise, so whoever knows all other rows can learn about a subject."
COMPANY = {
    1: "This site is alone in the job, so no mask hides its sums from the center.",
    2: "With two sites, each can work out the other's part of a total.",
}


def print_pending(state: State) -> None:
    waiting = Approvals(state).show()
    for request in waiting:
        say(f"Job {request.job} has waited for approval since {moment(request.received)}.")
        print_terms(request)
        rows = " --share-rows N" if ROWS in request.needs else ""
        print(f"\nTo approve it: copac approve {request.job} --state {state.folder}{rows}")
        print(f"To reject it:  copac reject {request.job} --state {state.folder}\n")
    if not waiting:
        print("No job waits for approval.")
    print_balance(state)


def print_terms(request: Request) -> None:
    start, sites = request.terms.start, request.terms.sites
    settings = settings_from_wire(start.settings)
    say(f"Kind: {settings.kind}. Options: {' '.join(_options(settings)) or 'the defaults'}.")
    say(f"Sites: {joined(sites, len(sites))}. {COMPANY.get(len(sites), '')}")
    sums, each = ([QUERIES[name] for name in names] for names in (start.plan.sums, start.plan.each))
    noised = [q for q in (*sums, *each) if q.reply == "Numbers" and not q.closing]
    cost = job_cost(settings) if noised else 0
    exact = [query for query in sums if not (cost and query in noised)]
    say(f"Privacy: {settings.privacy}. {NOISE.format(cost) if cost else NO_NOISE}")
    say(f"Rows: {'whole rows leave the site' if sends_rows(start.plan) else 'none leaves'}.")
    for title, lines in (
        ("The center may learn, as noised totals", _texts(q for q in sums if q not in exact)),
        ("The center may learn, as exact totals over the sites", _texts(exact)),
        ("The center may learn, of this site alone", _texts(each)),
        ("Beyond this site's policy, and granted to this job by approval", request.needs.values()),
    ):
        if lines:
            print(f"\n{title}:")
        for line in lines:
            say(f"- {line}.")


def print_balance(state: State) -> None:
    totals, allowance, limit = state.totals, state.fact("share_rows"), state.fact("privacy_limit")
    rows, privacy = f"Rows: {totals.rows:,} released", f"Privacy: {totals.spent:.3g} spent"
    if allowance is not None:
        rows += f", {max(allowance - totals.rows, 0):,} left of --share-rows {allowance}"
    if limit is not None:
        privacy += f", {max(limit - totals.spent, 0):.3g} left of --privacy-limit {limit:g}"
    print(f"{rows}.\n{privacy}, in standard jobs.")


def print_jobs(state: State, folder: Path) -> None:
    """Prints a line for each job that the site still has a record of."""
    requests = {request.job: request for request in Approvals(state).all()}
    summaries = {job: audit.summarize(path) for job, path in audit.logs(folder).items()}
    spent = dict(state.db.execute("SELECT job, max(training, steering) FROM accounts").fetchall())
    lines = []
    for job in requests.keys() | summaries.keys():
        request, summary = requests.get(job), summaries.get(job, audit.Summary())
        began = request.received if request else _seconds(summary.time)
        terms = request.terms.start.settings if request else pb.Settings()
        kind = summary.settings.get("kind") or terms.kind
        kind = kind or (TrainSettings.kind if summary.settings else NOTHING)
        level = summary.settings.get("privacy") or terms.privacy or NOTHING
        sent = counted(summary.rows), size(summary.bytes.total())
        # Neither is known of a job from before an upgrade, or from before the ledgers were lost.
        known = request or job in spent
        consent = _consent(request, summary) if known else NOTHING
        cost = f"{spent.get(job, 0):.3g}" if known else NOTHING
        lines.append((began, [job, moment(began), kind, level, consent, *sent, cost]))
    if lines:
        header = ["job", "began", "kind", "privacy", "consent", "rows", "sent", "spent"]
        print_table(header, (line for _, line in sorted(lines)))
    print("" if lines else "This site has no record of a job.")
    print_balance(state)


def print_job(state: State, folder: Path, job: str) -> None:
    """Prints what one job sent, in the words of its plan."""
    request, path = Approvals(state).get(job), audit.logs(folder).get(job)
    if not (request or path):
        raise InputError(f"this site has no record of a job {job[:40]!r}")
    summary = audit.summarize(path) if path else audit.Summary()
    if request and request.decided:
        say(f"Job {job} was {_consent(request, audit.Summary())} on {moment(request.decided)}.")
        for need in request.needs.values() if request.approved else ():
            say(f"- Granted: {need}.")
    sent = f"{size(summary.bytes.total())}, with {counted(summary.rows, 'row')}"
    say(f"Job {job} sent {sent if summary.replies else 'nothing'}.")
    for query, count in summary.replies.items():
        text = QUERIES[query].text if query in QUERIES else query or "Sent again after a fault"
        say(f"- {text}: {counted(count, 'time')}, {size(summary.bytes[query])}.")
    if summary.refusal:
        say(f"The player refused to go on: {summary.refusal}.")
    if path:
        print(f"Every reply is in {path}.")


def _consent(request: Request | None, summary: audit.Summary) -> str:
    if request and request.rejection is not None:
        return "rejected"
    if summary.refusal:
        return "refused"
    if request and (request.approved or not summary.replies):
        return "approved" if request.approved else "waiting" if request.waiting else "withdrawn"
    return "auto"


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp() if time else 0


def _texts(queries: Iterable[pb.Query]) -> list[str]:
    return list(dict.fromkeys(query.text for query in queries))


def _options(settings: JobSettings) -> Iterator[str]:
    """Yields the options that differ from the defaults, as the operator would write them."""
    for name, field in fields_of(type(settings)).items():
        value = getattr(settings, name)
        if value != field.default and name != "privacy":
            for each in value if isinstance(value, tuple) else (value,):
                word = "" if each is True else f" {each!r:.200}"
                yield f"{flag(name)}{word}"
