"""A model's metrics on all rows of each site, and their random-effects summary.

In training, each site has tested a model that was learned without it. In an evaluation, all have
tested the same one. Each metric is summarised on the scale on which it is nearest to normal
across sites, after Snell et al. (2018).
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from copac.common import pb
from copac.common.arrays import logistic
from copac.common.settings.survival import written_time
from copac.common.stats.measures import Z
from copac.common.stats.meta_analysis import random_effects
from copac.reports.across_sites import (
    LARGEST_LOG,
    SUMMARY_HEADINGS,
    Display,
    Estimate,
    ForestPlot,
    forest_plot,
)
from copac.reports.data import Report
from copac.reports.figures import TITLES, figures_data, optional
from copac.reports.numbers import decimals
from copac.reports.page.study_charts import Span
from copac.reports.survival import HORIZON_TITLES, survival_data
from copac.reports.terminal import listed_once, print_table, say

LEAST_RATIO = 1e-6  # that a plot tells from 0
ON_THE_METRICS_SCALE = ("value", "low", "high", "prediction_low", "prediction_high")
MOST_PRINTED_SITES = 50  # in the terminal's plot

LEFT_OUT = "Each site in turn tested, on all of its rows, a model learned from the other sites."
EVALUATED = "Each site tested the model on all of its rows."
SUMMARY = (
    "The mean is a random-effects one, and the range should hold the true value at 95% of new "
    "sites that are like these. I² is the share of the sites' spread that chance does not explain."
)
NOISIER = (
    "Those models had more privacy noise than the one that was delivered, so the figures tend to "
    "understate it."
)


@dataclass(frozen=True)
class Scale:
    """A scale on which a metric is summarised. It takes the values between two ends."""

    name: str
    lowest: float
    highest: float
    to: Callable[[float], float]
    back: Callable[[float], float]

    def standard_error(self, found: Estimate) -> float | None:
        """Returns the one that the interval implies, by each of its ends that the scale takes."""
        value, *ends = (found[key] for key in ("value", "low", "high"))
        if None in ends or not self.lowest < value < self.highest:
            return None
        arms = [abs(self.to(e) - self.to(value)) for e in ends if self.lowest < e < self.highest]
        return sum(arms) / len(arms) / Z if any(arms) else None


LOGIT = Scale(
    "logit", 0, 1, lambda p: math.log(p / (1 - p)), lambda x: float(logistic(np.array(x)))
)
LOG = Scale("log", 0, math.inf, math.log, lambda x: math.exp(min(x, LARGEST_LOG)))
IDENTITY = Scale("identity", -math.inf, math.inf, float, float)

PLAIN = Display(lambda ends: tuple(map(decimals, ends)), Span.of_values)
RATIO = Display(PLAIN.write, Span.of_ratios, lambda x: math.log(max(x, LEAST_RATIO)), reference=0)

METRICS = {  # in the order in which they are shown
    "c_index": (LOGIT, PLAIN),
    "auc": (LOGIT, PLAIN),
    "observed_expected": (LOG, RATIO),
    "calibration_slope": (IDENTITY, replace(PLAIN, reference=1)),
    "log_loss": (LOG, PLAIN),
    "brier": (LOG, PLAIN),
    "rmse": (LOG, PLAIN),
    "mae": (LOG, PLAIN),
}


def across_sites_data(report: pb.Report, by_site: Mapping[str, pb.Figures]) -> Report | None:
    """Returns each site's metrics under `sites`, and each metric's summary by its name."""
    if not by_site:
        return None
    sites = {name: site_data(figures, report) for name, figures in by_site.items()}
    own = list(sites.values())
    data: Report = {"sites": sites, **summaries(own)}
    if report.overall.time:
        by_horizon = zip(*(site["horizons"] for site in own), strict=True)
        data["horizons"] = [{"time": at[0]["time"], **summaries(list(at))} for at in by_horizon]
    return data


def site_data(figures: pb.Figures, report: pb.Report) -> Report:
    found = figures_data(figures, bool(report.classes)) | survival_data(figures, report)
    data = {
        "rows": optional(figures, "rows"),
        "events": found["events"],
        "reason": found["metrics_reason"],
        **with_errors(found["metrics"]),
    }
    if "horizons" in found:
        data["horizons"] = [{"time": at["time"], **with_errors(at)} for at in found["horizons"]]
    return data


def with_errors(metrics: Mapping[str, Any]) -> dict[str, Estimate | None]:
    """Returns the metrics that are summarised, each with its standard error on its scale."""
    return {
        name: metrics[name] and metrics[name] | {"se": scale.standard_error(metrics[name])}
        for name, (scale, _) in METRICS.items()
        if name in metrics
    }


def summaries(sites: list[Report]) -> dict[str, Estimate | None]:
    return {
        name: summary([site[name] for site in sites], scale)
        for name, (scale, _) in METRICS.items()
        if name in sites[0]
    }


def summary(estimates: list[Estimate | None], scale: Scale) -> Estimate | None:
    """Summarises the estimates that have a standard error. `se` and `tau2` stay on the scale."""
    known = [found for found in estimates if found and found["se"]]
    if len(known) < 2:
        return None
    values = np.array([scale.to(found["value"]) for found in known])
    pooled = asdict(random_effects(values, np.square([found["se"] for found in known])))
    back = {key: scale.back(pooled[key]) for key in ON_THE_METRICS_SCALE if pooled[key] is not None}
    return pooled | back | {"scale": scale.name, "sites": len(known)}


def plots(report: Report) -> list[ForestPlot]:
    """Returns a plot of each metric that is worth showing, with the main one first.

    An evaluation shows each site's own figures elsewhere, so only a summary is worth it there.
    """
    data = report.get("across_sites")
    if not data:
        return []
    parts = [(TITLES, data, data["sites"])]
    for place, horizon in enumerate(data.get("horizons", ())):
        time = written_time(horizon["time"])
        titles = {name: f"{title} by {time}" for name, title in HORIZON_TITLES.items()}
        parts.append(
            (titles, horizon, {s: at["horizons"][place] for s, at in data["sites"].items()})
        )

    found = []
    for titles, pooled, sites in parts:
        for name, (_, display) in METRICS.items():
            by_site = {site: own.get(name) for site, own in sites.items()}
            if pooled.get(name) or (report["kind"] == "train" and any(by_site.values())):
                found.append(forest_plot(titles[name], by_site, pooled[name], display))
    return found


def heading(report: Report) -> str:
    if report["kind"] == "train":
        return "Performance at sites that were left out"
    return "Performance across sites"


def meaning(report: Report) -> str:
    if report["kind"] != "train":
        return f"{EVALUATED} {SUMMARY}"
    return " ".join([LEFT_OUT, NOISIER, SUMMARY] if report["noised"] else [LEFT_OUT, SUMMARY])


def reasons(report: Report) -> dict[str, str]:
    """Returns why some sites lack figures, unless the report gives those reasons elsewhere."""
    data = report.get("across_sites")
    if not data or (report["kind"] != "train" and not (report["noised"] and plots(report))):
        return {}
    return {name: own["reason"] for name, own in data["sites"].items() if own["reason"]}


def view(report: Report) -> dict[str, Any]:
    return {
        "site_plots": plots(report),
        "site_reasons": [{"name": name, "reason": why} for name, why in reasons(report).items()],
        "across_sites_meaning": meaning(report),
    }


def show(report: Report) -> None:
    """Prints the main metric's forest plot, and every metric's summary."""
    shown, missing = plots(report), reasons(report)
    if not shown and not missing:
        return
    print()
    say(f"{heading(report)}. {meaning(report)}")
    if shown:
        main = shown[0]
        if len(main.sites) <= MOST_PRINTED_SITES:
            print()
            print_table(["site", f"{main.title} (95% interval)", ""], main.terminal_rows())
        print()
        print_table(["across sites", *SUMMARY_HEADINGS], [[p.title, *p.cells] for p in shown])
    for line in listed_once({name: [why] for name, why in missing.items()}):
        say(line)
    print()
