"""A description of all sites' rows: the baseline table, and Kaplan–Meier curves with their test.

`exact.py` and `noised.py` each fill in the description as their sums arrive. So if a site is lost
late, the figures so far are whole, and are given.
"""

from copac.center.jobs.describe import exact, noised
from copac.center.jobs.describe.contents import Contents, figures_of
from copac.center.jobs.whole_tables import WHOLE_TABLES, WholeTables
from copac.center.kinds import KINDS
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.data.dictionary import advice
from copac.common.errors import InputError
from copac.common.phrases import joined
from copac.common.protocol.plan import plan
from copac.common.settings.describe import DescribeSettings
from copac.common.settings.survival import parse_horizons


class Describe:
    def plan(self, settings: DescribeSettings) -> pb.Plan:
        if settings.positive is not None and not settings.time:
            raise InputError("--positive needs --time")
        if parse_horizons(settings.horizon) and not settings.time:
            raise InputError("--horizon needs --time")
        baseline = exact.PLAN if settings.privacy == "exact" else noised.PLAN
        curves = [pb.CountOutcomes, pb.FollowUp] if settings.time else []
        return plan(WHOLE_TABLES, baseline, sums=curves)

    async def run(self, sites: Sites, settings: DescribeSettings) -> pb.Report:
        tables = await WholeTables.agree(sites, settings)
        contents = Contents(tables, settings)
        sites.next_round()
        found = pb.Description(event=contents.event, min_group=tables.min_group)
        with tables.needing_all():
            await fill_in(contents, found)
        list_sites(contents, found)
        withhold_other_units(contents, found)
        columns = [column.name for column in contents.columns]
        return await tables.conclude(pb.Report(description=found, columns=columns))


KINDS["describe"] = Describe()


async def fill_in(contents: Contents, found: pb.Description) -> None:
    """Asks for all figures, or for as many as arrive before a site is lost."""
    describe = noised.describe if contents.sites.noised else exact.describe
    try:
        await describe(contents, found)
    except SiteLostError:
        if not found.HasField("overall"):
            raise
    # The rest are not asked again: totals with the site and without it would differ by its rows.
    lost = [site for site in contents.tables.included if site not in contents.sites]
    if lost:
        contents.tables.notes.append(
            f"Some figures are missing, as the job lost {joined(lost)} before they were asked "
            "for. The pooled figures that are given include all rows."
        )
    if not contents.by or not contents.by.categories:
        found.ClearField("groups")  # the one group is all rows
    elif not found.groups[-1].rows.value:
        del found.groups[-1]  # no row is outside the named groups


def list_sites(contents: Contents, found: pb.Description) -> None:
    """Gives every site a stratum with its rows. A lone site's figures are those of all rows."""
    tables = contents.tables
    with_figures = {stratum.name: stratum for stratum in found.sites}
    strata = []
    for site, rows in tables.published_rows().items():
        source = found.overall if len(tables.included) == 1 else with_figures.get(site)
        columns = (source or contents.stratum()).columns
        strata.append(pb.Description.Stratum(name=site, rows=rows, columns=columns))
    found.ClearField("sites")
    found.sites.extend(strata)


def withhold_other_units(contents: Contents, found: pb.Description) -> None:
    """Takes out the pooled figures of columns whose units seem to differ, and adds notes."""
    tables = contents.tables
    for column in contents.numbers:
        sites = [u.site for u in tables.other_units if u.odd and u.column == column.name]
        if not sites:
            continue
        for stratum in (found.overall, *found.groups):
            figures = figures_of(stratum, column.name)
            for field in ("mean", "sd", "lower_quartile", "median", "upper_quartile", "caps"):
                figures.ClearField(field)
            figures.reason = "units differ"
            if column is contents.time:
                stratum.ClearField("survival")
                found.ClearField("log_rank")
        line = advice(column.name, "scale = FACTOR")
        tables.notes.append(
            f"{column.name!r} has no pooled figures, as it seems to be in other units at "
            f"{joined(sites)}. To convert it there, {line}, or `scale = 1` if its unit is right."
        )
