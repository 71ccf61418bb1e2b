"""Reads from a report what a job's status says of its sites."""

from collections.abc import Iterable

from copac.common import pb


def uncertified(sites: Iterable[pb.SiteReport]) -> list[str]:
    """Names the sites that missed the job's target. With no target, none did."""
    return [s.name for s in sites if s.outcome.HasField("certified") and not s.outcome.certified]


def findings(report: pb.Report) -> pb.JobStatus:
    """Returns the fields of a job's status that say how it turned out."""
    status = pb.JobStatus(
        uncertified=uncertified(report.sites), skill=report.skill, cut_short=report.cut_short
    )
    if report.overall.rows:
        shown = ("auc", "rmse", "error", "baseline_error")
        found = {f.name: value for f, value in report.overall.ListFields() if f.name in shown}
        status.overall.CopyFrom(pb.Figures(**found))
    return status
