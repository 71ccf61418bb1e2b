"""How a job's queries left the sites, and what its level of privacy does and does not promise."""

from typing import Any

from copac.common import pb
from copac.common.protocol.plan import QUERIES

OUTSIDE = "Column names, row counts, verdicts and closing figures"


def plan_data(plan: pb.Plan, level: str | None) -> dict[str, list[str]]:
    """Words a plan's queries: as `sums` and `each`, and again by what protects them."""
    ways: dict[str, list[str]] = {w: [] for w in ("sums", "each", "masked", "closing_sums")}
    ways |= {"noised": [], "in_the_clear": []}
    for way, names in (("sums", plan.sums), ("each", plan.each)):
        for query in (QUERIES[name] for name in names if name in QUERIES):
            if way == "sums":
                guard = "closing_sums" if query.closing else "masked"
            else:
                guard = (
                    "noised" if query.reply == "Numbers" and level != "exact" else "in_the_clear"
                )
            for key in (way, guard):
                ways[key] += [query.text] * (query.text not in ways[key])
    return ways


def level(report: dict[str, Any]) -> list[str]:
    """Returns the level that ran in a sentence, and then its limits."""
    privacy, plan, sites = report["privacy"], report["plan"], len(report["sites"])
    name = privacy["level"]
    if name is None:
        return [
            "This job ran before copac had masks or noise: the center read each site's replies."
        ]
    noised = name != "exact" and bool(plan["masked"] or plan["noised"])
    if name == "strict" and noised:
        terms = f"ε = {privacy['epsilon']:g} and δ = {privacy['delta']:g}"
        promise = f"differential privacy for each subject, at {terms}"
    elif sites == 1:
        promise = "noise, but no mask" if noised else "no mask and no noise"
    elif not plan["sums"]:
        promise = "no sum over sites was planned"
    else:
        promise = f"secure aggregation{' with noise' if noised else ', with no noise'}"
    lines = [f"Privacy was {name}: {promise}."]
    if noised:
        rows = ", like the rows sent," * bool(report["totals"]["rows_sent"])
        lines.append(f"{OUTSIDE}{rows} get no noise, and are outside the guarantee.")
    if sites == 1:
        lines.append("One site has no other to share a mask with, so the center read its sums.")
    elif sites == 2 and plan["sums"]:
        but = ", but for the noise" * noised
        lines.append(f"With two sites, each can work out the other's sums from a total{but}.")
    return lines
