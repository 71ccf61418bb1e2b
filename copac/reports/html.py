"""A job's report as one page that needs no network and runs no script."""

from functools import cache
from typing import Any

import jinja2

from copac.reports import html_charts, html_numbers, html_sites


def render(report: dict[str, Any]) -> str:
    sites = html_sites.read(report)
    page = templates().get_template("report.html")
    return page.render(
        report,
        sites=sites,
        gain=html_sites.gain(sites),
        by_class=html_sites.by_class(sites),
        curve=html_charts.curve(report["progress"]),
        similarity=html_charts.similarity(report["distances"]),
        axis=html_charts.Axis.covering,
    )


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("copac.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= html_numbers.FILTERS
    return environment
