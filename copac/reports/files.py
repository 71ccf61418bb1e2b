"""The files that hold a job's report, for `--out` and for the center's live page."""

import json

from copac.reports.data import Report
from copac.reports.kinds import presentation


def data_files(report: Report) -> dict[str, str]:
    """Returns `report.json` and the job's tables as CSV, by name: the files that its page names."""
    tables = presentation(report["kind"]).files(report)
    return {"report.json": json.dumps(report, indent=1) + "\n", **tables}
