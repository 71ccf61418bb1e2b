"""Reads from a report what a job's status says of its sites."""

from collections.abc import Iterable

from copac.common import pb


def uncertified(sites: Iterable[pb.SiteReport]) -> list[str]:
    """Names the sites that missed the job's target. With no target, none did."""
    return [s.name for s in sites if s.outcome.HasField("certified") and not s.outcome.certified]
