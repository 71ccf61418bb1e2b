"""Stages: whole jobs that another job runs one after the other, on some or all of its sites.

Each has fresh state at the sites and a privacy budget of its own, as a job would. The sites
consent to all of them at once, so a kind of job lists them beforehand in its `stages`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from copac.center import launch
from copac.center.job import BudgetSpentError
from copac.center.kinds import KINDS
from copac.center.sites import Sites
from copac.common import pb
from copac.common.protocol.convert import model_digest
from copac.common.protocol.levels import job_mu
from copac.common.protocol.plan import plan_in_words
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.study import Analysis


async def run_stage(
    sites: Sites, stages: Sequence[Analysis], number: int, model_file: str | None = None
) -> pb.Report:
    """Runs the stage with a number, counted from 1, which must be higher than the last one's.

    `model_file` is for an evaluation of a model that an earlier stage has made.
    """
    stage = stages[number - 1]
    settings = stage.settings
    opening = pb.OpenStage(number=number, sites=len(sites))
    if model_file is not None:
        assert isinstance(settings, EvaluateSettings)
        settings = replace(settings, model_file=model_file)
        opening.model_file = model_digest(model_file)
    settings, queries = launch.check(settings)

    title = f"{stage.name or settings.kind} ({number} of {len(stages)})"
    members = sites.stage(opening, job_mu(settings), title)
    sites.budget.total = settings.max_bytes or math.inf
    try:
        report = await KINDS[settings.kind].run(members, settings)
    except BudgetSpentError:
        raise launch.too_few_bytes(settings) from None
    finally:
        sites.withdraw()
        sites.budget.total = math.inf
    report.queries.extend(plan_in_words(queries, settings.privacy))
    return launch.with_terms(report, settings, queries)
