"""A model file as one evaluation takes it."""

from copy import deepcopy
from dataclasses import replace

from copac.common.data.schema import Schema
from copac.common.errors import InputError
from copac.common.models.file import ModelFile
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.survival import parse_horizons


def as_evaluated(file: ModelFile, settings: EvaluateSettings) -> ModelFile:
    """Returns a model file with the time and the horizons that an evaluation names."""
    if not file.schema.survival:
        if settings.time or settings.horizon:
            raise InputError("--time and --horizon need a model that was trained with --time")
        return file
    wire = deepcopy(file.schema.wire)
    survival = wire.survival
    if settings.positive not in (None, survival.event):
        raise InputError(
            f"the model predicts the time until {wire.label.name!r} is {survival.event!r}: drop "
            "--positive, and if these tables code that otherwise, recode it with --derive"
        )
    survival.time = settings.time or survival.time
    if settings.horizon:
        survival.horizons[:] = parse_horizons(settings.horizon)
    return replace(file, schema=Schema(wire))
