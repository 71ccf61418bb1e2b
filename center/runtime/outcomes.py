"""Reads from a report what a job's status says of its sites."""

from collections.abc import Iterable

from copac.common import pb

STATUS_FIGURES = ("auc", "rmse", "error", "baseline_error")


def uncertified(sites: Iterable[pb.SiteReport]) -> list[str]:
    """Names the sites that missed the job's target. With no target, none did."""
    return [
        site.name
        for site in sites
        if site.outcome.HasField("certified") and not site.outcome.certified
    ]


def outcome_status(report: pb.Report) -> pb.JobStatus:
    """Returns the fields of a job's status that say how it turned out."""
    status = pb.JobStatus(
        uncertified=uncertified(report.sites), skill=report.skill, cut_short=report.cut_short
    )
    if report.overall.rows:
        found = {
            field.name: value
            for field, value in report.overall.ListFields()
            if field.name in STATUS_FIGURES
        }
        status.overall.CopyFrom(pb.Figures(**found))
    return status
