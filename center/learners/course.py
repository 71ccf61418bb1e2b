"""One learn by a learner that sends rows: its steps, when they end, and its best model."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, TypeAlias

from copac.center.job import Goal, Job, Learned
from copac.center.learners import sizes
from copac.center.learners.fitter import Fitter
from copac.center.learners.reservoirs import Reservoirs
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Ints
from copac.common.errors import require
from copac.common.models.model import Model, Vote

SLACK = 2  # steering rows by which a later model may trail the best, if it misses fewer others
Errors: TypeAlias = Literal["reservoir_error", "steering_error"]


class Course:
    def __init__(self, job: Job, mixture: Sites, goal: Goal) -> None:
        self.job, self.mixture, self.goal = job, mixture, goal
        self.plan = sizes.plan(job, mixture, goal)
        self.noise = sizes.mean_noise(job, mixture)
        self.reservoirs = Reservoirs(job, mixture, goal, self.plan.rows)
        self.fitter = Fitter(job, mixture)
        self.draw, self.fit = self.reservoirs.draw, self.fitter.fit
        self.missed = math.inf  # the latest model's error on the reservoirs
        self._errors: list[float] = []  # each step's steering error
        self._best_missed = math.inf
        self._voters: dict[Model, float] = {}
        self._spare: list[Model] = []  # models that the sites need only until the next is judged

    @property
    def held(self) -> Ints:
        """The places in the pool of all rows that the mixture's sites have sent."""
        return self.job.received.held(self.mixture)

    async def open(self, reservoirs: bool = True) -> None:
        """Has each site set its steering rows aside, and its reservoir."""
        await self.reservoirs.open(training=reservoirs)

    def steps(self, patience: int) -> Iterator[int]:
        """Counts steps until the goal is met, or steering error has not fallen for a while."""
        fall = (self.goal.epsilon or 0) * (1 - 2 * self.noise) if self.noise else 0
        for step in range(1, self.plan.steps + 1):
            self.job.sites.next_step()
            yield step
            # The first model saw a fair sample, and the next ones may be slow to catch up with it.
            lately, errors = max(patience, step // 4), self._errors
            stale = min(errors[-lately:]) + fall >= min(errors[1:-lately], default=math.inf)
            if not self.job.settings.steps and (stale or self.arrived()):
                return

    def arrived(self) -> bool:
        """Whether the goal is met. Noise sets no aim, as an overstated rate flatters a model."""
        epsilon = 0 if self.noise else self.goal.epsilon or 0
        aim = epsilon / 2 ** (1 + self.goal.effort)
        return self.missed == 0 or (self.missed <= aim / 2 and self._errors[-1] <= aim)

    async def weigh(self, model: Model) -> float:
        """Returns the share of the reservoirs' weight that a model gets wrong."""
        query, weights = pb.Weigh(model=self.mixture.number(model)), self.reservoirs.weights
        replies = await self.mixture.each(query, pb.Weighed, check_weighed)
        errors = {site: replies[site].error for site in weights if site in replies}
        total = sum(weights[site] for site in errors) or 1.0
        return sum(weights[site] * error for site, error in errors.items()) / total

    async def judge(
        self, post: pb.Judge | pb.Narrow | pb.Boost, model: Model | None = None
    ) -> None:
        """Asks how a model, or else the latest, stands alone or in the vote, and keeps the best."""
        job, model = self.job, model or self.fitter.latest
        post.model = self.mixture.number(model)
        standings = await self.reservoirs.ask(post)
        self.missed = self._mean(standings, "reservoir_error")
        error = self._mean(standings, "steering_error")
        if error < math.inf:
            job.sites.record_error(error)
        self._errors.append(error if error < math.inf else self.missed)
        if isinstance(post, pb.Boost):
            self._voters[model] = post.say
        while self._spare:
            self.mixture.forget(self._spare.pop())
        slack = SLACK / max(sum(self.reservoirs.steering.values()), 1)
        slack *= self.missed < self._best_missed
        if self._errors[-1] <= min(self._errors) + slack or job.settings.steps:
            if self._voters:
                self.mixture.send(model := Vote(list(self._voters), list(self._voters.values())))
            job.best = Learned(model, error if error < math.inf else None)
            self._best_missed = self.missed
        elif not self._voters:
            self.discard(model)

    def discard(self, model: Model) -> None:
        """Lets the sites drop a model, once the next one has been judged."""
        self._spare.append(model)

    def _mean(self, standings: Mapping[str, pb.Standing], error: Errors) -> float:
        """Returns an error on the mixture of the sites that report it; infinite if none does."""
        known = [site for site, standing in standings.items() if standing.HasField(error)]
        weight = sum(self.mixture[site] for site in known)
        total = sum(self.mixture[site] * getattr(standings[site], error) for site in known)
        return float(total / weight) if weight else math.inf

    def close(self) -> Learned:
        """Returns the best model."""
        assert self.job.best, "a learner fits at least one model"
        truncated = self.reservoirs.truncated or self.fitter.truncated
        can_grow = not truncated and self._can_grow()
        return replace(self.job.best, can_grow=can_grow, truncated=truncated)

    def _can_grow(self) -> bool:
        """Whether more effort brings more rows, more draws from the same rows, or a lower aim."""
        job, now, reservoirs = self.job, self.plan, self.reservoirs
        sites = [site for site in self.mixture if site not in job.received.spent]
        if self.goal.epsilon is None or not sites:
            return False
        then = sizes.plan(job, self.mixture, replace(self.goal, effort=self.goal.effort + 1))
        unused = any(reservoirs.counts.get(site, 0) < reservoirs.supply[site] for site in sites)
        return (
            (unused and now.rows < min(then.rows, sizes.most_rows(job.schema)))
            or now.draws < min(then.draws, reservoirs.size)
            or (self.missed > 0 and self.arrived())
        )


def check_weighed(_: str, reply: pb.Weighed) -> None:
    require(0 <= reply.error <= 1, "an error is not between 0 and 1")
