"""Gradient filtering on finite tables, where steering loss picks the radius and when to stop.

A step uses each site's whole batch. Losses are negative log-likelihoods, so the margins below
mean the same for every table and for both tasks.
"""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from copac.center.job import BudgetSpentError, Job
from copac.center.strategies.filtering import neighbours
from copac.center.strategies.filtering.oracle import Filter, Oracle, deliver, dimension, diverged
from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.errors import require

COMPLEXITY = 2.0  # times the log of how many models a radius makes: luck favours the many
NOISE = 1.0  # a later step's models stand unless they steer worse by more than this
PROGRESS = 0.1  # over the latter half of a descent
PATIENCE = 10
STILL = 1e-6  # a smaller step is lost in the rounding of a point as it travels
MOST_STEPS = 1000
RIDGE = {"classify": 1.0, "regress": 0.001}  # on a neighbourhood's summed loss


@dataclass
class Trial:
    """The best models so far for one choice of neighbourhoods."""

    near: Mask
    points: Floats
    score: float = math.inf  # steering loss, plus a handicap for complexity


async def learn_from_tables(job: Job, sites: list[str], step: Filter) -> None:
    settings, size = job.settings, dimension(job)

    def check(site: str, reply: pb.Likeness) -> None:
        require(settings.distances or len(reply.signature) == size, "a fit has the wrong size")
        require(reply.smoothness >= 0, "a curvature is negative")

    distances = neighbours.given(settings.distances, sites) if settings.distances else None
    describe = pb.Describe(signature=distances is None)
    job.board.next_round()
    replies = await job.board.ask(describe, sites, pb.Likeness, check)
    likenesses = list(replies.values())
    if distances is None:
        distances = await asyncio.to_thread(neighbours.between, [r.signature for r in likenesses])
    search = Search(job, sites, likenesses, step)
    try:
        if settings.radius is None:
            await search.every_radius(distances)
        else:
            await search.attempt(distances <= settings.radius, search.origin)
    except BudgetSpentError:
        search.conclude(distances)
        raise
    search.conclude(distances)


class Search:
    def __init__(
        self, job: Job, sites: list[str], likenesses: list[pb.Likeness], step: Filter
    ) -> None:
        self.job, self.sites, self.step = job, sites, step
        self.smoothness = np.array([likeness.smoothness for likeness in likenesses])
        self.own = {site: like.alone for site, like in zip(sites, likenesses, strict=True)}
        self.origin = np.zeros((len(sites), dimension(job)))
        self.trials: list[Trial] = []

    async def every_radius(self, distances: Floats) -> None:
        """One model for all is the common start of the narrower neighbourhoods."""
        start = (await self.attempt(np.ones_like(distances, bool), self.origin)).points
        # A site with no neighbour still gets that model, to tune if that helps it.
        nobody = np.eye(len(start), dtype=bool)
        self.trials.append(Trial(nobody, start, self.nats(self.own) + COMPLEXITY))
        for near in await asyncio.to_thread(neighbours.candidates, distances):
            self.job.board.next_round()
            await self.attempt(near, start)

    async def attempt(self, near: Mask, start: Floats) -> Trial:
        """Nesterov's descent along the filtered gradients."""
        job, settings = self.job, self.job.settings
        bar = min((trial.score for trial in self.trials), default=math.inf)
        trial, oracle = Trial(near, start.copy()), Oracle(job, self.sites, near)
        self.trials.append(trial)
        if not oracle.sites:
            return trial
        origin = ahead = points = start[oracle.team]
        ridge = RIDGE[settings.task] / oracle.sizes
        oracle.ridge = lambda who, at: ridge[who, None] * (at - origin[who])
        curvature = self.smoothness[oracle.team] + ridge
        handicap = COMPLEXITY * math.log(neighbours.kinds(near))
        lows: list[float] = []
        streak = 0
        for _ in range(settings.steps + 1 if settings.steps else MOST_STEPS):
            move = (settings.step_size or 1) * await self.step(oracle, ahead, curvature)
            steering = self.own | oracle.steering
            job.board.progress(mean_error(steering))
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
            if diverged(job, ahead):
                break
        return trial

    def nats(self, steering: Mapping[str, pb.Steering]) -> float:
        """The negative log-likelihood of all steering rows; in regression, of normal errors."""
        total = sum(s.subjects * s.loss for s in steering.values())
        if self.job.schema.classes:
            return total
        return sum(s.subjects for s in steering.values()) / 2 * math.log(max(total, 1e-30))

    def conclude(self, distances: Floats) -> None:
        best = min(self.trials, key=lambda trial: trial.score)
        neighbours.record(self.job, self.sites, distances, best.near)
        # Curvature grows with a site's rows, and sets its weight among its neighbours.
        lonely = best.near.sum(axis=1) == 1
        if best.points[lonely].any():
            self.job.notes.append("Sites with no neighbour could try the model of all sites.")
        behind = np.where(lonely, self.smoothness.sum(), best.near @ self.smoothness)
        deliver(self.job, self.sites, best.points, self.smoothness / np.maximum(behind, 1e-300))


def mean_error(steering: Mapping[str, pb.Steering]) -> float:
    subjects = sum(s.subjects for s in steering.values())
    return sum(s.subjects * s.error for s in steering.values()) / max(subjects, 1)


def finished(lows: list[float], bar: float, gathering: bool) -> bool:
    """Whether the lowest score so far has all but stopped falling, or will not reach the bar."""
    if len(lows) <= PATIENCE:
        return False
    gain = lows[len(lows) // 2 - PATIENCE // 2] - lows[-1]
    return (gain < PROGRESS and not gathering) or lows[-1] - 2 * gain > bar
