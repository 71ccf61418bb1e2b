"""Checks the bounds and certificates of repeated simulated jobs against the true errors."""

from collections.abc import Sequence
from statistics import median

from copac.common.stats.bounds import recorded
from copac.reports.data import Report
from copac.reports.numbers import figure

KEPT = (
    "true_error",
    "error_bound",
    "clean_error_bound",
    "certified",
    "noise",
    "lost",
    "threshold",
    "noised",
)
KEPT_SETTINGS = ("seed", "task", "epsilon", "delta", "sensitivity")


def brief(report: Report) -> Report:
    """Returns the part of a report that is kept for each of many seeds."""
    return {
        "settings": {key: report["settings"][key] for key in KEPT_SETTINGS},
        "sites": {name: {key: site[key] for key in KEPT} for name, site in report["sites"].items()},
        "totals": report["totals"],
    }


def summary(jobs: Sequence[Report]) -> dict[str, int]:
    """Counts the jobs: all, fully certified, falsely certified, and with a bound too low."""
    return {
        "jobs": len(jobs),
        "all_certified": sum(map(is_fully_certified, jobs)),
        "false_certificate": sum(map(has_false_certificate, jobs)),
        "bound_under_truth": sum(map(has_bound_under_truth, jobs)),
    }


def is_fully_certified(job: Report) -> bool:
    return all(site["certified"] for site in job["sites"].values())


def has_false_certificate(job: Report) -> bool:
    epsilon = job["settings"]["epsilon"]
    return any(site["certified"] and site["true_error"] > epsilon for site in job["sites"].values())


def has_bound_under_truth(job: Report) -> bool:
    return any(
        site["error_bound"] < recorded(site["true_error"], site["noise"])
        for site in job["sites"].values()
        if site["error_bound"] is not None
    )


def worst(job: Report) -> float:
    """Returns the highest true error among the sites that finished a job."""
    return float(max(site["true_error"] for site in job["sites"].values() if not site["lost"]))


def in_words(jobs: Sequence[Report]) -> str:
    """Says how the jobs' bounds and certificates compare with their true errors."""
    settings = jobs[0]["settings"]
    counts = summary(jobs)
    errors = [worst(job) for job in jobs]
    text = f"True error at the worst site: {figure(median(errors))}"
    if len(jobs) > 1:
        extremes = f"from {figure(min(errors))} to {figure(max(errors))}"
        text += f" (median of {len(jobs)} seeds, {extremes})"
    if settings["task"] == "classify":
        text += (
            f".\nJobs with any bound under the true error: {counts['bound_under_truth']} of "
            f"{len(jobs)}, where the chance may be {settings['delta']:g}"
        )
    if settings["epsilon"]:
        text += (
            f".\nJobs that certified every site: {counts['all_certified']}; "
            f"with a false certificate: {counts['false_certificate']}"
        )
    return f"{text}."
