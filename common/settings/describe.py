"""The options of a description."""

from dataclasses import dataclass

from copac.common.settings.base import By, JobSettings, Positive, Time


@dataclass(frozen=True)
class DescribeSettings(JobSettings):
    kind = "describe"

    by: By = None
    time: Time = None
    positive: Positive = None
