"""A model of the time to an event, with the baseline hazard that was fitted to its scores."""

import math

import numpy as np

from copac.common import pb
from copac.common.models.model import Blend, Model, blend
from copac.common.stats.hazard import BaselineHazard


def with_baseline(model: Model, baseline: BaselineHazard, survival: pb.Survival) -> Blend:
    """Returns a model that has a baseline of its own, in place of the schema's.

    Its level goes into the scores, so that both baselines reach the same hazard by the median
    time. The scores of two sites' models can then be compared.
    """
    median = np.array([np.median(survival.quantiles)])
    level = (baseline.cumulative(median) / BaselineHazard.of(survival).cumulative(median)).item()
    shifted = blend([model], [1], np.array([math.log(level)]))
    if not isinstance(shifted, Blend):
        shifted = Blend([shifted], [1], [0])
    return Blend(shifted.members, shifted.weights, shifted.bias, baseline.rates / level)


def without_baseline(model: Model) -> Model:
    """Returns the simplest model with the same scores."""
    return model if model.rates is None else blend([model], [1], np.zeros(1))
