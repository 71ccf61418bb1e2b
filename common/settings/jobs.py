"""The settings classes of all kinds of job, each of which has a file beside this one.

To add an option, add a field with an unused number to its class, and run `make proto`.
"""

from typing import Any

from copac.common.errors import InputError
from copac.common.settings.base import JobSettings
from copac.common.settings.describe import DescribeSettings
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.options import Field, Option, fields_of, flag, one_of
from copac.common.settings.regression import RegressionSettings
from copac.common.settings.study import StudySettings
from copac.common.settings.train import TrainSettings

ANALYSIS_SETTINGS = (TrainSettings, EvaluateSettings, DescribeSettings, RegressionSettings)
SETTINGS: dict[str, type[JobSettings]] = {
    settings.kind: settings for settings in (*ANALYSIS_SETTINGS, StudySettings)
}
KIND = Field(
    "kind", str, False, "train", Option("NAME", "train, evaluate, describe or regression.", 18)
)


def all_job_options() -> dict[str, Field]:
    """Returns `--kind`, and the options of all kinds of job."""
    found = {KIND.name: KIND}
    for settings in SETTINGS.values():
        found |= fields_of(settings)
    return found


def job_settings(kind: str = KIND.default, **options: Any) -> JobSettings:
    """Makes the settings of one kind of job. Raises if an option of another kind is in use."""
    one_of("--kind", kind, tuple(sorted(SETTINGS)))
    own, known = fields_of(SETTINGS[kind]), all_job_options()
    for name in sorted(options.keys() - own.keys()):
        if name not in known:
            raise InputError(f"there is no option {name!r}")
        if options[name] != known[name].default:
            raise InputError(f"{flag(name)} is no option of --kind {kind}")
    return SETTINGS[kind](**{name: value for name, value in options.items() if name in own})
