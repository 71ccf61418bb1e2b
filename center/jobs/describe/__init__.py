"""A description of all sites' rows: the baseline table, and Kaplan–Meier curves."""

from collections.abc import Sequence

from copac.center.jobs.describe import exact, noised
from copac.center.jobs.describe.outline import Outline
from copac.center.jobs.units import OtherUnit
from copac.center.jobs.whole_tables import WHOLE_TABLES, WholeTables
from copac.center.kinds import KINDS
from copac.center.sites import Sites
from copac.common import pb
from copac.common.data.dictionary import advice
from copac.common.errors import InputError
from copac.common.phrases import joined
from copac.common.protocol.plan import plan
from copac.common.settings.jobs import DescribeSettings


class Describe:
    def plan(self, settings: DescribeSettings) -> pb.Plan:
        if settings.positive is not None and not settings.time:
            raise InputError("--positive needs --time")
        way = exact.PLAN if settings.privacy == "exact" else noised.PLAN
        return plan(WHOLE_TABLES, way, sums=[pb.FollowUp] if settings.time else [])

    async def run(self, sites: Sites, settings: DescribeSettings) -> pb.Report:
        tables = await WholeTables.agree(sites, settings)
        outline = Outline(tables, settings)
        sites.next_round()
        with tables.needing_all():
            found = await (noised.describe if sites.noised else exact.describe)(outline)
        if outline.event:
            found.event.CopyFrom(outline.event)
        tables.notes += without_other_units(found, tables.other_units, outline)
        columns = [column.name for column in outline.columns]
        return await tables.conclude(pb.Report(description=found, columns=columns))


KINDS["describe"] = Describe()


def without_other_units(
    found: pb.Description, other_units: Sequence[OtherUnit], outline: Outline
) -> list[str]:
    """Takes out the pooled figures of columns whose units seem to differ, and returns notes."""
    notes = []
    for j, column in enumerate(outline.columns):
        sites = [unit.site for unit in other_units if unit.odd and unit.column == column.name]
        if not sites:
            continue
        for stratum in (found.overall, *found.groups):
            figures = stratum.columns[j]
            empty = figures.empty if figures.HasField("empty") else None
            kept = pb.Description.Figures(name=figures.name, type=figures.type, empty=empty)
            figures.CopyFrom(kept)
            if outline.time and column.name == outline.time.name:
                stratum.ClearField("survival")
        line = advice(column.name, "scale = FACTOR")
        notes.append(
            f"{column.name!r} has no pooled figures, as it seems to be in other units at "
            f"{joined(sites)}. To convert it there, {line}, or `scale = 1` if its unit is right."
        )
    return notes
