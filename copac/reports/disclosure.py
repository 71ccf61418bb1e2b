"""How a job's queries left the sites, and what its level of privacy does and does not promise."""

from collections.abc import Iterable
from typing import Any

from copac.common import pb

OUTSIDE = "Column names, row counts, verdicts and closing figures"
LISTS = ("sums", "each", "masked", "closing_sums", "noised", "in_the_clear")


def plan_data(queries: Iterable[pb.PlannedQuery]) -> dict[str, list[str]]:
    """Lists the words of a job's queries as `sums` and `each`, and again by what protects them."""
    lists: dict[str, list[str]] = {name: [] for name in LISTS}
    for query in queries:
        for name in ("sums" if query.summed else "each", _protection(query)):
            if query.text not in lists[name]:
                lists[name].append(query.text)
    return lists


def level(report: dict[str, Any]) -> list[str]:
    """Returns a sentence on the level of privacy that ran, and then one for each of its limits."""
    name = report["privacy"]["level"]
    if name is None:
        return ["This job ran with no masks or noise: the center read each site's replies."]
    noised = has_noise(report)
    sites = len(report["sites"])
    lines = [f"Privacy was {name}: {_promise(report)}."]
    if noised:
        rows = ", like the rows sent," if report["totals"]["rows_sent"] else ""
        lines.append(f"{OUTSIDE}{rows} get no noise, and are outside the guarantee.")
    if sites == 1:
        lines.append("One site has no other to share a mask with, so the center read its sums.")
    elif sites == 2 and report["plan"]["sums"]:
        exception = ", but for the noise" if noised else ""
        lines.append(f"With two sites, each can work out the other's sums from a total{exception}.")
    return lines


def has_noise(report: dict[str, Any]) -> bool:
    """Whether the job's plan had a query that the sites add noise to."""
    return report["privacy"]["mu"] is not None


def _protection(query: pb.PlannedQuery) -> str:
    if query.summed:
        return "closing_sums" if query.closing else "masked"
    return "noised" if query.noised else "in_the_clear"


def _promise(report: dict[str, Any]) -> str:
    privacy = report["privacy"]
    noised = has_noise(report)
    if privacy["level"] == "strict" and noised:
        terms = f"ε = {privacy['epsilon']:g} and δ = {privacy['delta']:g}"
        return f"differential privacy for each subject, at {terms}"
    if len(report["sites"]) == 1:
        return "noise, but no mask" if noised else "no mask and no noise"
    if not report["plan"]["sums"]:
        return "no sum over sites was planned"
    return "secure aggregation with noise" if noised else "secure aggregation, with no noise"
