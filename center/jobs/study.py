"""A study: each of its analyses runs as a stage, and one that fails does not stop the others."""

import logging
from collections.abc import Mapping, Sequence

from copac.center.kinds import KINDS
from copac.center.sites import Sites
from copac.center.stage_board import sites_dropped
from copac.center.stages import run_stage
from copac.common import pb
from copac.common.errors import CopacError, InputError
from copac.common.settings.study import Analysis, StudySettings, check_analyses

log = logging.getLogger(__name__)


class Study:
    def plan(self, settings: StudySettings) -> pb.Plan:
        return pb.Plan()

    def stages(self, settings: StudySettings) -> Sequence[Analysis]:
        check_analyses(settings.analyses)
        return settings.analyses

    async def run(self, sites: Sites, settings: StudySettings) -> pb.Report:
        report = pb.Report()
        models: dict[str, str] = {}  # by the analysis that trained each
        for number, analysis in enumerate(settings.analyses, 1):
            ending = report.stages.add(name=analysis.name, kind=analysis.settings.kind)
            try:
                members = members_of(analysis, sites)
                model = model_for(analysis, models)
                ending.report.CopyFrom(await run_stage(members, settings.analyses, number, model))
            except CopacError as error:
                ending.failure = str(error)
                ending.bad_input = isinstance(error, InputError)
            except Exception as error:  # a bug must not lose the analyses that finished
                log.exception("unexpected error")
                ending.failure = f"the center met a {type(error).__name__}: see its log"
            else:
                models[analysis.name] = ending.report.shared_model
        return report


KINDS["study"] = Study()


def members_of(analysis: Analysis, sites: Sites) -> Sites:
    """Returns the sites of an analysis. Raises if one of them has been dropped."""
    names = analysis.sites or tuple(sites.hellos)
    if lost := {name: sites.lost[name] for name in names if name in sites.lost}:
        raise sites_dropped(lost)
    return sites.only(names)


def model_for(analysis: Analysis, models: Mapping[str, str]) -> str | None:
    """Returns the model file that an analysis takes from an earlier one, if it takes one."""
    if not analysis.model_from:
        return None
    if not models.get(analysis.model_from):
        raise CopacError(f"analysis {analysis.model_from!r} gave no model to evaluate")
    return models[analysis.model_from]
