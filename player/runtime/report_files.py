"""Writes a site's own report of a job to its state folder."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

from copac.common import pb
from copac.common.storage.private import private_folder, write_private

log = logging.getLogger(__name__)

# Takes a report and the stem of its files' names. Returns the files' texts, by name.
RenderReport: TypeAlias = Callable[[pb.Report, str], Mapping[str, str]]


def write_report(state_folder: Path, report: pb.Report, render: RenderReport) -> None:
    """Writes `reports/JOB.json` and `.html`, and logs where they are.

    A failure is only logged. The report rests on the exact rows, so a refusal that it caused would
    tell the center something about them.
    """
    try:
        folder = private_folder(state_folder / "reports")
        for name, text in render(report, report.job).items():
            write_private(folder / name, text.encode())
    except Exception:
        log.exception("cannot write the site's own report", extra={"job": report.job})
    else:
        page = folder / f"{report.job}.html"
        log.info("wrote the site's own report", extra={"job": report.job, "page": page})
