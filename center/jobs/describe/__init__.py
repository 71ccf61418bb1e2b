"""A description of all sites' rows: the baseline table, and Kaplan–Meier curves."""

from copac.center.jobs.describe import exact, noised
from copac.center.jobs.describe.outline import Outline
from copac.center.jobs.whole_tables import Tables
from copac.center.kinds import KINDS
from copac.center.sites import Sites
from copac.common import pb
from copac.common.data.units import stands_apart
from copac.common.errors import InputError
from copac.common.phrases import joined
from copac.common.protocol.plan import plan
from copac.common.settings.jobs import DescribeSettings


class Describe:
    def plan(self, settings: DescribeSettings) -> pb.Plan:
        if settings.positive is not None and not settings.time:
            raise InputError("--positive needs --time")
        way = exact.PLAN if settings.privacy == "exact" else noised.PLAN
        curves = [pb.FollowUp] * bool(settings.time)
        return plan(way, sums=curves, each=(pb.ListColumns, pb.Conclude))

    async def run(self, sites: Sites, settings: DescribeSettings) -> pb.Report:
        tables = await Tables.agree(sites, settings)
        outline = Outline(tables, settings)
        sites.next_round()
        with tables.needing_all():
            found = await (noised.describe if sites.noised else exact.describe)(outline)
        if outline.event:
            found.event.CopyFrom(outline.event)
        tables.notes += other_units(found)
        columns = [column.name for column in outline.columns]
        return await tables.conclude(pb.Conclude(), pb.Report(description=found, columns=columns))


KINDS["describe"] = Describe()


def other_units(found: pb.Description) -> list[str]:
    """Returns a note on each column of numbers whose mean stands apart at some sites."""
    notes = []
    for j, pooled in enumerate(found.overall.columns):
        own = {site.name: site.columns[j] for site in found.sites}
        apart = [
            site
            for site, figures in own.items()
            if pooled.type == "number" and pooled.HasField("mean") and figures.HasField("mean")
            if stands_apart(
                figures.mean.value, figures.sd.value + figures.mean.margin, pooled.mean.value
            )
        ]
        if apart:
            notes.append(
                f"The mean of {pooled.name!r} stands apart at {joined(apart)}. If the sites' units "
                "differ, its pooled figures are wrong: give a scale in --dictionary."
            )
    return notes
