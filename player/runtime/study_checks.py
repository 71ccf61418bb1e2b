"""Finds the mistakes in a study that a table's outline shows, before any analysis runs."""

from collections.abc import Sequence

from copac.common import pb
from copac.common.errors import InputError
from copac.common.settings.base import JobSettings
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.study import Analysis, in_analysis, model_task
from copac.player.tables.table_source import TableSource


def check_columns(source: TableSource, site: str, analyses: Sequence[Analysis]) -> None:
    """Raises if an analysis that a site takes part in asks for what its table cannot give.

    An evaluation of a model file is checked only as it starts, when the site is sent that file.
    """
    models = {
        analysis.name: _foreseen_schema(analysis.settings)
        for analysis in analyses
        if model_task(analysis.settings)
    }
    for analysis in analyses:
        model = models.get(analysis.model_from) if analysis.model_from else None
        lacks_model = isinstance(analysis.settings, EvaluateSettings) and model is None
        if lacks_model or (analysis.sites and site not in analysis.sites):
            continue
        try:
            source.check_names(analysis.settings, model)
        except InputError as error:
            raise in_analysis(analysis.name, error) from None


def _foreseen_schema(settings: JobSettings) -> pb.Schema:
    """Returns as much of a model's schema as the settings that will train it tell."""
    label = pb.Column(name=settings.label or "")
    return pb.Schema(task=model_task(settings) or "", label=label, derive=settings.derive)
