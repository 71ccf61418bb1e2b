"""Each site's estimate of one thing, and their random-effects summary: as a table and as a plot.

The thing is a term of a regression, or a model's metric (`site_metrics.py`).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from copac.common import pb
from copac.common.protocol.convert import plain
from copac.reports.numbers import NOTHING, coefficient
from copac.reports.page.study_charts import Span

Ends: TypeAlias = tuple[float, float, float]  # an estimate, and the ends of its interval
Estimate: TypeAlias = dict[str, Any]

LARGEST_LOG = 700  # whose exponential is still a double
SUMMARY_HEADINGS = ("sites", "mean (95% interval)", "range at a new site", "I²")
TRACK_WIDTH = 41  # characters, of a plot in the terminal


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


def written_ends(logs: Ends, as_ratios: bool) -> tuple[str, str, str]:
    """Writes an estimate and its interval. A ratio that no double holds keeps its logarithm."""
    if not as_ratios:
        return coefficient(*logs)
    if max(map(abs, logs)) < LARGEST_LOG:
        return coefficient(*map(math.exp, logs))
    value, low, high = (f"exp({log})" for log in coefficient(*logs))
    return value, low, high


@dataclass(frozen=True)
class Display:
    """How one kind of estimate is written and drawn."""

    write: Callable[[Ends], tuple[str, ...]]
    span: Callable[[Sequence[float]], Span]  # the axis that covers some places
    place: Callable[[float], float] = float  # of a value, on that axis
    reference: float | None = None  # a place that gets a line


def term_display(as_ratios: bool) -> Display:
    span = Span.of_ratios if as_ratios else Span.of_differences
    return Display(partial(written_ends, as_ratios=as_ratios), span, reference=0)


class ForestLine(NamedTuple):
    name: str
    text: str = NOTHING
    marks: Ends | None = None  # places on the axis


@dataclass(frozen=True)
class ForestPlot:
    title: str
    span: Span
    reference: float | None
    sites: list[ForestLine]
    mean: ForestLine
    new_site: ForestLine
    cells: list[str]  # under the `SUMMARY_HEADINGS`

    def terminal_rows(self) -> list[list[str]]:
        """Draws the plot in characters, with the ends of its axis as the last row."""
        kinds = [*((line, "-o") for line in self.sites), (self.mean, "=O"), (self.new_site, "~~")]
        rows = [[line.name, line.text, self._track(line.marks, *pen)] for line, pen in kinds]
        first, last = (self.span.label(self.span.ticks[end]) for end in (0, -1))
        return [*rows, ["", "", first + last.rjust(TRACK_WIDTH - len(first))]]

    def _track(self, marks: Ends | None, band: str, dot: str) -> str:
        def column(place: float) -> int:
            return round(self.span.at(place) / 100 * (TRACK_WIDTH - 1))

        track = [" "] * TRACK_WIDTH
        if self.reference is not None:
            track[column(self.reference)] = "|"
        if marks:
            value, low, high = map(column, marks)
            track[low : high + 1] = band * (high + 1 - low)
            track[value] = dot
        return "".join(track)


def forest_plot(
    title: str, by_site: Mapping[str, Estimate | None], summary: Estimate | None, display: Display
) -> ForestPlot:
    """Lays out the sites' estimates, their mean, and the range to expect at a new site."""

    def line(name: str, found: Estimate | None, prefix: str = "") -> ForestLine:
        if found is None or found[f"{prefix}low"] is None:
            return ForestLine(name)
        ends = found["value"], found[f"{prefix}low"], found[f"{prefix}high"]
        value, low, high = display.write(ends)
        text = f"{low} to {high}" if prefix else f"{value} ({low} to {high})"
        middle, left, right = map(display.place, ends)
        return ForestLine(name, text, (middle, left, right))

    sites = [line(name, found) for name, found in by_site.items()]
    mean, new_site = line("mean", summary), line("a new site", summary, "prediction_")
    places = [place for each in (*sites, mean) for place in each.marks or ()]
    if new_site.marks:  # with few sites it is so wide that it must run off the axis
        reach = (max(places) - min(places)) / 2
        low, high = min(places) - reach, max(places) + reach
        places += [min(max(place, low), high) for place in new_site.marks]
    if display.reference is not None:
        places.append(display.reference)
    count = sum(each.marks is not None for each in sites)
    cells = [str(count), mean.text, new_site.text, f"{summary['i2']:.0%}" if summary else NOTHING]
    span = display.span(places or [0])
    return ForestPlot(title, span, display.reference, sites, mean, new_site, cells)


def term_plot(data: dict[str, Any], term: str, title: str, as_ratios: bool) -> ForestPlot:
    by_site = {site: own[term] for site, own in data["sites"].items()}
    return forest_plot(title, by_site, data[summary_key(term)], term_display(as_ratios))
