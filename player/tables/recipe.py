"""What a job asks of a table: which columns it uses, and the part that each plays."""

from dataclasses import dataclass

from copac.common.errors import InputError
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
    columns: tuple[str, ...] = ()  # the other columns to use; all, if it is empty


def recipe_for(settings: JobSettings, own_label: str | None, task: str = "classify") -> Recipe:
    """Returns a job's recipe at a site, whose own label stands in if the job names none.

    An evaluation's `task` is that of its model.
    """

    def label() -> str:
        if not (name := settings.label or own_label):
            raise InputError("this job needs --label, which neither it nor the site was given")
        return name

    match settings:
        case TrainSettings():
            return Recipe(label(), has_classes(settings.task))
        case EvaluateSettings():
            return Recipe(label(), has_classes(task))
        case DescribeSettings():
            return Recipe(
                label() if settings.time else None,
                keeps_unlabelled=True,
                quantities=(("--time", settings.time),),
                categories=(("--by", settings.by),),
            )
        case RegressionSettings():
            return Recipe(
                label(),
                has_classes(settings.family or ""),
                quantities=(("--time", settings.time), ("--exposure", settings.exposure)),
                columns=settings.columns,
            )
    return Recipe()
