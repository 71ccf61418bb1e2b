"""A job's report as one page that needs no network and runs no script."""

from functools import cache
from typing import Any

import jinja2

from copac.reports import disclosure, numbers
from copac.reports.kinds import presentation
from copac.reports.page import charts


def render(report: dict[str, Any]) -> str:
    """Returns the page. Its template sees the report's keys, and what its kind's view adds."""
    kind = presentation(report["kind"])
    sites = [{**site, "name": name} for name, site in report["sites"].items()]
    common = {
        "report": report,
        "sites": sites,
        "simulated": False,
        "level": disclosure.level(report),
        "axis": charts.Axis.covering,
        "figure": numbers.figure,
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
