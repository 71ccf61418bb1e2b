"""What the commands print for a person: live progress, and tables."""

import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from copac.common import pb
from copac.common.phrases import counted
from copac.reports import disclosure
from copac.reports.data import Report
from copac.reports.kinds import presentation
from copac.reports.numbers import bound, duration, figure, percent, size

LOG_SECONDS = 5  # between lines of progress, where they cannot overwrite each other


@contextmanager
def progress(title: str = "") -> Iterator[Callable[[pb.JobStatus], None]]:
    console = Console(stderr=True)
    due, estimate, detail = time.monotonic() + 1, "", ""

    def show(status: pb.JobStatus) -> None:
        nonlocal due, estimate, detail
        line = title + printable(progress_line(status))
        if status.estimate != estimate:
            print(estimate := status.estimate, file=sys.stderr)
        if console.is_terminal:
            spinner.update(Text(line))
        elif status.state in ("waiting", "running") and (
            time.monotonic() > due or status.detail != detail
        ):
            due, detail = time.monotonic() + LOG_SECONDS, status.detail
            print(line, file=sys.stderr)

    with console.status(f"{title}Starting") as spinner:
        yield show


def progress_line(status: pb.JobStatus) -> str:
    if status.detail:
        return f"Job {status.job}: {status.detail}"
    totals = status.totals
    parts = [f"Round {status.round}, step {status.step}" if status.round else "Agreeing on columns"]
    if status.HasField("error"):
        regress = status.settings.task != "classify"
        parts.append(f"steering error {(figure if regress else percent)(status.error)}")
    parts.append(f"{counted(totals.rows_sent, 'row')} sent")
    return ", ".join([*parts, size(totals.bytes_up + totals.bytes_down)])


def print_report(report: Report) -> None:
    presentation(report["kind"]).show(report)
    for line in remarks(report):
        say(line)
    say(" ".join(disclosure.level(report)))
    totals = report["totals"]
    repeated = (
        f" ({size(n)} of it repeated after faults)" if (n := totals["bytes_repeated"]) else ""
    )
    say(
        f"In all: {counted(totals['rows_sent'], 'row')} sent, "
        f"{size(totals['bytes_up'] + totals['bytes_down'])}{repeated} in "
        f"{counted(totals['messages'], 'message')}, {duration(totals['seconds'])}."
    )


def remarks(report: Report) -> list[str]:
    """Each remark once, with all the sites that it applies to."""
    sites_of: dict[str, list[str]] = {}
    for name, site in report["sites"].items():
        found = [reason for key in ("reason", "metrics_reason") if (reason := site.get(key))]
        found += [f"column {c!r} stayed at the site: {why}" for c, why in site["withheld"].items()]
        found += site["notes"]
        if site.get("best_of_jobs_bound") is not None:
            found.append(
                f"if this job is picked as the best of {site['earlier_jobs'] + 1} on the same "
                f"table, the bound is {bound(site['best_of_jobs_bound'])}"
            )
        if site["unlabelled_rows"]:
            found.append(f"left out {counted(site['unlabelled_rows'], 'row')} without a label")
        for remark in found:
            sites_of.setdefault(remark.rstrip("."), []).append(name)
    lines = [f"- {', '.join(names)}: {remark}." for remark, names in sites_of.items()]
    return lines + [f"- {note}" for note in report["notes"]]


def print_status(status: pb.StatusResponse) -> None:
    def sent(traffic: pb.Traffic) -> list[str]:
        return [counted(traffic.rows_sent), size(traffic.bytes_up), size(traffic.bytes_down)]

    costs = ["rows sent", "up", "down"]
    players = [
        [p.name, "yes" if p.connected else "no", counted(p.rows), *sent(p.traffic)]
        for p in status.players
    ]
    jobs = [[j.job, j.state, str(j.round), str(j.step), *sent(j.totals)] for j in status.jobs]
    if players:
        print_table(["player", "connected", "rows", *costs], players)
    print("" if players else "No player has connected.")
    if jobs:
        print_table(["job", "state", "round", "step", *costs], jobs)
    else:
        print("No job has been submitted.")
    for job in status.jobs:
        if job.detail:
            say(f"- {job.job}: {job.detail}")
        if job.sites:
            print()
            print_table(["site", *costs], ([s.name, *sent(s.traffic)] for s in job.sites))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Never wraps or cuts a cell, so a line stays one site however narrow the terminal is."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for first, *rest in lines:
        pads = [" " * (w - cell_len(cell)) for cell, w in zip([first, *rest], widths, strict=True)]
        print("  ".join([first + pads[0], *map(str.__add__, pads[1:], rest)]))


def say(text: str) -> None:
    if text:
        indent = "  " if text.startswith("- ") else ""
        print(textwrap.fill(printable(text), 100, subsequent_indent=indent, break_on_hyphens=False))


def printable(text: str) -> str:
    """A name from another site must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
