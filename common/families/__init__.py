"""The families of outcome that models are fitted under, for prediction and regression alike.

A new family is a file in this folder, with a subclass of `Family` under `@register`.
"""

from copac.common.data.schema import Schema
from copac.common.errors import InputError, MalformedError, require
from copac.common.families.family import FAMILIES, Family, Label
from copac.common.families.survival import PiecewiseExponential
from copac.common.plugins import import_all
from copac.common.settings.options import one_of


def by_name() -> dict[str, type[Family]]:
    """Returns every family, by the name that `--family` gives it."""
    import_all(__name__)
    return dict(sorted(FAMILIES.items()))


def by_task() -> dict[str, type[Family]]:
    """Returns the families that models can be trained under, by their `--task`."""
    families: list[type[Family]] = [*by_name().values(), PiecewiseExponential]
    return {family.task: family for family in families if family.task}


def family_named(name: str | None) -> type[Family]:
    """Returns the family that `--family` names."""
    families = by_name()
    if name is None:
        raise InputError(f"a regression needs --family: {', '.join(families)}")
    one_of("--family", name, tuple(families))
    return families[name]


def family_of(schema: Schema, noise: float = 0.0) -> Family:
    """Returns the family of a schema's task, given the known rate of flipped labels."""
    family = by_task().get(schema.task)
    if family is None or family.categorical != bool(schema.classes):
        raise MalformedError("the task does not suit the label")
    column = schema.wire.label
    label = Label(
        center=column.center,
        scale=column.scale or 1.0,
        classes=len(schema.classes),
        shares=tuple(schema.wire.shares),
        noise=noise,
    )
    if family is PiecewiseExponential:
        return PiecewiseExponential(label, schema.wire.survival)
    require(not schema.survival, "the task does not suit the label")
    return family(label)


def has_classes(name: str) -> bool:
    """Returns whether the family that a `--task` or a `--family` names has classes for a label."""
    families = by_name() | by_task()
    if name not in families:
        check_task(name)
    return families[name].categorical


def check_task(task: str) -> None:
    """Raises unless `--task` names a family that models can be trained under."""
    family = by_name().get(task)
    if family is not None and family.task is None:
        raise InputError(
            f"the {task} family is for regression only, and trains no model: "
            f"use `copac regression --family {task}`"
        )
    one_of("--task", task, tuple(sorted(by_task())))
