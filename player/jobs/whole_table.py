"""The posts that `describe` and `regression` share, whose cohorts are not split."""

from copac.common import pb
from copac.common.errors import InputError
from copac.player.jobs.handlers import Context, handles
from copac.player.privacy.releases import Outline
from copac.player.tables.cohort import Cohort
from copac.player.tables.table_source import TableSource


def table_of(context: Context) -> TableSource:
    if not isinstance(context.source, TableSource):
        raise InputError(f"--kind {context.settings.kind} needs a table, not a simulation")
    return context.source


def cohort_of(context: Context) -> Cohort:
    return table_of(context).cohort(context.settings)


@handles(pb.Conclude, on=Context)
def conclude(context: Context, post: pb.Conclude) -> Outline:
    return Outline(pb.Done())
