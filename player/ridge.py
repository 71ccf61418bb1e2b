"""Ridge and logistic regression on one site's rows, pulled towards a prior model."""

from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Array, Floats, Ints, Mask
from copac.common.models import Linear, probabilities
from copac.common.rows import Rows
from copac.common.schema import Schema

PENALTIES = 10.0 ** np.arange(4, -2.5, -0.5)  # falling, so that each fit starts the next
INTERCEPT_SHARE = 0.03  # of the penalty: sites differ in their base rates more than in slopes
FOLDS = 10
ENOUGH_HELD_OUT = 1000  # rows; further folds would not change the choice
ITERATIONS = 100


@dataclass(frozen=True)
class Loss:
    """Half the squared error if there are no classes, or else the logistic loss."""

    classes: int

    @property
    def curvature(self) -> float:
        """A bound on the second derivative in the scores."""
        return {0: 1.0, 2: 0.25}.get(self.classes, 0.5)

    def __call__(self, scores: Floats, y: Array) -> Floats:
        if not self.classes:
            return np.asarray((scores[:, 0] - y) ** 2 / 2)
        return np.asarray(-np.log(probabilities(scores)[np.arange(len(y)), y] + 1e-12))

    def slopes(self, scores: Floats, y: Array) -> Floats:
        if not self.classes:
            return np.asarray(scores - y[:, None])
        slopes = probabilities(scores)
        slopes[np.arange(len(y)), y] -= 1
        return slopes[:, -scores.shape[1] :]


def loss_of(schema: Schema) -> Loss:
    return Loss(len(schema.classes))


class Problem:
    """Finds the weights whose scores, added to `offset`, give the least penalised loss."""

    def __init__(self, loss: Loss, design: Floats, y: Array, offset: Floats) -> None:
        self.loss, self.design, self.y, self.offset = loss, design, y, offset
        self.bound = loss.curvature * design.T @ design
        self.weights: Floats = np.zeros((design.shape[1], offset.shape[1]))

    def solve(self, penalty: float) -> Floats:
        """Accelerated steps under a fixed bound on the Hessian, exact for the squared loss."""
        ridge = np.full((len(self.bound), 1), penalty)
        ridge[-1] *= INTERCEPT_SHARE
        inverse = np.linalg.inv(self.bound + np.diagflat(ridge))
        ahead = self.weights
        for step in range(ITERATIONS if self.loss.classes else 1):
            slopes = self.loss.slopes(self.offset + self.design @ ahead, self.y)
            gradient = self.design.T @ slopes + ridge * ahead
            move = inverse @ gradient
            last, self.weights = self.weights, ahead - move
            if np.vdot(gradient, move) < 1e-3:
                break
            ahead = self.weights + step / (step + 3) * (self.weights - last)
        return self.weights


@dataclass(frozen=True)
class Tuned:
    model: Linear
    loss: float  # cross-validated, on the same rows whatever the prior


def tune(rows: Rows, prior: Linear | None = None) -> Tuned:
    """Fits as close to `prior` as cross-validation prefers; with none, fits the rows alone."""
    loss = loss_of(rows.schema)
    rows = rows[rows.y >= 0] if loss.classes else rows
    start = (prior or featureless(rows)).weights.astype(float)
    center, scale = local_units(rows)
    design, offset = (rows.design - center) / scale, rows.design @ start

    held_out = np.zeros(len(PENALTIES))
    for fold in folds(rows):
        problem = Problem(loss, design[~fold], rows.y[~fold], offset[~fold])
        tested = design[fold]
        for i, penalty in enumerate(PENALTIES):
            held_out[i] += loss(offset[fold] + tested @ problem.solve(penalty), rows.y[fold]).sum()

    change = Problem(loss, design, rows.y, offset).solve(PENALTIES[held_out.argmin()])
    change = change / scale[:, None]
    change[-1] -= center @ change
    return Tuned(Linear(start + change), float(held_out.min()))


def personalise(rows: Rows, shared: Linear | None) -> tuple[Linear, Linear]:
    """The better of the shared model tuned on these rows and their own model; and the latter."""
    own = tune(rows)
    best = own if shared is None else min(tune(rows, shared), own, key=lambda fit: fit.loss)
    return best.model, own.model


def featureless(rows: Rows) -> Linear:
    schema = rows.schema
    weights = np.zeros((schema.features, schema.outputs))
    if schema.classes:
        logs = np.log(np.bincount(rows.y, minlength=len(schema.classes)) + 0.5)
        weights[-1] = (logs - logs[0])[-schema.outputs :]
    else:
        weights[-1] = rows.y.sum(dtype=float) / max(len(rows), 1)
    return Linear(weights)


def local_units(rows: Rows) -> tuple[Floats, Floats]:
    """The agreed scale suits all sites together, and may dwarf a column's spread at this one."""
    center, scale = np.zeros(rows.schema.features), np.ones(rows.schema.features)
    if len(rows):
        center[:-1] = rows.design[:, :-1].mean(axis=0)
        for span, text in zip(rows.schema.spans, rows.schema.text, strict=True):
            if not text and np.ptp(values := rows.design[:, span.start]):
                scale[span.start] = values.std()
    return center, scale


def folds(rows: Rows) -> list[Mask]:
    fold = subject_places(rows) % FOLDS
    needed = np.bincount(fold).cumsum().searchsorted(ENOUGH_HELD_OUT) + 1
    return [fold == i for i in range(min(needed, FOLDS, rows.count()))]


def subject_places(rows: Rows) -> Ints:
    """Each row's subject, numbered from 0 in the order in which they first appear."""
    if rows.subjects is None:
        return np.arange(len(rows))
    _, first, subject = np.unique(rows.subjects, return_index=True, return_inverse=True)
    return first.argsort().argsort()[subject]
