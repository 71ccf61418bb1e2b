"""The options of a description."""

from dataclasses import dataclass

from copac.common.settings.base import By, JobSettings, Positive, Time
from copac.common.settings.survival import Horizons


@dataclass(frozen=True)
class DescribeSettings(JobSettings):
    kind = "describe"

    by: By = None
    time: Time = None
    horizon: Horizons = ()
    positive: Positive = None
