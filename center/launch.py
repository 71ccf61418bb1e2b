"""Checks a job's settings, makes the post that opens it, and runs its kind."""

from collections.abc import Sequence
from dataclasses import replace

from copac.center.job import BudgetSpentError
from copac.center.jobs.cohort import cohort_plan
from copac.center.kinds import KINDS, HasStages
from copac.center.registry import discover
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.phrases import joined
from copac.common.protocol.convert import settings_to_wire, without_model
from copac.common.protocol.levels import job_mu
from copac.common.protocol.plan import plan, sends_rows, strictest
from copac.common.settings.base import LEVELS, PRIVACY_EPSILON, JobSettings
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.study import Analysis, StudySettings, in_analysis


def check(settings: JobSettings, is_stage: bool = False) -> tuple[JobSettings, pb.Plan]:
    """Returns the settings with their level of privacy filled in, and the job's plan.

    Refuses settings that make no sense, naming some that would do.
    """
    discover()
    if isinstance(settings, EvaluateSettings) and settings.model_file is None and not is_stage:
        raise InputError("--kind evaluate needs --model-file MODEL")
    if isinstance(settings, StudySettings):
        levels = [_stage_terms(stage).settings.privacy for stage in stages_of(settings)]
        return replace(settings, privacy=min(levels, key=LEVELS.index)), plan_for(settings)
    queries = plan_for(settings)
    strictest_level = strictest(queries)
    level = settings.privacy or min(strictest_level, "standard", key=LEVELS.index)
    if LEVELS.index(level) > LEVELS.index(strictest_level):
        if settings.kind != "train":
            raise InputError(f"{settings.kind} needs --privacy {strictest_level}, not {level}")
        need = "sends rows" if sends_rows(queries) else "needs each site's exact sums"
        raise InputError(
            f"this method {need}, which --privacy {level} rules out: "
            f"use --privacy {strictest_level}, or --strategy personalized with --learner relay"
        )
    if settings.privacy_epsilon and level != "strict":
        raise InputError("--privacy-epsilon needs --privacy strict")
    epsilon = (settings.privacy_epsilon or PRIVACY_EPSILON) if level == "strict" else None
    settings = replace(settings, privacy=level, privacy_epsilon=epsilon)
    return settings, plan_for(settings)  # which depends on the level


def plan_for(settings: JobSettings) -> pb.Plan:
    kind = KINDS[settings.kind]
    cohort = pb.Plan() if isinstance(kind, HasStages) else cohort_plan(settings)
    return plan(kind.plan(settings), cohort, each=[pb.Introduce])


def opening(settings: JobSettings, sites: int = 0, is_stage: bool = False) -> pb.Start:
    """Returns the post that opens a job: its terms, which the sites consent to."""
    settings, queries = check(settings, is_stage)
    terms = without_model(settings_to_wire(settings))
    terms.ClearField("distances")  # they stay at the center
    if terms.HasField("study"):
        terms.study.ClearField("analyses")  # the stages have them
    stages = [_stage_terms(stage) for stage in stages_of(settings)]
    return pb.Start(settings=terms, sites=sites, plan=queries, stages=stages)


def _stage_terms(stage: Analysis) -> pb.Start:
    try:
        terms = opening(stage.settings, is_stage=True)
    except InputError as error:
        raise in_analysis(stage.name, error) if stage.name else error from None
    terms.MergeFrom(pb.Start(name=stage.name, members=stage.sites, model_from=stage.model_from))
    return terms


async def run(sites: Sites, settings: JobSettings) -> pb.Report:
    """Shows the sites a job's plan, and runs it."""
    start = opening(settings, len(sites))
    settings, _ = check(settings)
    try:
        sites.tell(start)
        await sites.exchange_keys(job_mu(settings))
        report = await KINDS[settings.kind].run(sites, settings)
    except BudgetSpentError:
        raise too_few_bytes(settings) from None
    except SiteLostError:
        reasons = [f"{site}, as {reason}" for site, reason in sites.lost.items()]
        which = "a" if sites else "every"
        raise CopacError(f"{which} site was lost: {joined(reasons, 4)}") from None
    return with_terms(report, settings, start.plan)


def too_few_bytes(settings: JobSettings) -> InputError:
    return InputError(
        f"--max-bytes {settings.max_bytes} does not cover agreeing on the columns and "
        "reporting back; raise it"
    )


def stages_of(settings: JobSettings) -> Sequence[Analysis]:
    kind = KINDS[settings.kind]
    return kind.stages(settings) if isinstance(kind, HasStages) else []


def with_terms(report: pb.Report, settings: JobSettings, queries: pb.Plan) -> pb.Report:
    report.MergeFrom(pb.Report(settings=without_model(settings_to_wire(settings)), plan=queries))
    return report
