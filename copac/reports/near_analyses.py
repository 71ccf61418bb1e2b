"""Finds a study's exact analyses whose figures, side by side, would give a small group away."""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any, TypeAlias

from copac.common.stats.suppression import is_small
from copac.reports.data import Report
from copac.reports.small_counts import min_group, rows_by_site, rows_used, sites_are_nested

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
        least = max(min_group(one), min_group(other))
        by_site = differences(first, second) if differences else None
        if by_site is None:
            gaps = _gaps_in_counts(one, other)
        elif one["kind"] == other["kind"] == "describe":  # which have each site's figures too
            gaps = by_site
        else:
            gaps = [sum(by_site)]
        if any(is_small(gap, least) for gap in gaps):
            found.append({"analyses": [first, second], "min_group": least})
    return found


def near_warnings(study: Report) -> list[str]:
    return [
        f"Do not publish analyses {' and '.join(pair['analyses'])} together. Both are exact, and "
        f"their rows seem to differ by fewer than {pair['min_group']} subjects (--min-group), "
        "whose values the difference between their figures would give away."
        for pair in study["near_analyses"]
    ]


def _gaps_in_counts(one: Report, other: Report) -> list[int]:
    """Returns how far two reports' counts are apart, if one's rows could be among the other's."""
    if not sites_are_nested(one, other):
        return []
    gaps = [rows_used(one) - rows_used(other)]
    if one.get("subjects") and other.get("subjects"):
        gaps.append(one["subjects"] - other["subjects"])
    if one["kind"] == other["kind"] == "describe":
        by_site, other_by_site = rows_by_site(one), rows_by_site(other)
        gaps += [by_site[site] - other_by_site[site] for site in by_site if site in other_by_site]
    return [abs(gap) for gap in gaps]
