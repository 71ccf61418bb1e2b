"""A settings class for each kind of job.

To add an option, add a field with an unused number, and run `make proto`.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from copac.common.errors import InputError
from copac.common.settings.options import Field, Option, Options, fields_of, flag, one_of

ROW_MODELS = ("auto", "stump", "tree", "trees", "linear")  # those that can be fitted to sent rows
MODELS = (*ROW_MODELS, "network")
LEVELS = ("exact", "standard", "strict")  # of privacy, the weakest first
PRIVACY_EPSILON = 3.0  # the default under strict

# The options that several kinds of job share.
Positive = Annotated[
    str | None, Option("CLASS", "The class of the label that counts as an event.", 41)
]
By = Annotated[
    str | None, Option("COL", "Give the figures for each category of this column too.", 42)
]
Time = Annotated[
    str | None, Option("COL", "The time until the event, or until the end of follow-up.", 43)
]
Delta = Annotated[
    float, Option("D", "The chance that any site's bound is wrong.", 6, between=(0, 1))
]


@dataclass(frozen=True)
class Distances:
    """Known distances between sites: a square matrix, row after row."""

    sites: tuple[str, ...]
    values: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.values) != len(self.sites) ** 2 or len(set(self.sites)) < len(self.sites):
            raise InputError("--distances needs a square matrix with one row for each site")
        if not all(0 <= value < math.inf for value in self.values):
            raise InputError("--distances must be finite and not negative")


@dataclass(frozen=True)
class JobSettings(Options):
    """The options that every kind of job takes."""

    kind: ClassVar[str]

    label: Annotated[
        str | None,
        Option("COL", "The outcome, or the event of --time. [default: each player's]", 40),
    ] = None
    privacy: Annotated[
        str | None,
        Option(
            "LEVEL",
            "exact, standard or strict. [default: standard, if the job allows]",
            19,
            choices=LEVELS,
        ),
    ] = None
    privacy_epsilon: Annotated[
        float | None,
        Option(
            "E", "strict: the job's differential privacy. [default: 3]", 20, between=(0.01, 100)
        ),
    ] = None
    seed: Annotated[
        int, Option("N", "The same seed gives the same results.", 9, within=(0, 2**63))
    ] = 0
    max_bytes: Annotated[
        int | None,
        Option(
            "N",
            "Send no more than this. Training then ends with its best models.",
            10,
            within=(1, 2**63),
        ),
    ] = None


@dataclass(frozen=True)
class TrainSettings(JobSettings):
    kind = "train"

    strategy: Annotated[
        str, Option("NAME", "local, personalized, centralized, all-for-all or all-for-one.", 1)
    ] = "personalized"
    learner: Annotated[
        str, Option("NAME", "relay, or to send rows: pooled, adaboost, smoothboost, hard-rows.", 2)
    ] = "relay"
    model: Annotated[
        str,
        Option("NAME", f"{', '.join(MODELS)}; for a booster, the weak model.", 3, choices=MODELS),
    ] = "auto"
    task: Annotated[
        str, Option("NAME", "classify, regress, or another family, such as poisson.", 4)
    ] = "classify"
    positive: Positive = None
    epsilon: Annotated[
        float | None,
        Option(
            "E",
            "Stop once every site is certified at this error.",
            5,
            between=(0, 1),
            hint=" (for 10%, give 0.1)",
        ),
    ] = None
    delta: Delta = 0.05
    sensitivity: Annotated[
        float | None,
        Option(
            "S",
            "Set thresholds that flag at least this share of events.",
            30,
            between=(0, 1),
            hint=" (for 80%, give 0.8)",
        ),
    ] = None
    holdout: Annotated[
        float,
        Option("SHARE", "Rows kept to certify on; 0 gives no guarantee.", 21, within=(0, 0.8)),
    ] = 0.2
    fit_at: Annotated[
        str,
        Option(
            "WHERE",
            "center, or players: rows are broadcast and no model is sent.",
            7,
            choices=("center", "players"),
        ),
    ] = "center"
    constants: Annotated[
        str,
        Option(
            "NAME",
            "practical, or paper: the sizes and rounds of the proofs.",
            8,
            choices=("practical", "paper"),
        ),
    ] = "practical"
    steps: Annotated[
        int | None,
        Option(
            "N", "The steps of one round, in place of the learner's choice.", 11, within=(1, 10**6)
        ),
    ] = None
    sample: Annotated[
        int | None,
        Option(
            "N",
            "The rows drawn in one step, in place of the learner's choice.",
            12,
            within=(1, 10**8),
        ),
    ] = None
    distances: Annotated[
        Distances | None,
        Option(
            "FILE", "all-for-*: a CSV matrix of known distances between sites.", 16, is_file=True
        ),
    ] = None
    similarity: Annotated[
        str,
        Option(
            "NAME",
            "all-for-*: estimate distances from fits or from moments.",
            17,
            choices=("fits", "moments"),
        ),
    ] = "fits"
    radius: Annotated[
        float | None,
        Option("R", "all-for-*: sites this near are neighbours.", 13, within=(0, 1e300)),
    ] = None
    step_size: Annotated[
        float | None,
        Option("S", "all-for-*: the size of a gradient step.", 14, between=(0, math.inf)),
    ] = None
    scaling: Annotated[
        str,
        Option(
            "NAME",
            "all-for-*: standard, or none to leave features as they are.",
            15,
            choices=("standard", "none"),
        ),
    ] = "standard"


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


@dataclass(frozen=True)
class DescribeSettings(JobSettings):
    kind = "describe"

    by: By = None
    time: Time = None
    positive: Positive = None


@dataclass(frozen=True)
class RegressionSettings(JobSettings):
    kind = "regression"

    family: Annotated[str | None, Option("NAME", "logistic, linear, poisson or cox.", 44)] = None
    time: Time = None
    exposure: Annotated[
        str | None,
        Option("COL", "poisson: the time at risk, or whatever else the rate is per.", 45),
    ] = None
    columns: Annotated[
        tuple[str, ...],
        Option("COL", "A column of the regression; repeatable. [default: all]", 46),
    ] = ()
    site_intercepts: Annotated[bool, Option("", "Give each site an intercept of its own.", 47)] = (
        False
    )
    positive: Positive = None


SETTINGS: dict[str, type[JobSettings]] = {
    settings.kind: settings
    for settings in (TrainSettings, EvaluateSettings, DescribeSettings, RegressionSettings)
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


def shows_rows_to_sites(settings: JobSettings) -> bool:
    """Whether the rows that a job sends go to every site, and not to the center alone."""
    return isinstance(settings, TrainSettings) and settings.fit_at == "players"
