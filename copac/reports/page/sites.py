"""Derives the verdicts and summaries of the sites for the report's page."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, TypeAlias

from copac.reports.data import Report, lacks_threshold

Site: TypeAlias = dict[str, Any]

GUESSING = "may not beat guessing"
# The most urgent comes first.
VERDICTS = (
    "lost",
    "no bound",
    "not certified",
    "no threshold",
    GUESSING,
    "certified",
    "bounded",
    "estimated",
)


@dataclass(frozen=True)
class ClassRow:
    label: str
    rows: int
    error: float | None  # unset if every site withheld it
    by_site: dict[str, dict[str, Any]]

    @property
    def worst(self) -> str:
        return max(self.by_site, key=lambda name: self.by_site[name]["error"])


def read(report: Report) -> list[Site]:
    """Returns each site's figures, with its name, verdict and a score common to both tasks."""
    regress = not report["classes"]
    score = "rmse" if regress else "error"
    sites = [
        {
            "true_error": None,  # only a simulation knows it
            **site,
            "name": name,
            "verdict": verdict(site, report),
            "score": site[score],
            "alone": site[f"own_{score}"],
            "measured": any(site["metrics"].values()),
        }
        for name, site in report["sites"].items()
    ]
    return sorted(sites, key=urgency)


def urgency(site: Site) -> tuple[int, float]:
    """Returns a sort key that puts sites needing attention first, so none hides in a long table."""
    return VERDICTS.index(site["verdict"]), -(site["error_bound"] or site["score"] or 0)


def verdict(site: Site, report: Report) -> str:
    if site["lost"]:
        return "lost"
    if not report["classes"]:
        return "estimated"
    if site["error_bound"] is None:
        return "no bound"
    if site["certified"] is False:  # it is None if the job had no --epsilon
        return "not certified"
    if lacks_threshold(site, report):
        return "no threshold"
    if site["beats_guessing"] is False:
        return GUESSING
    return "certified" if site["certified"] else "bounded"


def by_class(sites: list[Site], classes: list[str]) -> list[ClassRow]:
    """Returns a line for every class, over the sites that reported it."""
    cells: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for site in sites:
        for cell in site["class_errors"]:
            if cell["rows"]:
                cells[cell["label"]][site["name"]] = cell
    table = []
    for label in classes:
        rows = sum(cell["rows"] for cell in cells[label].values())
        wrong = sum(cell["rows"] * cell["error"] for cell in cells[label].values())
        table.append(ClassRow(label, rows, wrong / rows if rows else None, cells[label]))
    return table
