"""Link functions, which take the mean of a label to the scale on which terms add up."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats, logistic

LARGEST_EXPONENT = 300.0  # far beyond any fit, and its exponential can still be squared


@dataclass(frozen=True)
class Link:
    """A function g, with g(mean) = the linear predictor."""

    name: str
    apply: Callable[[Floats], Floats]  # g
    inverse: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats | float]  # the inverse's derivative, given the mean
    onnx_inverse: str  # the ONNX operator that computes the inverse
    lowest_mean: float
    gives_ratios: bool  # whether the exponential of a coefficient is a ratio

    def at(self, mean: float) -> float:
        """Returns g of one mean, which is infinite at the ends of the means' range."""
        with np.errstate(divide="ignore"):
            return float(self.apply(np.array(mean, float)))


IDENTITY = Link(
    name="identity",
    apply=lambda mean: mean,
    inverse=lambda predictor: predictor,
    slope=lambda mean: 1.0,
    onnx_inverse="Identity",
    lowest_mean=-math.inf,
    gives_ratios=False,
)
LOG = Link(
    name="log",
    apply=np.log,
    inverse=lambda predictor: np.exp(predictor.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)),
    slope=lambda mean: mean,
    onnx_inverse="Exp",
    lowest_mean=0.0,
    gives_ratios=True,
)
LOGIT = Link(
    name="logit",
    apply=lambda mean: np.log(mean) - np.log1p(-mean),
    inverse=logistic,
    slope=lambda mean: mean * (1 - mean),
    onnx_inverse="Sigmoid",
    lowest_mean=0.0,
    gives_ratios=True,
)
