"""Newton steps on gradients and Hessians with privacy noise, whose differences tell nothing."""

import math
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats
from copac.common.families.family import Family
from copac.common.fitting.leaf_values import LEAF
from copac.common.fitting.linear import RIDGES


@dataclass(frozen=True)
class KalmanParams:
    # This share of a Newton step is taken, and half as much where there are several outputs.
    damping: float = 0.33
    # This share of the last step is added, times the filter's gain.
    momentum: float = 0.4
    # Added to a Hessian's eigenvalues, in units of its noise times the root of its size.
    noise_floor: float = 0.25
    # A step is taken to have overshot only by more than so many times the gradient's noise.
    overshoot_margin: float = 4.0


PARAMS = KalmanParams()


@dataclass(frozen=True)
class NoisyGradient:
    values: Floats  # of shape (features, outputs); the last feature is the constant 1
    noise: float  # its standard deviation


class CentredHessian:
    """A linear model's Hessian over features less their means, which sets the intercept apart.

    Each output has its share of it. The features' part is held as eigenvalues and eigenvectors.
    """

    def __init__(
        self, hessian: Floats, noise: float, radius: float, rows: float, output_shares: Floats
    ) -> None:
        """Takes a Hessian or its diagonal, and raises it by what noise could have taken off."""
        self.output_shares = output_shares
        self.intercept = max(float(hessian.flat[-1]), noise, LEAF.least_ridge)
        self.row_curvature = self.intercept / rows  # of an average row, over all outputs
        self._eigenvectors: Floats | None = None
        if hessian.ndim == 1:
            # Correlated features add up, which a diagonal does not show.
            self.means: Floats = np.zeros(len(hessian) - 1)
            self.intercept *= radius
            self.eigenvalues: Floats = radius * (hessian[:-1].clip(0) + noise)
        else:
            hessian = (hessian + hessian.T) / 2
            self.means = hessian[-1, :-1] / (self.intercept + noise)
            centred = hessian[:-1, :-1] - self.intercept * np.outer(self.means, self.means)
            eigenvalues, self._eigenvectors = np.linalg.eigh(centred)
            floor = noise * len(hessian) ** 0.5 * PARAMS.noise_floor
            self.eigenvalues = eigenvalues.clip(0) + floor + 1e-9

    def to_eigenbasis(self, weights: Floats) -> Floats:
        return weights if self._eigenvectors is None else self._eigenvectors.T @ weights

    def from_eigenbasis(self, weights: Floats) -> Floats:
        return weights if self._eigenvectors is None else self._eigenvectors @ weights

    def times(self, step: Floats) -> Floats:
        """Returns the Hessian times a step."""
        of_intercept = self.intercept * (step[-1] + self.means @ step[:-1])
        centred = self.from_eigenbasis(self.eigenvalues[:, None] * self.to_eigenbasis(step[:-1]))
        of_features = centred + np.outer(self.means, of_intercept)
        return np.asarray(np.vstack([of_features, of_intercept]) * self.output_shares)

    def multiply(self, factor: float) -> None:
        self.intercept *= factor
        self.row_curvature *= factor
        self.eigenvalues = factor * self.eigenvalues

    def mean_square(self, weights: Floats) -> float:
        """Returns about the mean square of the scores that these weights give the rows."""
        return abs(float(np.vdot(weights, self.times(weights)))) / self.intercept


class KalmanNewton:
    """A step rule in which a Kalman filter follows the gradient, so that its noise averages out.

    Each step heads for the posterior mean, under the ridge with the highest marginal likelihood.
    The rule never ends by itself, and its result is `trial`.
    """

    def __init__(
        self, start: Floats, family: Family, rows: float, most_ridge: float = math.inf
    ) -> None:
        self._ridges = RIDGES[most_ridge >= RIDGES]
        self.trial: Floats = start.astype(float)
        self._previous = self.trial
        self._first_intercept = self.trial[-1]
        self._rows = rows
        self._gradient = np.zeros_like(self.trial)  # the filter's estimate, at `trial`
        self._variance = math.inf  # of that estimate
        self._previous_gradient = self._gradient
        curvatures = family.constant_hessian
        curvature = float(curvatures.sum())
        self._output_shares = np.maximum(curvatures / curvature, 1 / len(curvatures) ** 2)
        self.set_hessian(np.full(len(start), rows * curvature), noise=0, radius=len(start))

    def set_hessian(self, hessian: Floats, noise: float, radius: float) -> None:
        """Takes a Hessian or its diagonal, of rows whose features are about `radius` long."""
        self.hessian = CentredHessian(hessian, noise, radius, self._rows, self._output_shares)

    def advance(self, gradient: NoisyGradient, /) -> bool:
        if math.isfinite(self._variance):
            self._stiffen(gradient)
        gain = 1 / (1 + gradient.noise**2 / self._variance)
        self._gradient = self._gradient + gain * (gradient.values - self._gradient)
        self._variance = gain * gradient.noise**2

        outputs = self.trial.shape[1]
        step = self._to_posterior_mean() * PARAMS.damping / min(outputs, 2)
        # The quadratic model holds only near by, so a typical score may change only so far.
        score_change = math.sqrt(self.hessian.mean_square(step))
        step /= max(1, score_change / (1 + np.abs(self.trial).max() / 2))
        step += PARAMS.momentum * gain * (self.trial - self._previous)
        self._previous = self.trial
        self._previous_gradient = self._gradient
        self.trial = self.trial + step

        predicted_change = self.hessian.times(step)
        self._gradient = self._gradient + predicted_change
        # The prediction may be off by as much as its own size.
        self._variance += float(np.mean(predicted_change**2)) + 1e-12
        return True

    @property
    def score_variance(self) -> float:
        """About how much the scores of `trial` vary between rows."""
        slopes = self.trial[:-1]
        return self.hessian.mean_square(np.vstack([slopes, -self.hessian.means @ slopes]))

    def forget(self) -> None:
        self._variance = math.inf

    def _stiffen(self, gradient: NoisyGradient) -> None:
        """Raises the Hessian if the last step met so much curvature that a damped one overshoots.

        Clipping softens a Hessian, and most where a few rows have all the curvature, as with a rare
        event. The steps would then swing about the minimum, and never settle.
        """
        step = self.trial - self._previous
        met = float(np.vdot(step, gradient.values - self._previous_gradient))
        met -= PARAMS.overshoot_margin * gradient.noise * float(np.linalg.norm(step))
        allowed = float(np.vdot(step, self.hessian.times(step))) / PARAMS.damping
        if met > allowed > 0:
            self.hessian.multiply(met / allowed)

    def _to_posterior_mean(self) -> Floats:
        """Returns the step to the weights' posterior mean."""
        hessian, gradient = self.hessian, self._gradient
        curvatures = hessian.eigenvalues[:, None] * hessian.output_shares
        weights = hessian.to_eigenbasis(self.trial[:-1])
        centred_gradient = gradient[:-1] - np.outer(hessian.means, gradient[-1])
        # Minus the gradient at weights of zero is the curvature times the true weights, plus the
        # labels' own chance, plus the noise that the filter has left.
        observed = curvatures * weights - hessian.to_eigenbasis(centred_gradient)
        signals = curvatures**2 / self._ridges[:, None, None]
        variances = signals + curvatures + self._variance
        best = (observed**2 / variances + np.log(variances)).sum(axis=(1, 2)).argmin()
        posterior = observed / curvatures * signals[best] / variances[best]
        slopes = hessian.from_eigenbasis(posterior - weights)
        return np.vstack([slopes, self._to_posterior_intercept() - hessian.means @ slopes])

    def _to_posterior_intercept(self) -> Floats:
        """Returns the step of the score at the features' means, under a unit ridge at its start.

        With few events the noise outweighs them, and a free intercept would wander without limit.
        """
        curvature = self.hessian.intercept * self.hessian.output_shares
        moved = self.trial[-1] + self.hessian.means @ self.trial[:-1] - self._first_intercept
        observed = curvature * moved - self._gradient[-1]
        posterior = observed * curvature / (curvature**2 + curvature + self._variance)
        return np.asarray(posterior - moved)
