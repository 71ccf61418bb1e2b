"""What the commands print for a person once a job has ended."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from copac.common import pb
from copac.common.phrases import counted, joined, printable
from copac.reports import disclosure
from copac.reports.data import Report
from copac.reports.kinds import presentation
from copac.reports.numbers import bound, duration, rows_left, size
from copac.reports.progress import approval_steps

LINE_WIDTH = 100
STEP_WIDTH = 76  # of a step of the cohort, which report.json has in full
TRAFFIC_HEADER = ("rows sent", "up", "down")


def print_report(report: Report, site_reports: Mapping[str, Report] | None = None) -> None:
    """Prints the consortium's report, and for a local job what the sites' own reports add."""
    kind = presentation(report["kind"])
    print_cohort(report.get("cohort", []))
    kind.show(report)
    for line in remarks(report):
        say(line)
    if site_reports and report["privacy"]["differential"]:  # or else it has their figures itself
        kind.show_own(report, site_reports)
    say(" ".join(disclosure.statement(report)))
    totals = report["totals"]
    traffic = size(totals["bytes_up"] + totals["bytes_down"])
    if totals["bytes_repeated"]:
        traffic += f" ({size(totals['bytes_repeated'])} of it repeated after faults)"
    say(
        f"In all: {counted(totals['rows_sent'], 'row')} sent, {traffic} in "
        f"{counted(totals['messages'], 'message')}, {duration(totals['seconds'])}."
    )


def print_cohort(steps: Sequence[Mapping[str, Any]]) -> None:
    """Prints the rows left after each step, if the job has any filter."""
    if len(steps) > 1:
        rows = [[shortened(s["step"]), rows_left(s)] for s in steps]
        print_table(["cohort", "rows left"], rows)
        print()


def shortened(step: str) -> str:
    line = " ".join(step.split())
    return line if len(line) <= STEP_WIDTH else line[: STEP_WIDTH - 3] + "..."


def remarks(report: Report) -> list[str]:
    """Lists the remarks on the sites, and then the job's notes."""
    by_site = {name: site_remarks(site) for name, site in report["sites"].items()}
    return listed_once(by_site) + [f"- {note}" for note in report["notes"]]


def listed_once(remarks_by_site: Mapping[str, Iterable[str]]) -> list[str]:
    """Lists each remark once, with all the sites that it applies to."""
    sites_of: dict[str, list[str]] = {}
    for name, own_remarks in remarks_by_site.items():
        for remark in own_remarks:
            sites_of.setdefault(remark.rstrip("."), []).append(name)
    return [f"- {', '.join(names)}: {remark}." for remark, names in sites_of.items()]


def site_remarks(site: dict[str, Any]) -> Iterator[str]:
    for key in ("reason", "metrics_reason"):
        if site.get(key):
            yield site[key]
    for column, reason in site["withheld"].items():
        yield f"column {column!r} stayed at the site: {reason}"
    yield from site["notes"]
    if site.get("best_of_jobs_bound") is not None:
        yield (
            f"if this job is picked as the best of {site['earlier_jobs'] + 1} on the same "
            f"table, the bound is {bound(site['best_of_jobs_bound'])}"
        )
    if site["unlabelled_rows"]:
        yield f"left out {counted(site['unlabelled_rows'], 'row')} without a label"


def print_status(status: pb.StatusResponse) -> None:
    """Prints a center's players, its jobs and its warnings."""
    players = [
        [
            player.name,
            "yes" if player.connected else "no",
            counted(player.rows),
            *traffic_cells(player.traffic),
        ]
        for player in status.players
    ]
    if players:
        print_table(["player", "connected", "rows", *TRAFFIC_HEADER], players)
        print()
    else:
        print("No player has connected.")

    jobs = [
        [job.job, job.state, str(job.round), str(job.step), *traffic_cells(job.totals)]
        for job in status.jobs
    ]
    if jobs:
        print_table(["job", "state", "round", "step", *TRAFFIC_HEADER], jobs)
    else:
        print("No job has been submitted.")
    for job in status.jobs:
        if job.detail:
            say(f"- {job.job}: {job.detail}")
        for line in approval_steps(job)[1:]:  # the detail has named the sites
            say(f"  {line}")
        if job.sites:
            print()
            sites = [[site.name, *traffic_cells(site.traffic)] for site in job.sites]
            print_table(["site", *TRAFFIC_HEADER], sites)
    for job in status.jobs:
        print_sites_of(job)
    for warning in status.warnings:
        say(f"Warning: {warning}")


def print_sites_of(job: pb.JobStatus) -> None:
    if job.settings.HasField("study"):
        study = job.settings.study
        names = joined([analysis.name for analysis in study.analyses])
        title = f" {study.title!r}" if study.title else ""
        now = f" It is at {job.stage}." if job.stage else ""
        say(f"- {job.job} is the study{title}, of {names}.{now}")
    if job.participants:
        if not job.ended:
            verb = "runs at"
        elif job.state == "done":
            verb = "ran at"
        else:  # its sites may have refused it before it did anything
            verb = "was meant for"
        say(f"- {job.job} {verb} {joined(job.participants)}.")
    if job.dropped:
        say(f"- {job.job} dropped {joined(job.dropped)}.")
    if job.uncertified:
        say(f"- {job.job} missed its target at {joined(job.uncertified)}.")


def traffic_cells(traffic: pb.Traffic) -> list[str]:
    return [counted(traffic.rows_sent), size(traffic.bytes_up), size(traffic.bytes_down)]


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a table, with the first column aligned left and the others right.

    It never wraps or cuts a cell, so a line stays one site however narrow the terminal is.
    """
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells: list[str] = []
        for cell, width in zip(line, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if cells else cell + padding)
        print("  ".join(cells).rstrip())


def say(text: str) -> None:
    """Prints a paragraph, or an item of a list, wrapped."""
    if text:
        indent = "  " if text.startswith("- ") else ""
        print(
            textwrap.fill(
                printable(text), LINE_WIDTH, subsequent_indent=indent, break_on_hyphens=False
            )
        )
