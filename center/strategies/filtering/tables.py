"""Gradient filtering on finite tables, where steering loss picks the radius and when to stop.

A step uses each site's whole batch. Losses are negative log-likelihoods, so the margins below
mean the same for every table and every task.
"""

import asyncio
import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from copac.center.job import Job
from copac.center.sites import OWN
from copac.center.strategies.filtering import neighbours
from copac.center.strategies.filtering.oracle import Filter, Oracle, delivering, describe, origin
from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.fitting.metrics import Metrics

COMPLEXITY = 2.0  # times the log of how many models a radius makes: more models win by chance
NOISE = 1.0  # a later step's models stand unless they steer worse by more than this
PROGRESS = 0.1  # over the latter half of a descent
PATIENCE = 10
STILL = 1e-6  # a smaller step is lost in the rounding of a point as it travels
MOST_STEPS = 1000
CLASS_RIDGE, QUANTITY_RIDGE = 1.0, 0.001  # on a neighbourhood's summed loss
Totals: TypeAlias = dict[str, Floats]  # each site's, of `Metrics`


@dataclass
class Trial:
    """The best models so far for one choice of neighbourhoods."""

    near: Mask
    points: Floats
    score: float = math.inf  # steering loss, plus a handicap for complexity


async def learn_from_tables(job: Job, sites: list[str], step: Filter) -> None:
    settings, team = job.settings, job.sites.only(sites)
    distances = neighbours.given(settings.distances, sites) if settings.distances else None
    job.sites.next_round()
    team.tell(pb.Begin())
    team.tell(pb.LearnAlone())
    alone = team.numbers(pb.Metrics(models=[team.number(OWN)]), 3)
    replies = await describe(job, sites, pb.Describe(signature=distances is None))
    if distances is None:
        distances = await asyncio.to_thread(neighbours.between, [r.signature for r in replies])
    search = Search(job, step, await alone, replies)
    with delivering(job, sites, lambda: search.conclude(distances)):
        if settings.radius is None:
            await search.every_radius(distances)
        else:
            await search.attempt(distances <= settings.radius, search.origin)


class Search:
    def __init__(self, job: Job, step: Filter, alone: Totals, signatures: list[pb.SiteSignature]):
        self.job, self.sites, self.alone, self.step = job, list(alone), alone, step
        self.smoothness = np.array([signature.smoothness for signature in signatures])
        self.dispersion = np.array([signature.dispersion for signature in signatures])
        self.origin = origin(job, len(alone))
        self.trials: list[Trial] = []

    async def every_radius(self, distances: Floats) -> None:
        """Tries one model for all, and from there the narrower neighbourhoods."""
        start = (await self.attempt(np.ones_like(distances, bool), self.origin)).points
        # A site with no neighbour still gets that model, to tune if that helps it.
        nobody = np.eye(len(start), dtype=bool)
        self.trials.append(Trial(nobody, start, self.nats(self.alone) + COMPLEXITY))
        for near in await asyncio.to_thread(neighbours.candidates, distances):
            self.job.sites.next_round()
            await self.attempt(near, start)

    async def attempt(self, near: Mask, start: Floats) -> Trial:
        """Nesterov's descent along the filtered gradients."""
        job, settings = self.job, self.job.settings
        bar = min((trial.score for trial in self.trials), default=math.inf)
        trial, oracle = Trial(near, start.copy()), Oracle(job, self.sites, near, steer=True)
        self.trials.append(trial)
        if not oracle.sites:
            return trial
        oracle.origin = ahead = points = start[oracle.team]
        oracle.ridge = (CLASS_RIDGE if job.schema.classes else QUANTITY_RIDGE) / oracle.sizes
        curvature = self.smoothness[oracle.team] + oracle.ridge
        handicap = COMPLEXITY * math.log(neighbours.kinds(near))
        lows: list[float] = []
        streak = 0
        for _ in range(settings.steps + 1 if settings.steps else MOST_STEPS):
            move = (settings.step_size or 1) * await self.step(oracle, ahead, curvature)
            steering = self.alone | oracle.metrics
            job.sites.record_error(job.family.reported_error(Metrics.of(*steering.values()).error))
            score = self.nats(steering) + handicap
            lows.append(min([score, *lows[-1:]]))
            if settings.steps or score <= lows[-1] + NOISE:
                trial.points[oracle.team], trial.score = ahead, score
            last, points = points, ahead - move
            streak = streak + 1 if np.vdot(move, points - last) < 0 else 0  # of steps downhill
            # Along correlated features, the loss is flat until momentum has built up.
            gathering = streak > 0 and trial.score == score and np.abs(move).max() > STILL
            if not settings.steps and finished(lows, bar, gathering):
                break
            ahead = points + max(streak - 1, 0) / (streak + 2) * (points - last)
            if oracle.diverged(ahead):
                break
        return trial

    def nats(self, steering: Totals) -> float:
        """The negative log-likelihood of all steering rows, each site's on its own scale."""
        rows, losses, _ = np.array([steering[site] for site in self.sites]).T
        return float(
            self.job.family.negative_log_likelihood(losses @ (1 / self.dispersion), rows.sum())
        )

    def conclude(self, distances: Floats) -> Floats:
        """Records the best neighbourhoods, and returns their points."""
        best = min(self.trials, key=lambda trial: trial.score)
        neighbours.record(self.job, self.sites, distances, best.near)
        moved = (best.points != self.origin).any(axis=1)
        if moved[best.near.sum(axis=1) == 1].any():
            self.job.note("Sites with no neighbour could try the model of all sites.")
        return np.where(moved[:, None], best.points, np.nan)


def finished(lows: list[float], bar: float, gathering: bool) -> bool:
    """Whether the lowest score so far has all but stopped falling, or will not reach the bar."""
    if len(lows) <= PATIENCE:
        return False
    gain = lows[len(lows) // 2 - PATIENCE // 2] - lows[-1]
    return (gain < PROGRESS and not gathering) or lows[-1] - 2 * gain > bar
