"""The report as plain data: what `report.json` holds."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, TypeAlias

from copac.common import pb
from copac.common.phrases import category
from copac.common.protocol.convert import plain
from copac.common.protocol.levels import DELTAS, level_mu, stated_epsilon
from copac.common.settings.jobs import SETTINGS
from copac.common.settings.options import fields_of
from copac.reports.disclosure import is_private, plan_data
from copac.reports.kinds import presentation
from copac.reports.small_counts import ROWS_USED, without_near_totals

Report: TypeAlias = dict[str, Any]


def report_data(report: pb.Report) -> Report:
    """Returns what `report.json` holds: the parts that all jobs have, and its kind's own."""
    kind = report.settings.kind
    sites = {site.name: site_data(site, report) for site in report.sites}
    settings = {**plain(report.settings), "distances": matrix(report.settings.distances)}
    started = datetime.fromtimestamp(report.started, UTC)
    used = [key for key in ROWS_USED if all(key in site for site in sites.values())]
    found = {
        "job": report.job,
        "kind": kind,
        "state": "done",
        "date": started.isoformat(timespec="seconds") if report.started else None,
        "settings": {name: settings[name] for name in ("kind", *fields_of(SETTINGS[kind]))},
        **presentation(kind).data(report),
        "cohort": [cohort_step(step) for step in report.cohort],
        "sites": sites,
        "rounds": [round_data(round_) for round_ in report.rounds],
        "totals": {
            **{key: total(site[key] for site in sites.values()) for key in used},
            **plain(report.traffic),
            "round_trips": report.round_trips or None,  # None if they were not counted
            "seconds": round(report.seconds, 3),
        },
        "columns": list(report.columns),
        "privacy": privacy(report),
        "plan": plan_data(report),
        "notes": list(report.notes),
    }
    is_a_sites_own = report.job_sites > 0
    return found if is_a_sites_own else without_near_totals(found)


def cohort_step(step: pb.CohortStep) -> dict[str, Any]:
    """Gives the rows left after a step, or None if they are withheld; under noise, a margin too."""
    found = {"step": step.step, "rows": round(step.rows) if step.HasField("rows") else None}
    if step.HasField("margin"):
        found["margin"] = math.ceil(step.margin)
    return found


def total(counts: Iterable[int | None]) -> int | None:
    """Adds up the counts that are known, or returns None if none is."""
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def privacy(report: pb.Report) -> dict[str, Any]:
    """Returns the level that ran, and what its noise promises one subject if the job had any.

    `differential` says whether that promise covers all that the report holds.
    """
    settings = report.settings
    level = settings.privacy or None
    found = {"level": level, "differential": is_private(report)}
    if level is None or not any(query.noised for query in report.queries):
        return found | {"mu": None, "epsilon": None, "delta": None}
    mu = level_mu(level, settings.privacy_epsilon, bool(settings.validate))
    epsilon = settings.privacy_epsilon or stated_epsilon(mu)
    return found | {"mu": mu, "epsilon": epsilon, "delta": DELTAS[level]}


def site_data(site: pb.SiteReport, report: pb.Report) -> dict[str, Any]:
    return {
        "rows": site.rows,
        "reason": site.outcome.reason,
        "notes": list(site.outcome.notes),
        **presentation(report.settings.kind).site_data(site, report),
        **plain(site.traffic),
        "lost": site.lost,
        "withheld": {entry.column: entry.reason for entry in site.withheld},
        "unlabelled_rows": site.unlabelled_rows,
    }


def best_of_jobs_bound(outcome: pb.Outcome) -> float | None:
    """Returns the bound that holds even if this job was picked as the best on its table."""
    from copac.common.stats.bounds import upper_bound

    if outcome.noised:
        return outcome.best_of_jobs_bound if outcome.HasField("best_of_jobs_bound") else None
    if not outcome.earlier_jobs or not outcome.HasField("error_bound"):
        return None
    rows = outcome.bound_rows
    share = outcome.delta_share / (outcome.earlier_jobs + 1)
    return upper_bound(round(outcome.error * rows), rows, share)


def round_data(round_: pb.RoundReport) -> dict[str, Any]:
    return {
        "round": round_.round,
        "steps": round_.steps,
        **plain(round_.traffic),
        "seconds": round(round_.seconds, 3),
        "passed": list(round_.passed),
        "by_site": {part.name: plain(part.traffic) for part in round_.by_site},
        "by_step": [{"step": part.step, **plain(part.traffic)} for part in round_.by_step],
    }


def matrix(distances: pb.Distances) -> dict[str, Any] | None:
    """Returns the distances between sites as a list of rows, or None if there are none."""
    size = len(distances.sites)
    if not size:
        return None
    values = list(distances.values)
    rows = [values[i * size : (i + 1) * size] for i in range(size)]
    return {"sites": list(distances.sites), "matrix": rows}


def is_own(report: Report) -> bool:
    """Whether a report is one site's own, and not the consortium's."""
    return "site" in report


def as_only_site(own: Report) -> Report:
    """Gives a site's own report the shape of a job's report with one site."""
    job: Report = {"sites": {own["site"]: own}, "notes": [], "progress": [], "distances": None}
    return own | job


def event(report: Report) -> str | None:
    """Names the class that a job took for the event, as in "died = yes", if it had one."""
    return category(report["label"], report["positive"]) if report.get("positive") else None


def lacks_threshold(site: dict[str, Any], report: Report) -> bool:
    """Whether the job asked for a sensitivity, and the site could set no threshold for it."""
    if not report["settings"].get("sensitivity") or site["noised"]:  # only the site then knows
        return False
    return site["threshold"] is None


def exit_status(report: Report, site_reports: Iterable[Report] = ()) -> int:
    """Returns 3 if a site was dropped or missed a target of the job, and else 0.

    Under noise, only a site's own report says whether it could set a threshold.
    """
    for site in (*report["sites"].values(), *site_reports):
        if site["lost"] or site.get("certified") is False or lacks_threshold(site, report):
            return 3
    return 0
