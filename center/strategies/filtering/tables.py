"""Gradient filtering on finite tables, where the steering loss picks the radius and when to stop.

A step uses all of each site's training rows. A score is the negative log-likelihood of all
steering rows, the validation rows, so its margins mean the same for every table and every task.
"""

import asyncio
import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from copac.center.job import Job
from copac.center.sites import OWN
from copac.center.strategies.filtering.neighbours import (
    candidate_neighbourhoods,
    count_models,
    distances_between,
    given_distances,
    report_neighbours,
)
from copac.center.strategies.filtering.oracle import (
    GradientOracle,
    StepRule,
    ask_signatures,
    constant_points,
    delivering,
    has_diverged,
)
from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.fitting.metrics import Metrics

SteeringTotals: TypeAlias = dict[str, Floats]
"""Each site's count of steering rows, and the sums of their losses and their errors."""


@dataclass(frozen=True)
class DescentParameters:
    # More models win by chance, so a score has a penalty of this times the log of their number.
    penalty: float = 2.0
    chance_margin: float = 1.0  # a later step's models stand unless they score this much worse
    least_gain: float = 0.1  # in the score over the later half of a descent, for it to go on
    fewest_steps: int = 10
    most_steps: int = 1000
    least_step: float = 1e-6  # a smaller one is lost in the rounding of a point as it travels
    class_ridge: float = 1.0  # on a neighbourhood's summed loss
    quantity_ridge: float = 0.001


PARAMS = DescentParameters()


@dataclass
class Trial:
    """The best models so far for one choice of neighbourhoods."""

    near: Mask
    points: Floats
    score: float = math.inf  # with the penalty


async def learn_from_tables(job: Job, sites: list[str], step_rule: StepRule) -> None:
    settings = job.settings
    distances = given_distances(settings.distances, sites) if settings.distances else None
    job.sites.next_round()
    everyone = job.sites.only(sites)
    everyone.tell(pb.Begin())
    everyone.tell(pb.LearnAlone())
    totals_alone = everyone.numbers(pb.Metrics(models=[everyone.number(OWN)]), 3)
    replies = await ask_signatures(job, sites, pb.Describe(signature=distances is None))
    if distances is None:
        signatures = [reply.signature for reply in replies]
        distances = await asyncio.to_thread(distances_between, signatures)
    search = RadiusSearch(job, step_rule, await totals_alone, replies)
    with delivering(job, sites, lambda: search.conclude(distances)):
        if settings.radius is None:
            await search.try_every_radius(distances)
        else:
            await search.descend(distances <= settings.radius, search.constant)


class RadiusSearch:
    """Runs a descent for each choice of neighbourhoods, and keeps the one that scores best."""

    def __init__(
        self,
        job: Job,
        step_rule: StepRule,
        totals_alone: SteeringTotals,
        signatures: list[pb.SiteSignature],
    ) -> None:
        self._job = job
        self._step_rule = step_rule
        self._sites = list(totals_alone)
        self._totals_alone = totals_alone  # of the models that the sites fitted alone
        self._smoothness = np.array([signature.smoothness for signature in signatures])
        self._dispersion = np.array([signature.dispersion for signature in signatures])
        self._trials: list[Trial] = []
        self.constant = constant_points(job, len(self._sites))

    async def try_every_radius(self, distances: Floats) -> None:
        """Tries one model for all, and from there the narrower neighbourhoods."""
        everyone = np.ones_like(distances, bool)
        shared = await self.descend(everyone, self.constant)
        # A site with no neighbour still gets the shared model, to tune if that helps it.
        nobody = np.eye(len(self._sites), dtype=bool)
        score_alone = self._score(self._totals_alone) + PARAMS.penalty
        self._trials.append(Trial(nobody, shared.points, score_alone))
        for near in await asyncio.to_thread(candidate_neighbourhoods, distances):
            self._job.sites.next_round()
            await self.descend(near, shared.points)

    async def descend(self, near: Mask, start: Floats) -> Trial:
        """Descends along the filtered gradients, with Nesterov's momentum.

        The momentum restarts whenever a step goes uphill (O'Donoghue and Candès, 2015).
        """
        job = self._job
        fixed_steps = job.settings.steps
        score_to_beat = min((trial.score for trial in self._trials), default=math.inf)
        trial = Trial(near, start.copy())
        self._trials.append(trial)
        oracle = GradientOracle(job, self._sites, near, with_metrics=True)
        if not oracle.sites:
            return trial
        points = start[oracle.included]
        ridge = PARAMS.class_ridge if job.schema.classes else PARAMS.quantity_ridge
        oracle.ridge = ridge / oracle.neighbourhood_sizes
        oracle.ridge_centers = points
        curvature = self._smoothness[oracle.included] + oracle.ridge
        penalty = PARAMS.penalty * math.log(count_models(near))

        ahead = points  # where the gradients are taken, and the models are scored
        lowest_scores: list[float] = []  # so far, after each step
        steps_downhill = 0  # in a row
        for _ in range(fixed_steps + 1 if fixed_steps else PARAMS.most_steps):
            step = (job.settings.step_size or 1) * await self._step_rule(oracle, ahead, curvature)
            totals = self._totals_alone | oracle.steering_totals
            job.sites.record_error(job.family.reported_error(Metrics.of(*totals.values()).error))
            score = self._score(totals) + penalty
            lowest_scores.append(min([score, *lowest_scores[-1:]]))
            if fixed_steps or score <= lowest_scores[-1] + PARAMS.chance_margin:
                trial.points[oracle.included] = ahead
                trial.score = score

            previous = points
            points = ahead - step
            velocity = points - previous
            steps_downhill = steps_downhill + 1 if np.vdot(step, velocity) < 0 else 0
            # Along correlated features, the loss is flat until momentum has built up.
            moving = np.abs(step).max() > PARAMS.least_step
            gaining_speed = steps_downhill > 0 and trial.score == score and moving
            if not fixed_steps and has_converged(lowest_scores, score_to_beat, gaining_speed):
                break
            momentum = max(steps_downhill - 1, 0) / (steps_downhill + 2)
            ahead = points + momentum * velocity
            if has_diverged(job, ahead):
                break
        return trial

    def _score(self, totals: SteeringTotals) -> float:
        """Returns the negative log-likelihood of all steering rows, on each site's own scale."""
        rows, losses, _ = np.array([totals[site] for site in self._sites]).T
        scaled_loss = losses @ (1 / self._dispersion)
        return float(self._job.family.negative_log_likelihood(scaled_loss, rows.sum()))

    def conclude(self, distances: Floats) -> Floats:
        """Reports the best neighbourhoods, and returns their points: NaN where one never moved."""
        best = min(self._trials, key=lambda trial: trial.score)
        report_neighbours(self._job, self._sites, distances, best.near)
        moved = (best.points != self.constant).any(axis=1)
        alone = best.near.sum(axis=1) == 1
        if moved[alone].any():
            self._job.note("Sites with no neighbour could try the model of all sites.")
        return np.where(moved[:, None], best.points, np.nan)


def has_converged(lowest_scores: list[float], score_to_beat: float, gaining_speed: bool) -> bool:
    """Tells whether the lowest score has all but stopped falling, or will never be the best."""
    if len(lowest_scores) <= PARAMS.fewest_steps:
        return False
    lowest = lowest_scores[-1]
    recent_gain = lowest_scores[len(lowest_scores) // 2 - PARAMS.fewest_steps // 2] - lowest
    if recent_gain < PARAMS.least_gain and not gaining_speed:
        return True
    return lowest - 2 * recent_gain > score_to_beat
