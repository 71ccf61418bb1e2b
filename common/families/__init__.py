"""The losses that models are fitted under, by the `--task` that names each."""

from copac.common.data.schema import Schema
from copac.common.errors import require
from copac.common.families.family import Family
from copac.common.families.linear import Gaussian
from copac.common.families.logistic import Logistic
from copac.common.settings.options import one_of

LOSSES: dict[str, type[Family]] = {
    "classify": Logistic,
    "regress": Gaussian,
}


def family_of(schema: Schema, noise: float = 0.0) -> Family:
    kind = LOSSES.get(schema.task)
    require(kind and kind.categorical == bool(schema.classes), "the task does not suit the label")
    return LOSSES[schema.task](schema, noise)


def has_classes(name: str) -> bool:
    """Whether the family that a `--task` or a `--family` names has classes for its label."""
    one_of("--task", name, (*LOSSES, "logistic", "linear", "poisson", "cox"))
    return name in ("logistic", "cox") or (name in LOSSES and LOSSES[name].categorical)


def check_task(task: str) -> None:
    """Raises unless `--task` names a family that models can be trained under."""
    one_of("--task", task, tuple(LOSSES))
