"""A regression on all complete rows of all sites: exact, unless `--privacy` asks for noise."""

from copac.center.jobs.regression.exact import exact_plan, fit_exactly
from copac.center.jobs.regression.noised import NOISED_PLAN, fit_under_noise
from copac.center.jobs.regression.specification import specify
from copac.center.jobs.whole_tables import WHOLE_TABLES, WholeTables
from copac.center.kinds import KINDS
from copac.center.sites import Sites
from copac.common import pb
from copac.common.errors import InputError
from copac.common.families import by_name, family_named
from copac.common.phrases import joined
from copac.common.protocol.plan import plan
from copac.common.settings.regression import RegressionSettings

FAMILY_OPTIONS = ("time", "horizon", "exposure", "positive")  # which only some families take


class Regression:
    def plan(self, settings: RegressionSettings) -> pb.Plan:
        check_options(settings)
        if settings.privacy in (None, "exact"):
            return plan(WHOLE_TABLES, exact_plan(settings))
        if settings.by_site:
            raise InputError("--by-site needs --privacy exact: a site's own fit is no noised sum")
        if family_named(settings.family).task is None:
            raise InputError(
                f"--family {settings.family} needs --privacy exact: its likelihood ties each row "
                "to the others, so no noise can hide one"
            )
        return plan(WHOLE_TABLES, NOISED_PLAN)

    async def run(self, sites: Sites, settings: RegressionSettings) -> pb.Report:
        tables = await WholeTables.agree(sites, settings)
        if noisy := [site for site in sites if sites.hellos[site].noise]:
            tables.notes.append(f"The fit does not correct for the --noise of {joined(noisy)}.")
        model = specify(tables, settings)
        with tables.needing_all():
            if sites.noised:
                report = pb.Report(regression=await fit_under_noise(tables, model, settings))
            else:
                report = await fit_exactly(tables, model, settings)
        report.columns.extend(column.name for column in model.post.columns)
        return await tables.conclude(report)


KINDS["regression"] = Regression()


def check_options(settings: RegressionSettings) -> None:
    """Raises if the options do not suit the family."""
    family = family_named(settings.family)
    for option in FAMILY_OPTIONS:
        given = getattr(settings, option) not in (None, "", ())
        if not given and option in family.required_options:
            raise InputError(f"--family {family.name} needs --{option}")
        if given and option not in family.options:
            takers = [name for name, other in by_name().items() if option in other.options]
            raise InputError(
                f"--{option} needs --family {' or '.join(takers)}, and no other family takes it"
            )
