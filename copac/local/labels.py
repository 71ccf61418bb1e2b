"""Tells whether a local command's `--label` is each site's own, or one that the job derives."""

from copac.common.data.cells import find_name
from copac.common.expressions.derivations import parse_derivations
from copac.common.models.file import ModelFile
from copac.common.settings.base import JobSettings
from copac.common.settings.evaluate import EvaluateSettings


def is_derived(label: str | int, settings: JobSettings) -> bool:
    """Returns whether a job, or the model that it evaluates, derives the column of that name."""
    options = list(settings.derive)
    if isinstance(settings, EvaluateSettings) and settings.model_file:
        options += ModelFile.loads(settings.model_file).schema.wire.derive
    names = [derivation.name for option in options for derivation in parse_derivations([option])]
    return bool(find_name(str(label), names))
