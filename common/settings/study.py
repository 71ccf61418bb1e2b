"""The settings of a study: several analyses, which the sites approve together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from copac.common import limits
from copac.common.errors import InputError
from copac.common.phrases import listed
from copac.common.settings.base import JobSettings
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.regression import RegressionSettings
from copac.common.settings.site import check_name
from copac.common.settings.survival import SURVIVAL
from copac.common.settings.train import TrainSettings

ANALYSES = 50  # in one study
TITLE_LENGTH = 300
ANALYSIS_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,59}"  # it also names a folder, and files at the sites


@dataclass(frozen=True)
class Analysis:
    """A job that runs as a stage of another."""

    settings: JobSettings
    name: str = ""
    sites: tuple[str, ...] = ()  # with none, all of the job's
    model_from: str = ""  # the earlier analysis whose shared model it evaluates


@dataclass(frozen=True)
class StudySettings(JobSettings):
    """Its own fields come from a study file, and so are no options."""

    kind = "study"

    title: str = ""
    digest: str = ""  # of the file's text, so that an approval is of that text
    analyses: tuple[Analysis, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.title) > TITLE_LENGTH or not self.title.isprintable():
            raise InputError(f"a study's title is one line of at most {TITLE_LENGTH} characters")


def check_analyses(analyses: Sequence[Analysis]) -> None:
    """Raises unless these make a study, in this order."""
    if not 1 <= len(analyses) <= ANALYSES:
        raise InputError(
            f"a study has 1 to {ANALYSES} analyses, not {len(analyses)}: `copac study` reads each "
            "from a table such as [analyses.table1]"
        )
    for place, analysis in enumerate(analyses):
        try:
            check_analysis(analysis, analyses[:place])
        except InputError as error:
            raise in_analysis(analysis.name, error) from None


def check_analysis(analysis: Analysis, earlier: Sequence[Analysis]) -> None:
    """Raises unless an analysis has a name of its own, and a model if it needs one."""
    if not re.fullmatch(ANALYSIS_NAME, analysis.name):
        raise InputError("its name must be 1 to 60 letters, digits, - and _, as it names a folder")
    if analysis.name.lower() in (other.name.lower() for other in earlier):
        raise InputError("its name must differ from the others' in more than letter case")
    if isinstance(analysis.settings, StudySettings):
        raise InputError("it cannot be a study itself")
    if len(set(map(check_name, analysis.sites))) > limits.SITES:
        raise InputError(f"it takes at most {limits.SITES} sites")

    if not isinstance(analysis.settings, EvaluateSettings):
        if analysis.model_from:
            raise InputError('model_from needs kind = "evaluate"')
        return
    if bool(analysis.model_from) == (analysis.settings.model_file is not None):
        raise InputError("an evaluation needs either model_from or model_file")
    if analysis.model_from:
        _check_model_source(analysis.model_from, earlier)


def _check_model_source(name: str, earlier: Sequence[Analysis]) -> None:
    trainings = {a.name: a.settings for a in earlier if model_task(a.settings)}
    if name not in trainings:
        choices = f": {listed(list(trainings))}" if trainings else ", and there is none"
        raise InputError(
            f"model_from = {name[:60]!r} must name an earlier analysis that trains, or a Cox "
            f"regression{choices}"
        )
    source = trainings[name]
    if isinstance(source, TrainSettings) and source.strategy == "local":
        raise InputError(f'model_from = {name!r} has strategy = "local", and so no shared model')


def model_task(settings: JobSettings) -> str | None:
    """Returns the task of the model that a job gives, if it gives one."""
    if isinstance(settings, RegressionSettings) and settings.time:
        return SURVIVAL
    return settings.task if isinstance(settings, TrainSettings) else None


def in_analysis(name: str, error: Exception) -> InputError:
    """Returns an error with the name of the analysis that it is about."""
    return InputError(f"analysis {name[:60]!r}: {error}")
