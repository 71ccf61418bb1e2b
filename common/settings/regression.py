"""The options of a regression."""

from dataclasses import dataclass
from typing import Annotated

from copac.common.settings.base import JobSettings, Positive, Time
from copac.common.settings.options import Option


@dataclass(frozen=True)
class RegressionSettings(JobSettings):
    kind = "regression"

    family: Annotated[str | None, Option("NAME", "logistic, linear, poisson or cox.", 44)] = None
    time: Time = None
    exposure: Annotated[
        str | None,
        Option("COL", "poisson: the time at risk, or whatever else the rate is per.", 45),
    ] = None
    site_intercepts: Annotated[bool, Option("", "Give each site an intercept of its own.", 47)] = (
        False
    )
    positive: Positive = None
