"""Logistic regression by Newton's method, on labels that may be flipped at a known rate."""

from collections.abc import Callable
from functools import partial

import numpy as np

from copac.common.arrays import Floats
from copac.common.data.rows import Rows
from copac.common.models.model import Linear, probabilities

RIDGES = (1.0, 1e-2, 1e-4, 1e-6, 1e-8)
STEPS = 30
WIDE = 500  # features, beyond which a whole Hessian costs more than it saves
TOLERANCE = 1e-2  # in log-likelihood, where a difference of 1 is barely significant

Map = Callable[[Floats], Floats]


def fit_linear(rows: Rows, weights: Floats, noise: float) -> Linear:
    """Starts from a unit ridge, and relaxes it for as long as the rows call for a sharper rule.

    On separable rows that leads to the widest margin; on others the first fit stands.
    """
    likelihood = Likelihood(rows, weights, noise)
    w: Floats = np.zeros((rows.schema.features, rows.schema.outputs))
    best, least = w, np.inf
    for ridge in RIDGES:
        w = likelihood.maximise(w, ridge)
        if (loss := likelihood.loss(w, 0)) < least - 1:
            best, least = w, loss
        if least < 1:
            break
    return Linear(best)


class Likelihood:
    """A recorded label has chance η + (1 − 2η)p, so the fit aims at the clean labels."""

    def __init__(self, rows: Rows, weights: Floats, noise: float) -> None:
        self.x, self.y, self.weights, self.noise = rows.design, rows.y, weights, noise
        self.outputs = rows.schema.outputs
        self.targets = np.eye(len(rows.schema.classes))[rows.y, -self.outputs :]

    def chances(self, w: Floats) -> tuple[Floats, Floats, Floats]:
        """The outputs' probabilities, then each label's chance when clean and as recorded."""
        p = probabilities(self.x @ w)
        clean = p[np.arange(len(p)), self.y].clip(1e-300)
        return p[:, -self.outputs :], clean, self.noise + (1 - 2 * self.noise) * clean

    def loss(self, w: Floats, ridge: float) -> float:
        return float(ridge / 2 * np.vdot(w, w) - self.weights @ np.log(self.chances(w)[2]))

    def maximise(self, w: Floats, ridge: float) -> Floats:
        loss = self.loss(w, ridge)
        for _ in range(STEPS):
            step, gain = self.newton(w, ridge)
            while gain > TOLERANCE and (lower := self.loss(w - step, ridge)) > loss - gain / 10:
                step, gain = step / 2, gain / 2
            if gain <= TOLERANCE:
                break
            w, loss = w - step, lower
        return w

    def newton(self, w: Floats, ridge: float) -> tuple[Floats, float]:
        """The step, and the fall in loss that its slope promises."""
        p, clean, recorded = self.chances(w)
        x, signal = self.x, 1 - 2 * self.noise
        pull = self.weights * signal * clean / recorded
        gradient = x.T @ ((p - self.targets) * pull[:, None]) + ridge * w
        weights = self.weights[:, None]
        if self.noise:  # the loss is not convex, so take its expected curvature
            spread = clean * (1 - clean)
            weights = weights * (signal**2 * spread / (recorded * (1 - recorded)))[:, None]

        def curve(v: Floats) -> Floats:
            moved = p * (x @ v)
            moved -= p * moved.sum(axis=1, keepdims=True)
            return np.asarray(x.T @ (weights * moved) + ridge * v)

        # One Hessian for all outputs: exact for two classes, and a good guide for more.
        scaled = x * np.sqrt(weights * (p * (1 - p)).mean(axis=1, keepdims=True))
        if len(w) > WIDE:
            diagonal = np.square(scaled).sum(axis=0)[:, None] + ridge
            step = solve(curve, lambda v: v / diagonal, gradient)
        else:
            guide = partial(np.matmul, np.linalg.inv(scaled.T @ scaled + ridge * np.eye(len(w))))
            step = solve(curve, guide, gradient) if self.outputs > 1 else guide(gradient)
        return step, float(np.vdot(step, gradient))


def solve(times: Map, guide: Map, b: Floats) -> Floats:
    """Roughly solves times(x) = b by conjugate gradients, given a rough inverse."""
    x, residual, direction = np.zeros_like(b), b, guide(b)
    first = size = float(np.vdot(b, direction))
    for _ in range(STEPS):
        if size <= first / 100:
            break
        image = times(direction)
        length = size / float(np.vdot(direction, image))
        x, residual = x + length * direction, residual - length * image
        guided = guide(residual)
        size, before = float(np.vdot(residual, guided)), size
        direction = guided + size / before * direction
    return x
