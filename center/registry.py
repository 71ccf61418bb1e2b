"""Checks a job's settings, opens the job at the sites, and runs it."""

from dataclasses import replace

from copac.center.aggregation import Aggregation, check_key
from copac.center.job import BudgetSpentError
from copac.center.kinds import KINDS
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.phrases import joined
from copac.common.plugins import import_all
from copac.common.protocol.convert import settings_to_wire, without_model
from copac.common.protocol.levels import job_mu
from copac.common.protocol.plan import plan, sends_rows, strictest
from copac.common.settings.jobs import LEVELS, PRIVACY_EPSILON, JobSettings


def discover() -> None:
    import_all("copac.center.jobs", "copac.center.learners", "copac.center.strategies")


def check(settings: JobSettings) -> tuple[JobSettings, pb.Plan]:
    """The settings with their level of privacy, and the job's plan.

    Refuses settings that make no sense, naming some that would do.
    """
    discover()
    queries = plan(KINDS[settings.kind].plan(settings), each=[pb.Introduce])
    most = strictest(queries)
    level = settings.privacy or min(most, "standard", key=LEVELS.index)
    if LEVELS.index(level) > LEVELS.index(most):
        if settings.kind != "train":
            raise InputError(f"{settings.kind} needs --privacy {most}, not {level}")
        need = "sends rows" if sends_rows(queries) else "needs each site's exact sums"
        raise InputError(
            f"this method {need}, which --privacy {level} rules out: use --privacy {most}, or "
            "--strategy personalized with --learner relay"
        )
    if settings.privacy_epsilon and level != "strict":
        raise InputError("--privacy-epsilon needs --privacy strict")
    epsilon = (settings.privacy_epsilon or PRIVACY_EPSILON) if level == "strict" else None
    return replace(settings, privacy=level, privacy_epsilon=epsilon), queries


def opening(settings: JobSettings, sites: int = 0) -> pb.Start:
    """The post that opens a job: its terms, which the sites consent to."""
    settings, queries = check(settings)
    terms = without_model(settings_to_wire(settings))
    terms.ClearField("distances")  # they stay at the center
    return pb.Start(settings=terms, sites=sites, plan=queries)


async def run(sites: Sites, settings: JobSettings) -> pb.Report:
    """Shows the sites a job's plan, and runs it."""
    start, (settings, _) = opening(settings, len(sites)), check(settings)
    try:
        sites.tell(start)
        keys = await sites.each(pb.Introduce(), pb.Key, check_key)
        sites.board.holdings.aggregation = Aggregation(keys, job_mu(settings))
        report = await KINDS[settings.kind].run(sites, settings)
    except BudgetSpentError:
        raise InputError(
            f"--max-bytes {settings.max_bytes} does not cover agreeing on the columns and "
            "reporting back; raise it"
        ) from None
    except SiteLostError:
        reasons = [f"{site}, as {reason}" for site, reason in sites.board.lost.items()]
        which = "a" if sites else "every"
        raise CopacError(f"{which} site was lost: {joined(reasons, 4)}") from None
    report.MergeFrom(pb.Report(settings=without_model(settings_to_wire(settings)), plan=start.plan))
    return report
