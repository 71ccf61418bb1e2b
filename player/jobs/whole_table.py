"""The posts that `describe` and `regression` share, whose cohorts are not split."""

from dataclasses import dataclass

from copac.common import pb
from copac.common.data.schema import check_column
from copac.common.errors import InputError
from copac.common.settings.jobs import RegressionSettings
from copac.player.jobs.handlers import Context, handles
from copac.player.privacy.releases import SiteFigure
from copac.player.tables.cohort import Cohort
from copac.player.tables.table_source import TableSource
from copac.player.tables.units import UnitWarning, odd_columns, unit_warnings

MOST_NOTES = 20
MOST_BUDGETED_NOTES = 2  # under --max-bytes


@dataclass(frozen=True)
class UnitCheck:
    context: Context
    warnings: list[UnitWarning]


def table_of(context: Context) -> TableSource:
    if not isinstance(context.source, TableSource):
        raise InputError(f"--kind {context.settings.kind} needs a table, not a simulation")
    return context.source


def cohort_of(context: Context) -> Cohort:
    return table_of(context).cohort(context.settings)


@handles(pb.Ranges, on=Context)
def check_units(context: Context, post: pb.Ranges) -> UnitCheck:
    """Compares the site's numbers with all sites'. A regression stops if their units differ."""
    for column in post.columns:
        check_column(column)
    warnings = unit_warnings(cohort_of(context), post.columns)
    odd = [warning for warning in warnings if warning.odd]
    if odd and isinstance(context.settings, RegressionSettings):
        raise InputError(odd[0].text())
    return UnitCheck(context, warnings)


@handles(pb.Conclude, on=UnitCheck)
def conclude(check: UnitCheck, post: pb.Conclude) -> SiteFigure:
    context, warnings = check.context, check.warnings
    settings, cohort = context.settings, cohort_of(context)
    notes = [warning.text() for warning in warnings]
    undeclared = isinstance(settings, RegressionSettings) and cohort.subjects is None
    if undeclared and (reason := table_of(context).dependence(settings).warning):
        notes.append(f"the intervals may be too narrow: {reason}")
    notes += [note.public(context.options.min_group) for note in cohort.notes]
    most = MOST_BUDGETED_NOTES if settings.max_bytes else MOST_NOTES
    return SiteFigure(pb.Remarks(notes=notes[:most], other_units=odd_columns(warnings)))
