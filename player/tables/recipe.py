"""What a job asks of a table: which rows and columns it uses, and the part that each plays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from copac.common import pb
from copac.common.data.cells import find_name
from copac.common.data.schema import task_of
from copac.common.errors import InputError
from copac.common.expressions.derivations import column_names, parse_derivations, parse_filters
from copac.common.expressions.ordering import merged, needed_for
from copac.common.families import has_classes
from copac.common.settings.base import JobSettings
from copac.common.settings.describe import DescribeSettings
from copac.common.settings.evaluate import EvaluateSettings
from copac.common.settings.regression import RegressionSettings
from copac.common.settings.train import TrainSettings


@dataclass(frozen=True)
class Recipe:
    """Names columns as the job's options do. Each pair is an option and its column, if given."""

    label: str | None = None
    label_has_classes: bool = True  # or else it is a quantity
    keeps_unlabelled: bool = False  # rows with no label stay
    quantities: tuple[tuple[str, str | None], ...] = ()
    categories: tuple[tuple[str, str | None], ...] = ()
    columns: tuple[tuple[str, str], ...] = ()  # the other columns to use; all, if it is empty
    subgroups: str | None = None  # an evaluation's `--by`, which its model may take as numbers
    drop: tuple[str, ...] = ()
    derive: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    first: str | None = None
    family: str | None = None  # the `--task` or `--family` that must be able to take the label
    fits_label: bool = False  # the other columns are to predict the label, and so must not tell it
    privacy: str = "exact"  # the level of a job with expressions or filters

    @property
    def filters(self) -> bool:
        return bool(self.where or self.first)

    @property
    def takes_table_as_it_is(self) -> bool:
        return not (self.filters or self.derive or self.columns or self.drop)


def recipe_for(
    settings: JobSettings, own_label: str | None, model: pb.Schema | None = None
) -> Recipe:
    """Returns a job's recipe at a site, whose own label stands in if the job names none.

    An evaluation's recipe depends on the schema of its `model`.
    """
    recipe = Recipe(
        columns=tuple(("--columns", name) for name in settings.columns),
        drop=settings.drop,
        derive=settings.derive,
        where=settings.where,
        first=settings.first,
    )
    recipe = with_parts(recipe, settings, own_label, model or pb.Schema(task="classify"))
    if recipe.derive or recipe.filters:
        return replace(recipe, privacy=settings.privacy or "standard")
    return recipe


def with_parts(
    recipe: Recipe, settings: JobSettings, own_label: str | None, model: pb.Schema
) -> Recipe:
    """Adds the label, and the columns that a kind of job gives a part of their own."""

    def labelled(family: str, default: str | None = own_label) -> Recipe:
        if not (name := settings.label or default):
            raise InputError("this job needs --label, which neither it nor the site was given")
        return replace(recipe, label=name, label_has_classes=has_classes(family), family=family)

    def timed(time: str, default: str | None = own_label) -> Recipe:
        return replace(labelled("classify", default), quantities=(("--time", time),))

    match settings:
        case TrainSettings(time=str(time)):
            return replace(timed(time), fits_label=True)
        case TrainSettings():
            return replace(labelled(settings.task), fits_label=True)
        case EvaluateSettings():
            derived = [derivation.name for derivation in parse_derivations(model.derive)]
            is_derived = find_name(model.label.name, derived)
            default = model.label.name if is_derived else own_label
            time = settings.time or model.survival.time
            recipe = timed(time, default) if time else labelled(task_of(model), default)
            derive = with_models_derivations(settings, model, recipe.label or "")
            return replace(recipe, derive=derive, subgroups=settings.by)
        case DescribeSettings():
            return replace(
                labelled("classify") if settings.time else recipe,
                keeps_unlabelled=True,
                quantities=(("--time", settings.time),),
                categories=(("--by", settings.by),),
            )
        case RegressionSettings():
            return replace(
                labelled(settings.family or ""),
                quantities=(("--time", settings.time), ("--exposure", settings.exposure)),
                categories=tuple((v.option, v.column) for v in settings.variables if v.is_factor),
                columns=tuple((v.option, v.column) for v in settings.variables) or recipe.columns,
                fits_label=True,
            )
    return recipe


def with_models_derivations(
    settings: EvaluateSettings, model: pb.Schema, label: str
) -> tuple[str, ...]:
    """Returns an evaluation's own derivations, and those of its model that it needs."""
    own = parse_derivations(settings.derive)
    every = merged(parse_derivations(model.derive), own)
    named: Sequence[str | None] = [
        *(column.name for column in model.columns),
        *(derivation.name for derivation in own),
        *column_names(parse_filters(settings.where)),
        *settings.columns,
        *(label, settings.by, settings.first, settings.time or model.survival.time),
    ]
    needed, _ = needed_for(every, filter(None, named))
    return tuple(derivation.written for derivation in needed)
