"""Withholds an exact report's counts of rows from which a subtraction would give a small group.

The rows that a job used follow from its figures. So it is the larger count that is withheld.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

from copac.common.settings.site import SiteOptions
from copac.common.stats.suppression import is_small

Report: TypeAlias = dict[str, Any]  # as in `data`, which imports this module

ROWS_USED = ("rows_trained", "rows_steered", "rows_tested")


def without_near_totals(report: Report) -> Report:
    """Withholds the steps of the flow, and the sites' rows, that are just above the rows used."""
    if not has_exact_counts(report):
        return report
    used, least, sites = rows_used(report), min_group(report), report["sites"]
    unlabelled = sum(site["unlabelled_rows"] for site in sites.values())  # which the outline has
    labelled = sum(site["rows"] for site in sites.values())
    # A regression also knows when many rows are those of a few subjects.
    few_left_out = report["kind"] == "regression" and report["rows_left_out"] is None
    last = report["cohort"][-1]["rows"]

    def is_near(rows: int | None) -> bool:
        if rows is None or rows - used in (0, unlabelled):
            return False
        return bool(is_small(rows - used, least)) or (few_left_out and rows == last)

    near = [is_near(step["rows"]) for step in report["cohort"]]
    first, *later = (step["rows"] for step in report["cohort"])
    if first is not None and set(later) == {None}:  # the center, which counts subjects, hid those
        near[0] = True
    gaps = [sites[name]["rows"] - rows for name, rows in rows_by_site(report).items()]
    if not (any(near) or is_near(labelled) or any(is_small(gap, least) for gap in gaps)):
        return report
    unknown = {"rows": None, "unlabelled_rows": None}
    sites = {name: site | unknown for name, site in sites.items()}
    return _without_steps(report, near) | {"sites": sites}


def without_near_steps(analyses: Mapping[str, Report]) -> dict[str, Report]:
    """Withholds each step of a study's exact flows that is near a count of another analysis."""
    exact = {name: report for name, report in analyses.items() if has_exact_counts(report)}
    found = dict(analyses)
    for name, report in exact.items():
        near = [False] * len(report["cohort"])
        for other in exact.values():
            if other is report or not sites_are_nested(report, other):
                continue
            least = max(min_group(report), min_group(other))
            counts = {rows_used(other), *(step["rows"] for step in other["cohort"])} - {None}
            for place, step in enumerate(report["cohort"]):
                if place and step["rows"] not in (None, rows_used(report)):
                    near[place] |= any(is_small(abs(step["rows"] - n), least) for n in counts)
        found[name] = _without_steps(report, near)
    return found


def _without_steps(report: Report, hidden: list[bool]) -> Report:
    steps = zip(report["cohort"], hidden, strict=True)
    return report | {"cohort": [step | {"rows": None} if hide else step for step, hide in steps]}


def has_exact_counts(report: Report) -> bool:
    """Returns whether a job on tables finished, and its counts have no noise."""
    is_done = report["state"] == "done"
    return is_done and bool(report["cohort"]) and report["privacy"]["level"] == "exact"


def rows_used(report: Report) -> int:
    """Returns the rows of all sites that an exact analysis rests on."""
    if report["kind"] == "describe":
        return _described_rows(report["baseline"]["overall"])
    if report["kind"] == "regression":
        return int(report["rows_used"])
    return sum(report["totals"].get(part) or 0 for part in ROWS_USED)


def rows_by_site(report: Report) -> dict[str, int]:
    """Returns the rows that an exact analysis used at each site, as far as its report says."""
    if report["kind"] == "describe":
        used = {site: _described_rows(each) for site, each in report["baseline"]["sites"].items()}
    else:
        sites = report["sites"].items()
        used = {name: sum(site.get(part) or 0 for part in ROWS_USED) for name, site in sites}
    return {name: rows for name, rows in used.items() if rows}


def _described_rows(stratum: dict[str, Any]) -> int:
    """Returns 0 if they are withheld."""
    return round((stratum["rows"] or {}).get("value") or 0)


def sites_are_nested(one: Report, other: Report) -> bool:
    """Returns whether one report's rows could be among the other's."""
    sites, other_sites = set(one["sites"]), set(other["sites"])
    return sites <= other_sites or other_sites <= sites


def min_group(report: Report) -> int:
    stated = [part.get("min_group") for part in (report, *report["sites"].values())]
    return int(max(filter(None, stated), default=SiteOptions.min_group))
