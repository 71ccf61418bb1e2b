"""The options of a job and of a site, with their defaults and ranges."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Real
from types import NoneType
from typing import Any, get_args

from copac.common import limits
from copac.common.errors import InputError

ROW_MODELS = ("auto", "stump", "tree", "trees", "linear")  # that can be fitted to sent rows
MODELS = (*ROW_MODELS, "network")
LEVELS = ("exact", "standard", "strict")  # of privacy, the weakest first
PRIVACY_EPSILON = 3.0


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
class Settings:
    strategy: str = "personalized"
    learner: str = "relay"
    model: str = "auto"
    task: str = "classify"
    epsilon: float | None = None
    delta: float = 0.05
    holdout: float = 0.2
    fit_at: str = "center"
    constants: str = "practical"
    seed: int = 0
    max_bytes: int | None = None
    steps: int | None = None
    sample: int | None = None
    radius: float | None = None
    step_size: float | None = None
    scaling: str = "standard"
    distances: Distances | None = None
    similarity: str = "fits"
    kind: str = "train"
    privacy: str | None = None  # unset, standard if the method allows it, and else exact
    privacy_epsilon: float | None = None
    label: str | None = None  # unset, each site's own
    positive: str | None = None
    sensitivity: float | None = None
    model_file: str | None = None  # its text; at a site, its digest
    unseen: bool = False
    by: str | None = None
    time: str | None = None
    family: str | None = None
    exposure: str | None = None
    columns: tuple[str, ...] = ()
    site_intercepts: bool = False

    def __post_init__(self) -> None:
        plain_numbers(self)
        object.__setattr__(self, "columns", names(self.columns))
        for option in ("site_intercepts", "unseen"):
            object.__setattr__(self, option, bool(getattr(self, option)))
        for option in ("label", "positive", "by", "time", "exposure"):
            if (value := getattr(self, option)) is not None:
                object.__setattr__(self, option, str(value))
        one_of("--model", self.model, MODELS)
        one_of("--fit-at", self.fit_at, ("center", "players"))
        one_of("--constants", self.constants, ("practical", "paper"))
        one_of("--scaling", self.scaling, ("standard", "none"))
        one_of("--similarity", self.similarity, ("fits", "moments"))
        one_of("--privacy", self.privacy or LEVELS[0], LEVELS)
        between("--privacy-epsilon", self.privacy_epsilon, 0.01, 100)
        between("--epsilon", self.epsilon, 0, 1, " (for 10%, give 0.1)")
        between("--sensitivity", self.sensitivity, 0, 1, " (for 80%, give 0.8)")
        between("--delta", self.delta, 0, 1)
        between("--step-size", self.step_size, 0, math.inf)
        within("--holdout", self.holdout, 0, 0.8)
        within("--radius", self.radius, 0, 1e300)
        within("--seed", self.seed, 0, 2**63)
        within("--max-bytes", self.max_bytes, 1, 2**63)
        within("--steps", self.steps, 1, 10**6)
        within("--sample", self.sample, 1, 10**8)


# The job options that every kind of job takes, and those of some. Training takes all the rest.
EVERY_KIND = ("kind", "label", "privacy", "privacy_epsilon", "max_bytes", "seed")
KIND_OPTIONS = {
    "evaluate": ("model_file", "by", "positive", "delta", "unseen"),
    "describe": ("by", "time", "positive"),
    "regression": ("family", "time", "exposure", "columns", "site_intercepts", "positive"),
}
NOT_FOR_TRAINING = (
    "model_file",
    "unseen",
    "by",
    "time",
    "family",
    "exposure",
    "columns",
    "site_intercepts",
)


def options_of(kind: str) -> list[str]:
    """Returns the names of the job options that a kind of job takes."""
    every = [field.name for field in fields(Settings)]
    own = KIND_OPTIONS.get(kind) or set(every) - set(NOT_FOR_TRAINING)
    return [name for name in every if name in own or name in EVERY_KIND]


@dataclass(frozen=True)
class SiteOptions:
    label: str = "label"
    share_rows: int | None = 0  # None shares all
    share_with: str = "center"
    noise: float = 0.0
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    group: str | None = None
    independent_rows: bool = False
    min_group: int = 5
    encoding: str | None = None
    dictionary: str | None = None  # a file's path
    secret: str | None = None  # a file

    def __post_init__(self) -> None:
        plain_numbers(self)
        for option in ("exclude", "keep"):
            object.__setattr__(self, option, names(getattr(self, option)))
        one_of("--share-with", self.share_with, ("center", "everyone"))
        within("--share-rows", self.share_rows, 0, 2**63)
        within("--min-group", self.min_group, 1, 10**9)
        if not 0 <= self.noise < 0.5:
            raise InputError(f"--noise must be at least 0 and below 0.5, not {self.noise}")
        if self.group and self.independent_rows:
            raise InputError("give either --group or --independent-rows, not both")

    @staticmethod
    def parse(given: Mapping[str, Any]) -> "SiteOptions":
        """From options as a user writes them."""
        share = str(given.get("share_rows", 0)).lower()
        if share != "all" and not share.isdecimal():
            raise InputError(f"--share-rows must be a number of rows or all, not {share!r}")
        tidy = {
            "label": str(given.get("label", SiteOptions.label)),
            "share_rows": None if share == "all" else int(share),
            "group": None if given.get("group") is None else str(given["group"]),
            "dictionary": str(given["dictionary"]) if given.get("dictionary") else None,
            "secret": None if given.get("secret") is None else str(given["secret"]),
            "independent_rows": bool(given.get("independent_rows")),
        }
        return SiteOptions(**{**given, **tidy})


def plain_numbers(options: Settings | SiteOptions) -> None:
    """Python callers pass numpy's numbers, and 1e6 for a count."""
    for field in fields(options):
        value, kinds = getattr(options, field.name), get_args(field.type) or (field.type,)
        if (kind := kinds[0]) in (int, float) and not (value is None and NoneType in kinds):
            if not isinstance(value, Real) or (kind is int and value % 1):
                what = "a whole number" if kind is int else "a number"
                raise InputError(f"--{field.name.replace('_', '-')} must be {what}, not {value!r}")
            object.__setattr__(options, field.name, kind(value))


def names(given: object) -> tuple[str, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(map(str, given))
    return () if given is None else (str(given),)


def check_name(name: str) -> str:
    if not isinstance(name, str):
        raise InputError(f"a site's name is text, not {name!r}")
    if not 0 < len(name) <= limits.NAME_LENGTH or not name.isprintable():
        raise InputError(
            f"a site's name needs 1 to {limits.NAME_LENGTH} printable characters, "
            f"not {name[: limits.NAME_LENGTH]!r}"
        )
    return name


def one_of(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{option} must be one of {', '.join(choices)}, not {value!r}")


def between(option: str, value: float | None, low: float, high: float, hint: str = "") -> None:
    if value is not None and not low < value < high:
        raise InputError(f"{option} must be above {low} and below {high}{hint}, not {value}")


def within(option: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise InputError(f"{option} must be from {low} to {high:.3g}, not {value}")
