"""A job's report as one page that needs no network and runs no script."""

from functools import cache
from typing import Any

import jinja2

from copac.reports import numbers
from copac.reports.page import charts
from copac.reports.page.sites import by_class, gain, read


def render(report: dict[str, Any]) -> str:
    sites = read(report)
    page = templates().get_template("report.html")
    return page.render(
        report,
        sites=sites,
        gain=gain(sites),
        by_class=by_class(sites),
        curve=charts.curve(report["progress"]),
        similarity=charts.similarity(report["distances"]),
        axis=charts.Axis.covering,
    )


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("copac.reports.page", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= numbers.FILTERS
    return environment
