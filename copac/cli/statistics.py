"""The commands that describe whole files, or fit a regression to them, on one machine."""

from typing import Annotated

from typer import Option

from copac.cli.local import Dictionaries, Files, InProcess, run_here
from copac.cli.options import Given, Out, options_for, site_options
from copac.common.settings.describe import DescribeSettings
from copac.common.settings.options import fields_of
from copac.common.settings.regression import RegressionSettings

FAMILY = fields_of(RegressionSettings)["family"].option


@options_for(DescribeSettings)
@site_options
def describe(
    files: Files,
    out: Out,
    site: Given,
    job: Given,
    label: Annotated[
        str | None, Option(metavar="COL", help="With --time: whether the event happened.")
    ] = None,
    dictionary: Dictionaries = None,
    in_process: InProcess = False,
) -> None:
    """Give the baseline table, overall and by site, and Kaplan-Meier curves.

    \b
    Example:
      copac describe north.csv south.csv --by sex --out out
      copac describe north.csv south.csv --by arm --time days --label died --out out
    """
    from copac import api

    run_here(
        api.describe, files, out, dictionary, label=label, in_process=in_process, **site, **job
    )


@options_for(RegressionSettings)
@site_options
def regression(
    files: Files,
    family: Annotated[str, Option(metavar="NAME", help=FAMILY.help)],
    out: Out,
    site: Given,
    job: Given,
    label: Annotated[
        str | None, Option(metavar="COL", help="Without --formula: the outcome, or cox's event.")
    ] = None,
    dictionary: Dictionaries = None,
    in_process: InProcess = False,
) -> None:
    """Give odds, rate or hazard ratios, or linear coefficients, as the pooled rows would.

    \b
    Example:
      copac regression north.csv south.csv --label disease --family logistic --out out
      copac regression north.csv south.csv --family cox --time days \\
        --formula "died ~ factor(stage, ref='II') * arm + spline(age, 3)" --out out
    """
    from copac import api

    job |= {"label": label, "family": family, "in_process": in_process}
    run_here(api.regression, files, out, dictionary, **site, **job)
