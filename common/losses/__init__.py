"""The losses that models are fitted under, by the `--task` that names each."""

from copac.common.data.schema import Schema
from copac.common.errors import require
from copac.common.losses.logistic import LogLoss
from copac.common.losses.loss import Loss
from copac.common.losses.squared import SquaredLoss

LOSSES: dict[str, type[Loss]] = {
    "classify": LogLoss,
    "regress": SquaredLoss,
}


def loss_for(schema: Schema, noise: float = 0.0) -> Loss:
    kind = LOSSES.get(schema.task)
    require(kind and kind.categorical == bool(schema.classes), "the task does not suit the label")
    return LOSSES[schema.task](schema, noise)
