"""A job's report as one page that needs no network and runs no script."""

from functools import cache
from typing import Any

import jinja2

from copac.reports import disclosure, numbers
from copac.reports.kinds import presentation
from copac.reports.page import charts


def render(report: dict[str, Any]) -> str:
    kind = presentation(report["kind"])
    sites = [{**site, "name": name} for name, site in report["sites"].items()]
    common = {"sites": sites, "simulated": False, "axis": charts.Axis.covering}
    common |= {"report": report, "level": disclosure.level(report), "figure": numbers.figure}
    return templates().get_template(kind.template).render(report | common | kind.view(report))


def compile_templates() -> None:
    """Does ahead of time what takes far longer than filling a page in."""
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
