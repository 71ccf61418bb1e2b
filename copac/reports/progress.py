"""Shows a job's status while it runs."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from copac.common import pb
from copac.common.phrases import counted, joined, printable
from copac.reports.numbers import figure, percent, size

LOG_SECONDS = 5  # between lines of progress, where they cannot overwrite each other


@contextmanager
def progress(title: str = "") -> Iterator[Callable[[pb.JobStatus], None]]:
    """Yields a function that shows a job's status: by a spinner, or in a log by a line at times."""
    console = Console(stderr=True)
    next_line_due = time.monotonic() + 1
    last_estimate = ""
    last_detail = ""
    last_steps: list[str] = []

    def show(status: pb.JobStatus) -> None:
        nonlocal next_line_due, last_estimate, last_detail, last_steps
        line = title + printable(progress_line(status))
        if status.estimate != last_estimate:
            last_estimate = status.estimate
            print(status.estimate, file=sys.stderr)
        steps = approval_steps(status)
        if steps and steps != last_steps:
            print(*map(printable, steps), sep="\n", file=sys.stderr)
        last_steps = steps
        if console.is_terminal:
            spinner.update(Text(line))
            return
        due = time.monotonic() > next_line_due or status.detail != last_detail
        if due and status.state in ("waiting", "running"):
            next_line_due = time.monotonic() + LOG_SECONDS
            last_detail = status.detail
            print(line, file=sys.stderr)

    # This spinner is plain ASCII, which every terminal has.
    with console.status(f"{title}Starting", spinner="line") as spinner:
        yield show


def approval_steps(status: pb.JobStatus) -> list[str]:
    """Returns lines that say who must do what for a job that waits for approval."""
    if status.state != "waiting" or not status.unapproved:
        return []
    sites = joined(status.unapproved)
    return [
        f"Job {status.job} needs approval at {sites}.",
        *status.needs,
        "Someone there must read its terms and approve it, with the player's state folder as DIR:",
        "  copac pending --state DIR",
        f"  copac approve {status.job} --state DIR",
    ]


def progress_line(status: pb.JobStatus) -> str:
    from copac.common.families import has_classes  # a job's workers start before numpy loads

    if status.detail:
        return f"Job {status.job}: {status.detail}"
    totals = status.totals
    parts = [f"Round {status.round}, step {status.step}" if status.round else "Agreeing on columns"]
    if status.stage:
        parts[0] = f"Analysis {status.stage}: {parts[0].lower()}"
    if status.HasField("error"):
        write = percent if has_classes(status.settings.task) else figure
        parts.append(f"steering error {write(status.error)}")
    parts.append(f"{counted(totals.rows_sent, 'row')} sent")
    return ", ".join([*parts, size(totals.bytes_up + totals.bytes_down)])
