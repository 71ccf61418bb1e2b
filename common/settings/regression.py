"""The options of a regression."""

from dataclasses import dataclass
from typing import Annotated

from copac.common.errors import InputError
from copac.common.formula import Variable, parse_formula
from copac.common.settings.base import JobSettings, Positive, Time
from copac.common.settings.options import Option
from copac.common.settings.survival import Horizons, parse_horizons


@dataclass(frozen=True)
class RegressionSettings(JobSettings):
    kind = "regression"

    family: Annotated[str | None, Option("NAME", "logistic, linear, poisson or cox.", 44)] = None
    time: Time = None
    horizon: Horizons = ()
    exposure: Annotated[
        str | None,
        Option("COL", "poisson: the time at risk, or whatever else the rate is per.", 45),
    ] = None
    site_intercepts: Annotated[bool, Option("", "Give each site an intercept of its own.", 47)] = (
        False
    )
    positive: Positive = None
    formula: Annotated[
        str | None,
        Option("TEXT", "The outcome and the terms, as in `died ~ arm * sex + spline(age, 3)`.", 70),
    ] = None
    missing: Annotated[
        str,
        Option(
            "HOW",
            "complete leaves out a row with an empty cell; indicator gives such cells a term.",
            71,
            choices=("complete", "indicator"),
        ),
    ] = "complete"
    merge_rare: Annotated[
        int | None,
        Option("N", "Merge the categories with fewer than N complete rows.", 72, within=(1, 2**31)),
    ] = None
    by_site: Annotated[
        bool, Option("", "Also give each site's own estimates, and how much they differ.", 73)
    ] = False

    def __post_init__(self) -> None:
        """Checks the formula, and takes its outcome for the label."""
        super().__post_init__()
        parse_horizons(self.horizon)
        if self.formula is None:
            return
        outcome = parse_formula(self.formula).outcome.column
        if self.columns or self.drop:
            raise InputError("--formula names the columns, so it takes no --columns or --drop")
        if self.label not in (None, outcome):
            raise InputError(f"--label is {self.label!r}, but --formula's outcome is {outcome!r}")
        object.__setattr__(self, "label", outcome)

    @property
    def variables(self) -> list[Variable]:
        """The variables of the formula, without its outcome; none if there is no formula."""
        return parse_formula(self.formula).variables if self.formula else []
