"""The relay's linear model: L-BFGS on exact sums, and a filtered Newton's method on noised ones."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from copac.center.learners.relay_sums import SUMS, RelaySums
from copac.center.sites import SiteLostError
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import CLIP, Schema
from copac.common.fitting.boosting import MeasuredModel
from copac.common.fitting.kalman import KalmanNewton, NoisyGradient
from copac.common.fitting.lbfgs import LBFGS, Gradient
from copac.common.fitting.leaf_values import LEAF
from copac.common.fitting.linear import LINEAR, constant_linear
from copac.common.fitting.metrics import Metrics
from copac.common.fitting.solver import ROUNDS, minimize
from copac.common.models.model import Linear


@dataclass(frozen=True)
class RelayLinearParams:
    # With exact sums:
    # After a site is lost, the fit goes on only if its last step moved some weight this far. Two
    # totals at nearly the same weights would differ by that site's part.
    long_step: float = 0.1

    # Under noise:
    # At these steps the Hessian is asked for too.
    hessian_steps: tuple[int, ...] = (0, 4)
    # The Hessians get this share of the model's privacy budget.
    hessian_share: float = 0.2
    # With fewer rows for each feature, a weak model's gradients cannot spend the whole budget.
    ample_rows_per_feature: float = 300
    # A row's curvature is clipped at this share of the mean so far. A low bound means little noise,
    # and errs on the soft side: noise stiffens a Hessian, which draws all risks towards the mean.
    curvature_bound: float = 0.35
    # For the time to an event, the prior lets the scores have at least this standard deviation.
    # With few events, noise hides the evidence for that, and all risks would come out alike.
    least_hazard_spread: float = 1.0


PARAMS = RelayLinearParams()


class RelayLinear:
    def __init__(self, sums: RelaySums, steps: int) -> None:
        self._sums = sums
        self._steps = steps
        self._start = constant_linear(sums.job.schema, sums.job.family).weights.astype(float)
        self._lbfgs = LBFGS(self._start, sums.job.family, sums.rows)

    async def fit(self) -> None:
        """Fits the model; once the steering rows have joined, from where it was."""
        if self._sums.sites.noised:
            await self._keep(await self._fit_noised(), truncated=False)
        else:
            truncated = await self._fit_exact()
            await self._keep(self._lbfgs.point, truncated)

    async def _fit_exact(self) -> bool:
        """Runs L-BFGS, and returns whether it was still improving when it had to stop."""
        sums, steps = self._sums, self._steps
        if sums.joined:
            self._lbfgs.forget()
            steps = int(SUMS.joined_share * ROUNDS)
        objective = ExactObjective(sums, self._start)
        converged = await minimize(objective, self._lbfgs, steps, objective.must_stop)
        return not (converged or objective.cut_off)

    async def _fit_noised(self) -> Floats:
        """Spends the model's share of the privacy budget on a fixed number of steps."""
        sums = self._sums
        steps = min(self._steps, ROUNDS)
        most_ridge = math.inf
        if sums.job.schema.survival:
            most_ridge = sums.job.schema.features / PARAMS.least_hazard_spread**2
        rule = KalmanNewton(self._start, sums.job.family, sums.rows, most_ridge)
        objective = NoisedObjective(sums, rule, steps)
        if sums.round_trips_left >= 1:
            await minimize(objective, rule, steps, stop=lambda: sums.round_trips_left < 1)
        return rule.trial

    async def _keep(self, weights: Floats, truncated: bool) -> None:
        """Measures the model on the steering rows; under noise, again if that sum is lost."""
        sums = self._sums
        model = Linear(weights)
        query = pb.TrialMetrics(model=sums.sites.send(model))
        metrics = await sums.read_metrics(sums.ask_metrics(query))
        if metrics is None and sums.sites.noised:
            metrics = await sums.read_metrics(sums.ask_metrics(query))
        sums.record_best("linear", MeasuredModel(model, metrics or Metrics(0, 0, 0), truncated))


class ExactObjective:
    """The gradient of the sites' loss, with a ridge around the starting weights."""

    def __init__(self, sums: RelaySums, start: Floats) -> None:
        self._sums = sums
        self._start = start
        self.cut_off = False  # whether the loss of a site has ended the fit
        self._last_summed: Floats | None = None  # the weights of the last total that was read

    async def __call__(self, weights: Floats) -> Gradient | None:
        sums = self._sums
        bound = CLIP * sums.job.family.max_gradient
        query = pb.Gradient(weights=weights.ravel().tolist())
        question = sums.sum(query, weights.shape, bound, sums.fine_step(bound))
        moved = weights - self._start
        try:
            gradient = Gradient(await question + ridges(moved)[:, None] * moved)
            self._last_summed = weights
        except SiteLostError:
            if self._last_summed is not None:
                self.cut_off = np.abs(weights - self._last_summed).max() < PARAMS.long_step
            elif sums.joined:
                self.cut_off = True
            else:  # nothing has been read, so the strategy can start again without that site
                raise
            gradient = None
        return gradient

    def must_stop(self) -> bool:
        return self.cut_off or self._sums.round_trips_left < 1


class NoisedObjective:
    """The noised gradient of the sites' loss. At some steps it also gives the rule a Hessian.

    The sites centre their features, as shorter rows need less noise.
    """

    def __init__(self, sums: RelaySums, rule: KalmanNewton, steps: int) -> None:
        self._sums = sums
        self._rule = rule
        self._steps = steps
        self._step = 0
        schema = sums.job.schema
        self._diagonal = schema.features > LINEAR.full_hessian_features
        self._center, self._radius = center_and_radius(schema, np.zeros(schema.features))
        hessians = sum(step < steps for step in PARAMS.hessian_steps)
        self._hessian_share = sums.take_privacy("linear", PARAMS.hessian_share) / hessians

    async def __call__(self, weights: Floats) -> NoisyGradient | None:
        sums = self._sums
        most = self._most_privacy() / self._steps
        share = sums.take_privacy("linear", 1 / (self._steps - self._step), most)
        bound = self._radius * sums.job.family.sensitivity()
        query = pb.Gradient(weights=weights.ravel().tolist(), radius=self._radius)
        if self._center.any():
            query.center.extend(self._center.tolist())
        question = sums.sum(query, weights.shape, bound, 0, share)
        try:
            if self._step in PARAMS.hessian_steps:
                await self._update_hessian(query)
            total = uncentred(await question, self._center)
            gradient = NoisyGradient(total, sums.noise(bound, share))
        except SiteLostError:
            gradient = None
        if self._step == 0 and not self._diagonal:  # the first Hessian shows the features' means
            means = self._rule.hessian.means
            self._center, self._radius = center_and_radius(sums.job.schema, means)
        self._step += 1
        return gradient

    def _most_privacy(self) -> float:
        """Returns the largest share of the job's budget that all the gradients may spend.

        Each feature's sum is an equation in the labels. Where there are few rows for each, and the
        labels are mostly chance, less noise would help an attacker more than it helps the model.
        A rare class leaves the attacker less to gain, and the model less to learn from.
        """
        sums = self._sums
        if not sums.job.family.categorical:
            return 1
        rows_per_feature = sums.rows / sums.job.schema.features
        certainty = (1 + self._rule.score_variance) / sums.job.family.information
        return certainty * rows_per_feature / PARAMS.ample_rows_per_feature

    async def _update_hessian(self, at: pb.Gradient) -> None:
        sums = self._sums
        bound = self._radius**2 * PARAMS.curvature_bound * self._rule.hessian.row_curvature
        size = sums.job.schema.features
        shape = (size,) if self._diagonal else (size, size)
        query = pb.Hessian(at=at, diagonal=self._diagonal)
        hessian = await sums.sum(query, shape, bound, 0, self._hessian_share)
        hessian = uncentred(uncentred(hessian, self._center).T, self._center)
        self._rule.set_hessian(hessian, sums.noise(bound, self._hessian_share), self._radius)


def center_and_radius(schema: Schema, means: Floats) -> tuple[Floats, float]:
    """Returns the features' center and a typical row's distance from it, given rough means.

    Numbers are centred already, so only the categories' shares count.
    """
    center = np.zeros(schema.features)
    for span in itertools.compress(schema.spans, schema.text):
        shares = means[span].clip(0)
        center[span] = shares / max(shares.sum(), 1)
    center = center.astype(np.float32).astype(float)  # as it travels
    return center, math.sqrt(len(schema.columns) + 1 - center @ center)


def uncentred(totals: Floats, center: Floats) -> Floats:
    """Turns sums over centred features, of which the last is 1, into sums over the features."""
    return np.asarray(totals + np.multiply.outer(center, totals[-1]))


def ridges(weights: Floats) -> Floats:
    """Returns each feature's ridge, whose strength is estimated from the weights' own size."""
    ridge = weights.size / (weights.shape[1] + np.vdot(weights, weights))
    return np.append(np.full(len(weights) - 1, ridge), min(ridge, LEAF.least_ridge))
