"""Reads from a report what a job's status says of its sites."""

from collections.abc import Iterable

from copac.common import pb
from copac.common.phrases import joined

STATUS_FIGURES = ("auc", "rmse", "error", "baseline_error")


def uncertified(sites: Iterable[pb.SiteReport]) -> list[str]:
    """Names the sites that missed the job's --epsilon. With no such target, none did."""
    return [
        site.name
        for site in sites
        if site.outcome.HasField("certified") and not site.outcome.certified
    ]


def missed_target(report: pb.Report) -> list[str]:
    """Names the sites that missed --epsilon, or could set no threshold for --sensitivity."""
    missed = set(uncertified(report.sites))
    if report.settings.sensitivity:
        # Under noise, only a site's own report says whether it has a threshold.
        exact = [site for site in report.sites if not site.outcome.noised]
        missed |= {site.name for site in exact if not site.outcome.HasField("threshold")}
    return sorted(missed)


def why_in_doubt(report: pb.Report) -> str:
    """Gives each reason why a site's figures have no interval, once, with its sites."""
    sites_of: dict[str, list[str]] = {}
    for site in report.sites:
        if site.outcome.in_doubt:
            sites_of.setdefault(site.outcome.reason, []).append(site.name)
    return " ".join(f"In doubt at {joined(names)}: {reason}." for reason, names in sites_of.items())


def unknown_target(report: pb.Report) -> str:
    """Says where to look, if noise keeps from the center whether --sensitivity was met."""
    if not (report.settings.sensitivity and any(site.outcome.noised for site in report.sites)):
        return ""
    return (
        "Only each site knows whether it met --sensitivity: see its own report, "
        f"reports/{report.job}.html in its player's state folder."
    )


def outcome_status(report: pb.Report) -> pb.JobStatus:
    """Returns the fields of a job's status that say how it turned out."""
    failed = [stage for stage in report.stages if stage.HasField("failure")]
    failures = [f"Analysis {stage.name!r} failed: {stage.failure}." for stage in failed]
    caveats = [why_in_doubt(report), unknown_target(report)]
    status = pb.JobStatus(
        uncertified=missed_target(report),
        detail=" ".join(failures) or " ".join(filter(None, caveats)),
        failed_stages=[stage.name for stage in failed],
        skill=report.skill,
        cut_short=report.cut_short,
    )
    if report.overall.rows:
        found = {
            field.name: value
            for field, value in report.overall.ListFields()
            if field.name in STATUS_FIGURES
        }
        status.overall.CopyFrom(pb.Figures(**found))
    return status
