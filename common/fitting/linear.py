"""Ridge-penalised linear models on rows that lie in one place."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats, Matrix, dense, row_squares
from copac.common.data.blocks import spans
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.families.family import Family
from copac.common.fitting.lbfgs import LBFGS, Gradient
from copac.common.fitting.solver import minimize_locally
from copac.common.models.model import Linear

RIDGES = np.logspace(5, -8, 53)  # from which the evidence picks one


@dataclass(frozen=True)
class LinearParams:
    # With more features than this, a whole Hessian costs more than it saves.
    full_hessian_features: int = 400
    # A linear model that is only a second opinion is left out if its design has more cells.
    max_cells: int = 30_000_000


LINEAR = LinearParams()


@dataclass(frozen=True)
class Problem:
    """The loss of the scores `base + design @ weights`."""

    rows: Rows
    family: Family
    design: Matrix
    base: Floats | float = 0.0

    def value(self, weights: Floats) -> float:
        return self.family.value(self.rows, self.base + self.design @ weights)

    def derivatives(self, weights: Floats) -> tuple[Floats, Floats]:
        """Returns the gradient, and one Hessian for all outputs; of a wide design, its diagonal."""
        slopes, curvatures = self.family.derivatives(self.rows, self.base + self.design @ weights)
        gradient = self.design.T @ slopes
        roots = np.sqrt(curvatures.mean(axis=1, keepdims=True))
        blocks = (self.design[span] * roots[span] for span in spans(*self.design.shape))
        if len(weights) > LINEAR.full_hessian_features:
            return gradient, np.asarray(sum(row_squares(scaled.T) for scaled in blocks))
        return gradient, np.asarray(sum(dense(scaled.T @ scaled) for scaled in blocks))

    def solve(self, ridge: float, start: Floats) -> Floats:
        """Minimises the loss plus `ridge` times half the squared weights."""
        return with_ridge(self.derivatives, ridge, LBFGS(start, self.family, len(self.rows)))


def with_ridge(
    derivatives: Callable[[Floats], tuple[Floats, Floats]], ridge: float, rule: LBFGS
) -> Floats:
    """Minimises a loss with this gradient and Hessian, plus `ridge` times half the squares."""

    def penalised(weights: Floats) -> Gradient:
        gradient, hessian = derivatives(weights)
        penalty = ridge if hessian.ndim == 1 else ridge * np.eye(len(hessian))
        return Gradient(gradient + ridge * weights, hessian + penalty)

    minimize_locally(penalised, rule)
    return rule.point


def constant_linear(schema: Schema, family: Family) -> Linear:
    """Returns the linear model that has only an intercept."""
    return Linear(np.vstack([np.zeros((schema.features - 1, schema.outputs)), family.constant]))


def worth_a_linear_fit(schema: Schema, rows: float) -> bool:
    """Returns whether so many rows are few enough to fit a linear model beside another kind."""
    return rows * schema.stored_features <= LINEAR.max_cells
