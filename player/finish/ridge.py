"""Ridge and logistic regression on one site's rows, pulled towards a prior model."""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats, Ints, Mask
from copac.common.data.rows import Rows
from copac.common.losses.loss import Loss
from copac.common.models.model import Linear

PENALTIES = (math.inf, *10 ** np.arange(4, -3.5, -0.5))  # falling: each fit starts the next
INTERCEPT_STRETCH = 5.0  # eases its penalty: sites differ in base rates more than in slopes
FOLDS = 10
ENOUGH_HELD_OUT = 1000  # rows; further folds would not change the choice
ITERATIONS = 100


class SquaredLoss:
    """Half the squared error, with the methods of the log loss."""

    def __init__(self, y: Floats) -> None:
        self._y = y.astype(float)[:, None]

    def slopes(self, scores: Floats) -> tuple[Floats, float]:
        return scores - self._y, 1.0

    def mean(self, scores: Floats) -> float:
        return float(np.square(scores - self._y).sum()) / 2 / max(len(scores), 1)

    def error(self, scores: Floats) -> float:
        return math.sqrt(2 * self.mean(scores))


def loss_on(rows: Rows, noise: float) -> Loss | SquaredLoss:
    return Loss(rows, noise) if rows.schema.classes else SquaredLoss(rows.y)


class Problem:
    """The weights whose scores, added to `offset`, give the least loss plus a ridge term."""

    def __init__(self, loss: Loss | SquaredLoss, design: Floats, offset: Floats) -> None:
        self._loss, self._design, self._offset = loss, design, offset
        self._exact = isinstance(loss, SquaredLoss)
        self.steepest = 1.0 if self._exact else 0.25 if offset.shape[1] == 1 else 0.5
        # The Hessian never exceeds this matrix.
        spectrum, self._axes = np.linalg.eigh(self.steepest * design.T @ design)
        self.curvatures = spectrum.clip(0)[:, None]
        self._weights: Floats = np.zeros((design.shape[1], offset.shape[1]))

    def gradient(self, weights: Floats) -> Floats:
        return self._design.T @ self._loss.slopes(self._offset + self._design @ weights)[0]

    def solve(self, penalty: float) -> Floats:
        """Accelerated steps from the last solution; for the squared loss, one is enough."""
        ahead = self._weights
        for step in range(ITERATIONS if penalty < math.inf else 0):
            gradient = self.gradient(ahead) + penalty * ahead
            move = self._axes @ (self._axes.T @ gradient / (self.curvatures + penalty))
            last, self._weights = self._weights, ahead - move
            if self._exact or np.vdot(gradient, move) < 1e-3:
                break
            ahead = self._weights + step / (step + 3) * (self._weights - last)
        return self._weights

    def inherited(self, penalty: float) -> float:
        """How many weights, of those that the rows bear on, the penalty leaves to the offset."""
        borne = self.curvatures / (self.curvatures + 1)
        return float((borne / (1 + self.curvatures / penalty)).sum() * self._weights.shape[1])


@dataclass(frozen=True)
class Prior:
    model: Linear
    share: float  # of the rows that it was fitted to, the part that is this site's


@dataclass(frozen=True)
class Tuned:
    model: Linear
    loss: float  # cross-validated, on the same rows whatever the prior


@dataclass(frozen=True)
class Choice:
    model: Linear
    name: str  # "shared", "tuned" or "own"
    own: Linear


def personalise(rows: Rows, shared: Prior | None, noise: float = 0.0) -> Choice:
    """The best of the shared model, that model tuned on these rows, and their own model."""
    own = tune(rows, None, noise)
    if shared is None or own.loss < (tuned := tune(rows, shared, noise)).loss:
        return Choice(own.model, "own", own.model)
    return Choice(tuned.model, "shared" if tuned.model is shared.model else "tuned", own.model)


def tune(rows: Rows, prior: Prior | None, noise: float) -> Tuned:
    """Fits as close to `prior` as cross-validation prefers; with none, fits the rows alone."""
    rows = labelled(rows)
    prior = prior or Prior(featureless(rows), 0)
    center, scale = local_units(rows)
    design, offset = (rows.design - center) / scale, prior.model.scores(rows)
    whole, held_out = Problem(loss_on(rows, noise), design, offset), folds(rows)
    parts = [Problem(loss_on(rows[~f], noise), design[~f], offset[~f]) for f in held_out]
    order = np.concatenate([np.flatnonzero(fold) for fold in held_out])
    loss = loss_on(rows[order], noise)

    def validate(penalty: float) -> float:
        changes = [design[f] @ p.solve(penalty) for f, p in zip(held_out, parts, strict=True)]
        mean = loss.mean(offset[order] + np.vstack(changes))
        # The prior has seen the held-out rows. Akaike's correction, for the weights it still sets:
        flattery = prior.share * whole.inherited(penalty) / max(len(rows), 1)
        return mean + flattery * (1 if rows.schema.classes else 2 * mean)

    least, chosen = math.inf, math.inf
    for penalty in PENALTIES:
        if (mean := validate(penalty)) < least:
            least, chosen = mean, penalty
        elif mean > 1.1 * least:
            break
    if chosen == math.inf:
        return Tuned(prior.model, least)
    change = whole.solve(chosen) / scale[:, None]
    change[-1] -= center @ change
    return Tuned(Linear(prior.model.weights + change), least)


def labelled(rows: Rows) -> Rows:
    """Without the rows whose class was withheld."""
    return rows[rows.y >= 0] if rows.schema.classes else rows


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
    scale[-1] = 1 / INTERCEPT_STRETCH
    if len(rows):
        center[:-1] = rows.design[:, :-1].mean(axis=0)
        for span, text in zip(rows.schema.spans, rows.schema.text, strict=True):
            if not text and np.ptp(values := rows.design[:, span.start]):
                scale[span.start] = values.std()
    return center, scale


def folds(rows: Rows) -> list[Mask]:
    fold = subject_places(rows) % FOLDS
    needed = int(np.bincount(fold).cumsum().searchsorted(ENOUGH_HELD_OUT)) + 1
    return [fold == i for i in range(max(1, min(needed, FOLDS, rows.count())))]


def subject_places(rows: Rows) -> Ints:
    """Each row's subject, numbered from 0 in the order in which they first appear."""
    if rows.subjects is None:
        return np.arange(len(rows))
    _, first, subject = np.unique(rows.subjects, return_index=True, return_inverse=True)
    return first.argsort().argsort()[subject]
