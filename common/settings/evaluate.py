"""The options of an evaluation."""

from dataclasses import dataclass
from typing import Annotated

from copac.common.settings.base import By, Delta, JobSettings, Positive
from copac.common.settings.options import Option


@dataclass(frozen=True)
class EvaluateSettings(JobSettings):
    kind = "evaluate"

    # It is submitted as the file's text. Sites, statuses and reports get its digest instead.
    model_file: Annotated[
        str | None,
        Option("MODEL", "evaluate: the model file that every site is sent.", 31, is_file=True),
    ] = None
    by: By = None
    positive: Positive = None
    delta: Delta = 0.05
    unseen: Annotated[
        bool, Option("", "Declare that no row trained the model, where no record shows it.", 32)
    ] = False
