"""Derives the verdicts and summaries of the sites for the report's page."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, TypeAlias

Site: TypeAlias = dict[str, Any]

VERDICTS = ("lost", "no bound", "not certified", "certified", "bounded", "estimated")


@dataclass(frozen=True)
class Gain:
    """Held-out error with and without the other sites, over the sites that measured both."""

    sites: list[Site]
    together: float
    alone: float
    better: int
    worse: int


@dataclass(frozen=True)
class ClassRow:
    label: str
    rows: int
    error: float
    by_site: dict[str, dict[str, Any]]

    @property
    def worst(self) -> str:
        return max(self.by_site, key=lambda name: self.by_site[name]["error"])


def read(report: dict[str, Any]) -> list[Site]:
    """Returns each site's figures, with its name, verdict and two scores common to both tasks."""
    regress = report["settings"]["task"] != "classify"
    score = "rmse" if regress else "error"
    sites = [
        {
            "true_error": None,  # only a simulation knows it
            **site,
            "name": name,
            "verdict": verdict(site, regress),
            "together": site[score],
            "alone": site[f"own_{score}"],
        }
        for name, site in report["sites"].items()
    ]
    return sorted(sites, key=urgency)


def urgency(site: Site) -> tuple[int, float]:
    """Returns a sort key that puts sites needing attention first, so none hides in a long table."""
    return VERDICTS.index(site["verdict"]), -(site["error_bound"] or site["together"] or 0)


def verdict(site: Site, regress: bool) -> str:
    if site["lost"]:
        return "lost"
    if regress:
        return "estimated"
    if site["error_bound"] is None:
        return "no bound"
    return {True: "certified", False: "not certified", None: "bounded"}[site["certified"]]


def gain(sites: list[Site]) -> Gain | None:
    measured = [site for site in sites if None not in (site["together"], site["alone"])]
    if not measured:
        return None
    return Gain(
        measured,
        together=sum(site["together"] for site in measured) / len(measured),
        alone=sum(site["alone"] for site in measured) / len(measured),
        better=sum(site["together"] < site["alone"] for site in measured),
        worse=sum(site["together"] > site["alone"] for site in measured),
    )


def by_class(sites: list[Site]) -> list[ClassRow]:
    cells: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)
    for site in sites:
        for cell in site["class_errors"]:
            if cell["rows"]:
                cells[cell["label"]][site["name"]] = cell
    table = []
    for label, by_site in sorted(cells.items()):
        rows = sum(cell["rows"] for cell in by_site.values())
        wrong = sum(cell["rows"] * cell["error"] for cell in by_site.values())
        table.append(ClassRow(label, rows, wrong / rows, by_site))
    return table
