"""A regression's estimates at each site, and their random-effects summary, as data and as text."""

import math
from typing import Any

from copac.common import pb
from copac.common.protocol.convert import plain
from copac.reports.numbers import NOTHING, coefficient

LARGEST_LOG = 700  # whose exponential is still a double
SUMMARY_HEADINGS = ("term", "sites", "mean (95% interval)", "range at a new site", "I²")


def summary_key(term: str) -> str:
    """Returns the key of a term's summary, which stands beside the key `sites`."""
    return "(sites)" if term == "sites" else term


def across_sites_data(report: pb.Report) -> dict[str, Any] | None:
    """Returns each site's estimates by term under `sites`, and each term's summary by its name."""
    if not report.settings.by_site:
        return None
    terms = report.regression.across_sites
    sites = {site.name: dict.fromkeys(found.term for found in terms) for site in report.sites}
    data: dict[str, Any] = {"sites": sites}
    for found in terms:
        data[summary_key(found.term)] = plain(found.summary) if found.HasField("summary") else None
        for site in found.sites:
            own = site.estimate
            figures = {"value": own.estimate, "se": own.se, "low": own.low, "high": own.high}
            sites[site.name][found.term] = figures
    return data


def written_ends(logs: tuple[float, float, float], as_ratios: bool) -> tuple[str, str, str]:
    """Writes an estimate and its interval. A ratio that no double holds keeps its logarithm."""
    if not as_ratios:
        return coefficient(*logs)
    if max(map(abs, logs)) < LARGEST_LOG:
        return coefficient(*map(math.exp, logs))
    value, low, high = (f"exp({log})" for log in coefficient(*logs))
    return value, low, high


def with_interval(found: dict[str, Any] | None, as_ratios: bool) -> str:
    if found is None:
        return NOTHING
    value, low, high = written_ends((found["value"], found["low"], found["high"]), as_ratios)
    return f"{value} ({low} to {high})"


def site_lines(data: dict[str, Any], term: str, as_ratios: bool) -> list[tuple[str, str]]:
    """Writes each site's estimate of a term."""
    return [(site, with_interval(own[term], as_ratios)) for site, own in data["sites"].items()]


def summary_cells(data: dict[str, Any], term: str, as_ratios: bool) -> list[str]:
    """Writes a term's cells under the `SUMMARY_HEADINGS` after the first."""
    sites = str(sum(own[term] is not None for own in data["sites"].values()))
    found = data[summary_key(term)]
    if found is None:
        return [sites, NOTHING, NOTHING, NOTHING]
    expected = NOTHING
    if found["prediction_low"] is not None:
        ends = found["value"], found["prediction_low"], found["prediction_high"]
        _, low, high = written_ends(ends, as_ratios)
        expected = f"{low} to {high}"
    return [sites, with_interval(found, as_ratios), expected, f"{found['i2']:.0%}"]
