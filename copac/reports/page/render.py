"""A job's report as one page that needs no network and runs no script."""

from functools import cache
from typing import Any

import jinja2

from copac.reports import numbers
from copac.reports.data import event
from copac.reports.kinds import presentation
from copac.reports.masking import privacy_statement
from copac.reports.page import charts
from copac.reports.page.wide_tables import column_blocks, group_headings


def render(report: dict[str, Any], files_at: str = "") -> str:
    """Returns the page. Its template sees the report's keys, and what its kind's view adds.

    `files_at` leads each link to one of the report's files, which by default lie beside the page.
    """
    kind = presentation(report["kind"])
    common = {
        "report": report,
        "sites": [{**site, "name": name} for name, site in report["sites"].items()],
        "simulated": False,
        "event": event(report),
        "level": privacy_statement(report),
        "files_at": files_at,
        "axis": charts.Axis.covering,
        "figure": numbers.figure,
        "column_blocks": column_blocks,
        "group_headings": group_headings,
    }
    return templates().get_template(kind.template).render(report | common | kind.view(report))


def compile_templates() -> None:
    """Compiles the templates ahead of time, which takes far longer than filling one in."""
    for name in templates().list_templates(["html"]):
        templates().get_template(name)


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("copac.reports.page", "."),
        autoescape=True,
        optimized=False,  # it would take longer than the page does
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= numbers.FILTERS
    return environment
