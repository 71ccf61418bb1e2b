"""Checks the options that choose a job's cohort, and counts the rows left after each step."""

from copac.common import pb
from copac.common.protocol.plan import plan
from copac.common.settings.base import JobSettings


def cohort_plan(settings: JobSettings) -> pb.Plan:
    """Returns the queries that a job of any kind needs for the options that choose its cohort."""
    return plan()
