"""Newton's method on noised sums (after Avella-Medina, Bradshaw and Loh, 2023).

It solves Σ wᵢ sᵢ(β) = 0, where sᵢ is a subject's score, and its weight wᵢ ignores its outcome.

1. The terms are whitened, so that the Hessian is about N times the identity for N subjects. Noise
   of one size then costs every direction alike.
2. A few cheap, damped steps come near the solution, and mend the whitening as they go.
3. The last steps spend most of the budget, with bounds so wide that few subjects are weighted and
   hardly any is clipped. The estimate is the mean of the points that they aim at.

The covariance is the sandwich J⁻¹(M + σ²I)J⁻¹, where J is the weighted Hessian, M is the variance
of the summed scores, and σ is their noise.
"""

import math
from dataclasses import dataclass

import numpy as np

from copac.center.jobs.regression.score_sums import (
    NoisedModel,
    ScoreBounds,
    ScoreSums,
    TooNoisyError,
    with_floor,
)
from copac.center.jobs.regression.score_variance import VARIANCE, ScoreVariance, score_variance
from copac.center.jobs.regression.sizes import SizeCounts
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats

ROUNDING = 1.011  # what the sites' rounding to the grid multiplies the noise's deviation by


@dataclass(frozen=True)
class FirstSteps:
    """The cheap steps. Shares are of the job's privacy budget, for each step."""

    most_steps: int = 12
    most_spent: float = 0.4  # of what was left before them
    sizes_share: float = 0.002
    scores_share: float = 0.011
    curvature_share: float = 0.014
    curvature_noise: float = 0.05  # in an entry of the Hessian, whose diagonal is about 1
    # One more step has a wider limit, as a narrow one hides how much a rare category tells.
    wide_curvature_share: float = 0.045
    wide_curvature_noise: float = 0.075
    # With few subjects the shares grow, up to so many times, to keep the Hessian's noise down.
    most_growth: float = 2.5
    most_shrinkage: float = 0.5  # of an eigenvalue of the Hessian, towards 1
    # The steps end once the whitening changes by under this factor, and the score is small.
    settled_factor: float = 1.6
    settled_score: float = 4  # its mean square, over the variance of its noise
    # A step is damped by its change to this quantile of the rows' linear predictors.
    damping_quantile: float = 0.998


@dataclass(frozen=True)
class LastSteps:
    """The steps that give the estimate. What is left of the budget is divided by these weights."""

    scores: tuple[float, ...] = (10, 17, 28)
    curvatures: tuple[float, ...] = (6, 8)  # of the steps after the first
    tail: float = 4  # to find how far the residuals reach
    curvature_noise: float = 0.035
    # The noise may add this share to the variance, times √(terms / (μ² subjects)).
    noise_allowance: float = 3.2


@dataclass(frozen=True)
class NoiseLimits:
    """How low the limits on a subject may be, and when the noise is too much."""

    reach: float = 1.3  # times the median subject's
    curvature: float = 3  # times the mean subject's
    least_budget: float = 0.45  # that the histograms must have left
    # The Hessian's least eigenvalue must be so many times the noise in one of its entries.
    least_eigenvalue: float = 4
    # Its median eigenvalue must be so many times the largest that its noise alone has.
    median_eigenvalue: float = 2.5
    # The last score's squared length must be under so many times what noise explains. It is taken
    # to have so many more terms, which keeps false alarms rare where it has few.
    last_score: float = 4
    spare_terms: int = 4
    least_freedom: float = 5  # of the covariance


FIRST_STEPS = FirstSteps()
LAST_STEPS = LastSteps()
LIMITS = NoiseLimits()


@dataclass(frozen=True)
class Solution:
    coefficients: Floats  # of the family's scores
    covariance: Floats
    freedom: float  # of the covariance
    dispersion: float  # the scores' variance over the model's
    noise_share: float  # the largest that the noise has of a coefficient's variance


class NoisedNewton:
    def __init__(self, sites: Sites, model: NoisedModel) -> None:
        self._sites = sites
        self._sums = ScoreSums(sites, model)
        self._model = model
        self._point = model.start
        self._whitening = model.whitening

    async def solve(self) -> Solution:
        """Spends the rest of the budget on a fit, or raises `TooNoisyError`."""
        params, budget = FIRST_STEPS, self._sites.privacy_left()
        if budget < LIMITS.least_budget:
            raise TooNoisyError
        for _ in range(params.most_steps):
            is_settled = await self._first_step(params.curvature_share, params.curvature_noise)
            if is_settled or self._sites.privacy_left() < (1 - params.most_spent) * budget:
                break
        await self._first_step(params.wide_curvature_share, params.wide_curvature_noise)
        return await self._finish()

    async def _first_step(self, curvature_share: float, curvature_noise: float) -> bool:
        """Takes a damped step, and mends the whitening. Returns whether both were small."""
        sums, params = self._sums, FIRST_STEPS
        least_noise = sums.noise(LIMITS.curvature * sums.size, curvature_share)
        growth = float(np.clip((least_noise / curvature_noise) ** 2, 1, params.most_growth))
        sizes_share = growth * params.sizes_share
        scores_share = growth * params.scores_share
        curvature_share *= growth

        sums.tell_point(self._point, self._whitening)
        reaches, residuals = await sums.sizes(sizes_share, sizes_share)
        weighting = pb.Weighting(
            reach=LIMITS.reach * reaches.quantile(0.5),
            curvature=self._curvature_limit(curvature_noise, curvature_share),
        )
        bounds = ScoreBounds(weighting, residuals.last_seen() if residuals else 1.0)
        asked = sums.score(bounds, scores_share)
        values, vectors = np.linalg.eigh(await sums.hessian(weighting, curvature_share))
        score = await asked

        # Each eigenvalue is moved towards 1 by as much as the noise alone could explain.
        shrinkage = sums.largest_eigenvalue(sums.noise(weighting.curvature, curvature_share))
        shrinkage = min(shrinkage, params.most_shrinkage)
        values = values.clip(0) - (values - 1).clip(-shrinkage, shrinkage)
        self._point = self._point + self._damped(-(vectors / values) @ vectors.T @ score)
        self._whitening = self._whitening @ (vectors / np.sqrt(values)) @ vectors.T

        is_white = np.abs(np.log(values)).max() < math.log(params.settled_factor)
        noise = sums.noise(bounds.score, scores_share)
        return bool(is_white and np.mean(score**2) < params.settled_score * noise**2)

    def _damped(self, step: Floats) -> Floats:
        """Returns the change in the coefficients for a step in the whitened terms.

        Under a logarithmic link, a step of m overshoots where the truth is about log m away.
        """
        model = self._model
        change = self._whitening @ step
        if not model.family.link.gives_ratios:
            return change
        # Imagined rows overrate a change in correlated terms, unless they are whitened anew.
        changes = model.imagined @ np.column_stack([change, model.whitening @ step])
        largest = np.quantile(np.abs(changes), FIRST_STEPS.damping_quantile, axis=0).min()
        largest = max(largest * model.family(model.label).unit, 1)
        return np.asarray(change * (1 + math.log(largest)) / largest)

    async def _finish(self) -> Solution:
        sums, params, is_bernoulli = self._sums, LAST_STEPS, self._model.is_bernoulli
        weights = sum(params.scores) + sum(params.curvatures) + VARIANCE.weight(is_bernoulli)
        if not is_bernoulli:
            weights += params.tail
        unit = (self._sites.privacy_left() - FIRST_STEPS.sizes_share) / weights

        sums.tell_point(self._point, self._whitening)
        reaches, residuals = await sums.sizes(FIRST_STEPS.sizes_share, unit * params.tail)
        bounds = self._last_bounds(reaches, residuals, unit)
        hessian, last_score = await self._last_steps(bounds, unit)

        hessian_noise = sums.noise(bounds.weighting.curvature, unit * sum(params.curvatures))
        hessian_error = self._check_hessian(hessian, hessian_noise)
        self._check_converged(last_score, bounds, unit)
        variance = await score_variance(sums, hessian, bounds, residuals, unit)
        noise = ROUNDING * sums.noise(bounds.score, unit * sum(params.scores))
        return self._solution(hessian, hessian_error, variance, noise)

    def _last_bounds(
        self, reaches: SizeCounts, residuals: SizeCounts | None, unit: float
    ) -> ScoreBounds:
        """Returns bounds that clip hardly any residual, and are as wide as the noise allows."""
        sums, params, subjects = self._sums, LAST_STEPS, self._model.subjects
        residual = variance = 1.0
        if residuals:
            residual = residuals.end_of_tail()
            variance = residuals.mean_square() * reaches.mean_square() / sums.size
        allowance = params.noise_allowance * math.sqrt(sums.size / subjects) / self._sites.mu
        allowed_noise = math.sqrt(min(allowance, 1) * variance / subjects)
        affordable = allowed_noise / sums.noise(1, unit * sum(params.scores))
        weighting = pb.Weighting(
            reach=max(LIMITS.reach * reaches.quantile(0.5), affordable / residual),
            curvature=self._curvature_limit(params.curvature_noise, unit * sum(params.curvatures)),
        )
        return ScoreBounds(weighting, residual)

    async def _last_steps(self, bounds: ScoreBounds, unit: float) -> tuple[Floats, Floats]:
        """Moves to the estimate. Returns the mean Hessian, and the last score."""
        sums, params, start = self._sums, LAST_STEPS, self._point
        scores = [await sums.score(bounds, unit * params.scores[0])]
        offsets = [np.zeros(sums.size), -scores[0]]  # of each point from the start, whitened
        hessians = []
        for step in range(1, len(params.scores)):
            sums.tell_point(start + self._whitening @ offsets[-1], self._whitening)
            shares = unit * np.array(params.curvatures[:step])
            asked = sums.score(bounds, unit * params.scores[step])
            hessians.append(await sums.hessian(bounds.weighting, shares[-1]))
            scores.append(await asked)

            hessian = np.average(hessians, axis=0, weights=shares)
            least = sums.largest_eigenvalue(sums.noise(bounds.weighting.curvature, shares.sum()))
            targets = np.array(offsets) - scores @ np.linalg.inv(with_floor(hessian, least))
            offsets.append(np.average(targets, axis=0, weights=params.scores[: step + 1]))
        self._point = start + self._whitening @ offsets[-1]
        return hessian, scores[-1]

    def _check_hessian(self, hessian: Floats, noise: float) -> float:
        """Returns the noise as a share of the least eigenvalue. Raises if it hides too much."""
        values, vectors = np.linalg.eigh(hessian)
        if np.median(values) < LIMITS.median_eigenvalue * self._sums.largest_eigenvalue(noise):
            raise TooNoisyError
        if values[0] < LIMITS.least_eigenvalue * noise:
            raise TooNoisyError(self._whitening @ vectors[:, 0])
        return float(noise / values[0])

    def _check_converged(self, score: Floats, bounds: ScoreBounds, unit: float) -> None:
        """Raises if the last score is further from zero than its noise and its point's explain."""
        *earlier, last = LAST_STEPS.scores
        variance = sum(self._sums.noise(bounds.score, unit * w) ** 2 for w in (sum(earlier), last))
        if score @ score > LIMITS.last_score * variance * (len(score) + LIMITS.spare_terms):
            raise TooNoisyError(self._whitening @ score)

    def _solution(
        self, hessian: Floats, hessian_error: float, variance: ScoreVariance, noise: float
    ) -> Solution:
        bread = self._whitening @ np.linalg.inv(hessian)
        from_noise = bread @ bread.T * noise**2
        covariance = bread @ variance.matrix @ bread.T / self._model.subjects + from_noise
        fitted = covariance.diagonal() > 0
        noise_shares = from_noise.diagonal()[fitted] / covariance.diagonal()[fitted]
        # Satterthwaite's degrees of freedom, from how unsure the noise leaves a variance.
        error = math.hypot(variance.error * (1 - noise_shares.min()), hessian_error)
        freedom = min(2 / error**2, self._model.subjects)
        if freedom < LIMITS.least_freedom:
            raise TooNoisyError
        return Solution(self._point, covariance, freedom, variance.dispersion, noise_shares.max())

    def _curvature_limit(self, wanted_noise: float, share: float) -> float:
        affordable = wanted_noise / self._sums.noise(1, share)
        return max(affordable, LIMITS.curvature * self._sums.size)
