"""A job's report as one page that needs no network and runs no script."""

from functools import cache
from typing import Any

import jinja2

from copac.reports import disclosure, numbers
from copac.reports.data import as_only_site, event
from copac.reports.kinds import presentation
from copac.reports.page import charts
from copac.reports.page.wide_tables import column_blocks, group_headings


def render(report: dict[str, Any], files_at: str = "") -> str:
    """Returns the consortium's page.

    `files_at` leads each link to one of the report's files, which by default lie beside the page.
    """
    variables = {
        "own": False,
        "level": disclosure.statement(report),
        "masked": disclosure.has_masks(report),
        "strength": disclosure.strength,
        "files_at": files_at,
    }
    return _fill(presentation(report["kind"]).template, report, variables)


def render_own(own: dict[str, Any], data_file: str) -> str:
    """Returns the page of a site's own report, whose figures are in `data_file` beside it."""
    return _fill("own.html", as_only_site(own), {"own": True, "data_file": data_file})


def _fill(template: str, report: dict[str, Any], variables: dict[str, Any]) -> str:
    """Fills in a template. It sees the report's keys, and what its kind's view adds."""
    common = {
        "report": report,
        "sites": [{**site, "name": name} for name, site in report["sites"].items()],
        "simulated": False,
        "event": event(report),
        "axis": charts.Axis.covering,
        "figure": numbers.figure,
        "rows_left": numbers.rows_left,
        "column_blocks": column_blocks,
        "group_headings": group_headings,
    }
    view = presentation(report["kind"]).view(report)
    return templates().get_template(template).render(report | common | variables | view)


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
