"""The options of a training job."""

import math
from dataclasses import dataclass
from typing import Annotated

from copac.common.errors import InputError
from copac.common.settings.base import Delta, JobSettings, Positive, Time
from copac.common.settings.options import Option
from copac.common.settings.survival import SURVIVAL, Horizons, parse_horizons

ROW_MODELS = ("auto", "stump", "tree", "trees", "linear")  # those that can be fitted to sent rows
MODELS = (*ROW_MODELS, "network")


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
    time: Time = None
    horizon: Horizons = ()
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
    validate: Annotated[
        str | None,
        Option(
            "WHAT",
            "sites: also test each site on a model of all the others.",
            90,
            choices=("sites",),
        ),
    ] = None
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

    def __post_init__(self) -> None:
        """Takes `--time` for the task, and raises for a mistake in the options that go with it."""
        super().__post_init__()
        if parse_horizons(self.horizon) and not self.time:
            raise InputError("--horizon needs --time")
        if self.task == SURVIVAL and not self.time:
            raise InputError(f"--task {SURVIVAL} needs --time")
        if self.time and self.task not in (TrainSettings.task, SURVIVAL):
            raise InputError(f"--time predicts the time to an event: drop --task {self.task}")
        if self.time:
            object.__setattr__(self, "task", SURVIVAL)


def has_folds(settings: JobSettings) -> bool:
    """Whether a job also leaves each site out in turn."""
    return isinstance(settings, TrainSettings) and settings.validate is not None


def shows_rows_to_sites(settings: JobSettings) -> bool:
    """Whether the rows that a job sends go to every site, and not to the center alone."""
    return isinstance(settings, TrainSettings) and settings.fit_at == "players"
