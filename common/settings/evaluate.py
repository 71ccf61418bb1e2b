"""The options of an evaluation."""

from dataclasses import dataclass
from typing import Annotated

from copac.common.settings.base import By, Delta, JobSettings, Positive, Time
from copac.common.settings.options import Option
from copac.common.settings.survival import Horizons, parse_horizons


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
    time: Time = None
    horizon: Horizons = ()
    delta: Delta = 0.05
    unseen: Annotated[
        bool, Option("", "Declare that no row trained the model, where no record shows it.", 32)
    ] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_horizons(self.horizon)
