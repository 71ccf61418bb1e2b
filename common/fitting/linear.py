"""Ridge-penalised linear models on rows that lie in one place."""

from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats, Matrix, dense, row_squares
from copac.common.data.rows import Rows
from copac.common.data.schema import Schema
from copac.common.families.family import Family
from copac.common.fitting.solver import LBFGS, MAX_STEPS
from copac.common.models.model import Linear

WIDE = 500  # features, beyond which a whole Hessian costs more than it saves
MAX_CELLS = 30_000_000  # of a design matrix, where a linear model is only a second opinion
RIDGES = (1.0, 1e-2, 1e-4, 1e-6, 1e-8)
SIGNIFICANT = 1.0  # in log-likelihood


@dataclass(frozen=True)
class Problem:
    """The loss of the scores `offset + design @ weights`."""

    rows: Rows
    loss: Family
    design: Matrix
    offset: Floats | float = 0.0

    def value(self, weights: Floats) -> float:
        return self.loss.value(self.rows, self.offset + self.design @ weights)

    def derivatives(self, weights: Floats) -> tuple[Floats, Floats]:
        """The gradient, and one Hessian for all outputs; of a wide design, its diagonal."""
        gradient, hessian = self.loss.derivatives(self.rows, self.offset + self.design @ weights)
        scaled = self.design * np.sqrt(hessian.mean(axis=1, keepdims=True))
        hessian = row_squares(scaled.T) if len(weights) > WIDE else dense(scaled.T @ scaled)
        return self.design.T @ gradient, hessian

    def solve(self, ridge: float, start: Floats) -> Floats:
        """Minimises the loss plus `ridge` times half the squared weights."""
        solver = LBFGS(start, self.loss, len(self.rows))
        penalty = ridge if len(start) > WIDE else ridge * np.eye(len(start))
        for _ in range(MAX_STEPS):
            gradient, hessian = self.derivatives(solver.trial)
            if not solver.advance(gradient + ridge * solver.trial, hessian + penalty):
                break
        return solver.point


def fit_linear(rows: Rows, loss: Family) -> Linear:
    """Fits with a unit ridge, and relaxes it for as long as the rows call for a sharper rule.

    On separable rows that leads to the widest margin; on others the first fit stands.
    """
    problem = Problem(rows, loss, rows.design)
    weights: Floats = np.zeros((rows.schema.features, rows.schema.outputs))
    best, least = weights, np.inf
    for ridge in RIDGES:
        weights = problem.solve(ridge, weights)
        if (value := problem.value(weights)) < least - SIGNIFICANT:
            best, least = weights, value
        if least < SIGNIFICANT:
            break
    return Linear(best)


def constant_linear(schema: Schema, loss: Family) -> Linear:
    return Linear(np.vstack([np.zeros((schema.features - 1, schema.outputs)), loss.constant]))


def worth_a_linear_fit(schema: Schema, rows: float) -> bool:
    return rows * schema.stored_features <= MAX_CELLS
