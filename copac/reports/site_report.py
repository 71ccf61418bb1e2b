"""A site's own report: the exact figures of its own model, which never leave it."""

import json

from copac.common import pb
from copac.reports.data import Report, report_data
from copac.reports.page.render import render_own

# Only the center can count or know these.
CENTERS_KEYS = (
    *pb.Traffic.DESCRIPTOR.fields_by_name,
    "sites",
    "rounds",
    "totals",
    "privacy",
    "plan",
    "progress",
    "distances",
    "equation",
    "across_sites",
    "neighbours",
    "share_rows",
)


def site_report_data(report: pb.Report) -> Report:
    """Returns what a site's JSON file holds, given a report with that one site in it.

    The site's figures are at the top, beside the job's, under their names in `report.json`.
    """
    job = report_data(report)
    ((name, site),) = job["sites"].items()
    merged = {"site": name, "job_sites": report.job_sites} | job | site
    return {key: value for key, value in merged.items() if key not in CENTERS_KEYS}


def site_report_files(own: Report, stem: str) -> dict[str, str]:
    """Returns the texts of a site's JSON file and of its page, by name."""
    data_file = f"{stem}.json"
    return {data_file: json.dumps(own, indent=1) + "\n", f"{stem}.html": render_own(own, data_file)}
