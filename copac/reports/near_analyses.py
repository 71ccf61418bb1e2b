"""Finds a study's exact analyses whose figures, side by side, would give a small group away."""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any, TypeAlias

from copac.common.settings.site import SiteOptions
from copac.reports.data import Report

# Counts the subjects in whom two analyses differ at each site, or gives None if it cannot tell.
Differences: TypeAlias = Callable[[str, str], list[int] | None]


def near_analyses(
    analyses: Mapping[str, Report], differences: Differences | None = None
) -> list[dict[str, Any]]:
    """Returns each pair of exact analyses whose rows differ by fewer than `--min-group` subjects.

    Only one who holds the tables can give `differences`. Without it, the reports' counts decide.
    """
    exact = {
        name: report
        for name, report in analyses.items()
        if report["state"] == "done" and report["privacy"]["level"] == "exact"
    }
    found = []
    for (first, one), (second, other) in combinations(exact.items(), 2):
        least = max(_min_group(one), _min_group(other))
        by_site = differences(first, second) if differences else None
        if by_site is None:
            gaps = _gaps_in_counts(one, other)
        elif one["kind"] == other["kind"] == "describe":  # which have each site's figures too
            gaps = by_site
        else:
            gaps = [sum(by_site)]
        if any(0 < gap < least for gap in gaps):
            found.append({"analyses": [first, second], "min_group": least})
    return found


def near_warnings(study: Report) -> list[str]:
    return [
        f"Do not publish analyses {' and '.join(pair['analyses'])} together. Both are exact, and "
        f"their rows seem to differ by fewer than {pair['min_group']} subjects (--min-group), "
        "whose values the difference between their figures would give away."
        for pair in study["near_analyses"]
    ]


def rows_used(report: Report) -> int:
    """Returns the rows of all sites that an exact analysis rests on."""
    if report["kind"] == "describe":
        rows = report["baseline"]["overall"]["rows"]
        return round(rows["value"]) if rows else 0
    if report["kind"] == "regression":
        return int(report["rows_used"])
    parts = ("rows_trained", "rows_steered", "rows_tested")
    return sum(report["totals"][part] or 0 for part in parts)


def _gaps_in_counts(one: Report, other: Report) -> list[int]:
    """Returns how far two reports' counts are apart, if one's rows could be among the other's."""
    sites, other_sites = set(one["sites"]), set(other["sites"])
    if not (sites <= other_sites or other_sites <= sites):
        return []
    gaps = [rows_used(one) - rows_used(other)]
    if one.get("subjects") and other.get("subjects"):
        gaps.append(one["subjects"] - other["subjects"])
    if one["kind"] == other["kind"] == "describe":
        by_site, other_by_site = _rows_by_site(one), _rows_by_site(other)
        gaps += [by_site[site] - other_by_site[site] for site in by_site if site in other_by_site]
    return [abs(gap) for gap in gaps]


def _rows_by_site(description: Report) -> dict[str, int]:
    strata = description["baseline"]["sites"]
    return {site: round(each["rows"]["value"]) for site, each in strata.items() if each["rows"]}


def _min_group(report: Report) -> int:
    stated = [part.get("min_group") for part in (report, *report["sites"].values())]
    return int(max(filter(None, stated), default=SiteOptions.min_group))
