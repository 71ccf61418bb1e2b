"""How a job's queries left the sites, and what its level of privacy does and does not promise."""

import math
from statistics import NormalDist
from typing import Any

from copac.common import pb
from copac.common.protocol.guarantee import ROWS, TRUST, guarantee_in_words
from copac.common.protocol.levels import PRIVACY_LIMIT, STANDARD_MU
from copac.common.protocol.validation import validation_in_words
from copac.reports.numbers import figure

LISTS = ("sums", "each", "masked", "closing_sums", "noised", "in_the_clear")


def plan_data(report: pb.Report) -> dict[str, list[str]]:
    """Lists the words of a job's queries as `sums` and `each`, and again by what protects them.

    Under `--validate sites`, `validation` says what the further fits cost and reveal.
    """
    lists: dict[str, list[str]] = {name: [] for name in LISTS}
    if report.settings.validate:
        lists["validation"] = validation_in_words(report.settings.privacy, len(report.sites))
    for query in report.queries:
        for name in ("sums" if query.summed else "each", _protection(query)):
            if query.text not in lists[name]:
                lists[name].append(query.text)
    return lists


def is_private(report: pb.Report) -> bool:
    """Whether the sites sent nothing but their tables' outlines and noised sums."""
    noised = any(query.noised for query in report.queries)
    exact_figures = any(query.closing for query in report.queries)
    return noised and not exact_figures and not report.traffic.rows_sent


def statement(report: dict[str, Any]) -> list[str]:
    """Returns a sentence on what left the sites, and then those on what that guarantees."""
    privacy = report["privacy"]
    if privacy["level"] is None:
        return ["This job ran with no masks or noise: the center read each site's replies."]
    opening = f"Privacy was {privacy['level']}"
    if privacy["differential"]:
        first = f"{opening}: each site sent only its table's outline and sums with noise."
        guarantee = guarantee_in_words([privacy_terms(report)])
    elif report["totals"]["rows_sent"]:
        first = f"{opening}, but rows left the sites."
        guarantee = [ROWS]
    elif privacy["level"] == "exact":
        masked = has_masks(report) and report["plan"]["sums"]
        sent = "masked sums and figures" if masked else "figures"
        first = f"{opening}: the sites sent exact {sent}."
        guarantee = [TRUST]
    else:
        first = f"{opening}, but the sites sent exact figures of their rows."
        guarantee = ["So this job has no differential privacy, and rests on trust in the analyst."]
    return [first, *guarantee, *_limits_of_masks(report), *report["plan"].get("validation", ())]


def strength(mu: float) -> list[str]:
    """Says what a job's μ means, and what all jobs within a player's default limit guarantee.

    The best test of whether a subject is there is right with probability Φ(μ/2), at even odds.
    The center does not know a site's own limit.
    """
    right = math.ceil(100 * NormalDist().cdf(mu / 2))
    whole_limit, *_ = guarantee_in_words(limit=PRIVACY_LIMIT)
    return [
        f"In Gaussian differential privacy the job has μ = {figure(mu)}: someone who knows every "
        f"other row can tell whether a subject took part at most {right} times in 100, where a "
        "coin is right 50 times.",
        "A deployed player also limits what all jobs learn together; local jobs keep no ledger. "
        f"At the default limit, μ = {figure(STANDARD_MU * math.sqrt(PRIVACY_LIMIT))}.",
        whole_limit,
    ]


def has_masks(report: dict[str, Any]) -> bool:
    """Whether masks covered the job's sums to its end. They need two sites."""
    return report["privacy"]["level"] is not None and len(_survivors(report)) > 1


def _survivors(report: dict[str, Any]) -> list[str]:
    return [name for name, site in report["sites"].items() if not site["lost"]]


def privacy_terms(report: dict[str, Any]) -> pb.Settings:
    """Returns those of a job's settings that decide its guarantee."""
    privacy, validate = report["privacy"], report["settings"].get("validate")
    return pb.Settings(
        privacy=privacy["level"], privacy_epsilon=privacy["epsilon"], validate=validate
    )


def _limits_of_masks(report: dict[str, Any]) -> list[str]:
    """Says who could read one site's sums, where too few sites were left to hide it."""
    survivors = _survivors(report)
    sums = "noised sums" if report["privacy"]["differential"] else "sums"
    if len(report["sites"]) == 1:
        return [f"One site has no other to share a mask with, so the center read its {sums}."]
    if len(survivors) == 1:
        return [
            f"Every site but {survivors[0]} was lost, so it finished the job alone: with no other "
            f"site to share a mask with, the center read its {sums}."
        ]
    if len(survivors) == 2 and report["plan"]["sums"]:
        return [f"With two sites, each can work out the other's {sums} from a total."]
    return []


def _protection(query: pb.PlannedQuery) -> str:
    if query.summed:
        return "closing_sums" if query.closing else "masked"
    return "noised" if query.noised else "in_the_clear"
