"""What the learners that send rows share: one run, from setting rows aside to its best model.

A learner opens the run. In each of its steps it draws some rows from the sites' reservoirs, fits
a model to them, and has the sites judge that model. Closing the run gives the model with the least
error on the steering rows, which are the validation rows.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from copac.center.job import Goal, Job, Learned
from copac.center.learners.fitter import RowFitter
from copac.center.learners.reservoirs import Reservoirs
from copac.center.learners.sizes import mean_noise, most_rows, sizes_for
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.errors import require
from copac.common.models.model import Model, Vote


@dataclass(frozen=True)
class CourseParameters:
    # A later model may miss so many more steering rows than the best, and still replace it, if it
    # misses fewer rows of the reservoirs.
    steering_slack: int = 2
    steps_per_patience: int = 4  # patience is at least the steps so far over this


PARAMS = CourseParameters()


class Course:
    """One run of a learner that sends rows."""

    def __init__(self, job: Job, mixture: Sites, goal: Goal) -> None:
        self.job = job
        self.mixture = mixture
        self.goal = goal
        self.sizes = sizes_for(job, mixture, goal)
        self.label_noise = mean_noise(job, mixture)
        self.reservoirs = Reservoirs(job, mixture, goal, self.sizes.rows)
        self.fitter = RowFitter(job, mixture)
        self.reservoir_error = math.inf  # of the model that was last judged
        self._best_reservoir_error = math.inf  # of the best model
        self._errors: list[float] = []  # the steering error of each model that was judged
        self._votes: dict[Model, float] = {}  # each weak model's weight, if the learner boosts
        self._discarded: list[Model] = []

    @property
    def received(self) -> Ints:
        """The places in the pool of all rows that the mixture's sites have sent."""
        return self.job.received.places_of(self.mixture)

    async def open(self, reservoirs: bool = True) -> None:
        """Has each site set its steering rows aside, and its reservoir of training rows."""
        await self.reservoirs.open(training=reservoirs)

    def steps(self, patience: int) -> Iterator[int]:
        """Counts steps until the goal is met, or the steering error has not fallen for a while.

        With `--steps`, it counts exactly that many.
        """
        for step in range(1, self.sizes.steps + 1):
            self.job.sites.next_step()
            yield step
            stalled = self._has_stalled(max(patience, step // PARAMS.steps_per_patience))
            if not self.job.settings.steps and (stalled or self.goal_is_met()):
                return

    def _has_stalled(self, steps: int) -> bool:
        """Tells whether the last so many steps did no better than those before them."""
        least_fall = 0.0
        if self.label_noise:
            least_fall = (self.goal.epsilon or 0) * (1 - 2 * self.label_noise)
        # The first model is left out: it saw a fair sample, and the next may be slow to catch up.
        before = min(self._errors[1:-steps], default=math.inf)
        return min(self._errors[-steps:]) + least_fall >= before

    def goal_is_met(self) -> bool:
        """Tells whether the last model's errors are well under ε, or it misses no row at all.

        Under label noise only the latter counts, as an overstated rate would flatter a model.
        """
        if self.reservoir_error == 0:
            return True
        if self.label_noise or not self.goal.epsilon:
            return False
        target: float = self.goal.epsilon / 2 ** (1 + self.goal.effort)
        return self.reservoir_error <= target / 2 and self._errors[-1] <= target

    async def draw(self, how: type[pb.DrawWeighted | pb.DrawUnsent], count: int) -> Ints:
        """Draws so many rows from the reservoirs, and returns their places in the pool."""
        return await self.reservoirs.draw(how, count)

    async def fit(
        self, places: Ints, weights: Floats | None = None, noise: float | None = None
    ) -> Model:
        """Fits a model to some rows of the pool, and gives it to the sites: see `RowFitter.fit`."""
        return await self.fitter.fit(places, weights, noise)

    async def weighted_error(self, model: Model) -> float:
        """Returns the share of the reservoirs' weight that a model gets wrong."""
        weights = self.reservoirs.weights
        query = pb.Weigh(model=self.mixture.number(model))
        replies = await self.mixture.each(query, pb.WeightedError, check_weighted_error)
        sites = [site for site in weights if site in replies]
        total = sum(weights[site] for site in sites) or 1.0
        return sum(weights[site] * replies[site].error for site in sites) / total

    async def judge(
        self, query: pb.Judge | pb.Narrow | pb.Boost, model: Model | None = None
    ) -> None:
        """Has the sites measure a model and reweight their reservoirs, and keeps the best model.

        The model is the last one fitted, unless another is given. With a `Boost` it joins the vote,
        and the vote is what is measured.
        """
        model = model or self.fitter.latest
        query.model = self.mixture.number(model)
        statuses = await self.reservoirs.ask(query)
        self.reservoir_error = self._mean_error(statuses, "reservoir_error")
        steering_error = self._mean_error(statuses, "steering_error")
        steered = steering_error < math.inf  # whether any site has the steering rows to tell
        if steered:
            self.job.sites.record_error(steering_error)
        self._errors.append(steering_error if steered else self.reservoir_error)
        if isinstance(query, pb.Boost):
            self._votes[model] = query.say
        while self._discarded:
            self.mixture.forget(self._discarded.pop())

        if self.job.settings.steps or self._latest_is_best():
            if self._votes:
                model = Vote(list(self._votes), list(self._votes.values()))
                self.mixture.send(model)
            self.job.best = Learned(model, steering_error if steered else None)
            self._best_reservoir_error = self.reservoir_error
        elif not self._votes:
            self.discard(model)

    def _latest_is_best(self) -> bool:
        slack = 0.0
        if self.reservoir_error < self._best_reservoir_error:
            slack = PARAMS.steering_slack / max(sum(self.reservoirs.steering_rows.values()), 1)
        return self._errors[-1] <= min(self._errors) + slack

    def _mean_error(
        self,
        statuses: Mapping[str, pb.ReservoirStatus],
        field: Literal["reservoir_error", "steering_error"],
    ) -> float:
        """Returns an error on the mixture of the sites that report it; infinite if none does."""
        sites = [site for site, status in statuses.items() if status.HasField(field)]
        weight = sum(self.mixture[site] for site in sites)
        total = sum(self.mixture[site] * getattr(statuses[site], field) for site in sites)
        return float(total / weight) if weight else math.inf

    def discard(self, model: Model) -> None:
        """Lets the sites drop a model, once the next one has been judged."""
        self._discarded.append(model)

    def close(self) -> Learned:
        """Returns the best model."""
        assert self.job.best, "a learner fits at least one model"
        truncated = self.reservoirs.truncated or self.fitter.truncated
        can_grow = not truncated and self._more_effort_helps()
        return replace(self.job.best, can_grow=can_grow, truncated=truncated)

    def _more_effort_helps(self) -> bool:
        """Tells whether more effort brings more rows, more draws, or a lower target."""
        job = self.job
        reservoirs = self.reservoirs
        sites = [site for site in self.mixture if site not in job.received.spent]
        if self.goal.epsilon is None or not sites:
            return False
        larger = sizes_for(job, self.mixture, replace(self.goal, effort=self.goal.effort + 1))
        rows_to_spare = any(
            reservoirs.wanted_rows.get(site, 0) < reservoirs.available_rows[site] for site in sites
        )
        more_rows = rows_to_spare and self.sizes.rows < min(larger.rows, most_rows(job.schema))
        more_draws = self.sizes.draws < min(larger.draws, reservoirs.size)
        lower_target = self.reservoir_error > 0 and self.goal_is_met()
        return more_rows or more_draws or lower_target


def check_weighted_error(site: str, reply: pb.WeightedError) -> None:
    require(0 <= reply.error <= 1, "an error is not between 0 and 1")
