"""One learn by a learner that sends rows: its reservoirs, its draws and its best model."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from copac.center.job import Goal, Job, Learned, Mixture
from copac.center.learners import sizes
from copac.center.learners.received import Collection, note
from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.errors import require
from copac.common.phrases import joined

SLACK = 2  # steering rows by which a later model may trail the best, if it misses fewer others
SPENT = "The --share-rows allowance ran out"


class Course:
    def __init__(self, job: Job, mixture: Mixture, goal: Goal) -> None:
        self.job, self.mixture, self.goal = job, mixture, goal
        self.plan = sizes.plan(job, mixture, goal)
        self.noise = sizes.mean_noise(job, mixture)
        self.collection = job.state(Collection)
        self.counts, self.shares = self._apportion()  # each site's rows, and what they weigh
        self.reservoirs: Mapping[str, int] = {}  # their sizes, as the sites report them
        self.weights: Mapping[str, float] = {}  # and what each weighs now
        self.missed = math.inf  # the latest model's error on the reservoirs
        self._steering = {site: self._steering_rows(site) for site in mixture}
        self._errors: list[float] = []  # each step's steering error
        self._best = (math.inf, math.inf)  # the best model's steering and reservoir errors
        self._in_hand = math.inf  # the steering error of the model that the sites came with

    def _apportion(self) -> tuple[Mapping[str, int], Mapping[str, float]]:
        """A site that has fewer rows than its share makes up for them in weight."""
        job, total = self.job, min(self.plan.rows, sizes.most_rows(self.job.schema))
        if total < self.plan.rows and any(
            sizes.supply(job, site) > total * self.mixture[site] for site in self.mixture
        ):
            note(job, f"The sample was held to the limit of {total:,} rows.")
        plenty = {site: sizes.plenty(job, site) for site in self.mixture}
        if self.goal.epsilon is None and total == sum(plenty.values()):
            return plenty, self.mixture
        drawn = self._split(total, self.mixture)
        counts = {site: int(min(count, sizes.supply(job, site))) for site, count in drawn.items()}
        return counts, {site: count / total for site, count in drawn.items()}

    def _split(self, count: int, weights: Mapping[str, float]) -> dict[str, int]:
        """Divides draws among the sites, multinomially."""
        sites = [site for site in weights if weights[site]]
        if not sites:
            return {}
        shares = np.array([weights[site] for site in sites])
        counts = self.job.random.multinomial(count, shares / shares.sum()).tolist()
        return {site: count for site, count in zip(sites, counts, strict=True) if count}

    def _steering_rows(self, site: str) -> int:
        offer = self.job.members[site].offer
        if offer.HasField("steering_rows"):
            return offer.steering_rows
        return math.ceil(self.counts.get(site, 0) / 4)

    async def open(self, reservoirs: bool = True) -> None:
        """Has each site set its steering rows aside, and its reservoir."""
        posts = {site: pb.Reserve(steering=count) for site, count in self._steering.items()}
        for site in self.counts if reservoirs else ():
            posts[site].training, posts[site].weight = self.counts[site], self.shares[site]
        standings = await self.job.board.ask_each(posts, pb.Standing, check_standing)
        self.reservoirs = {site: standing.rows for site, standing in standings.items()}
        self.weights = {site: standing.weight for site, standing in standings.items()}
        self._in_hand = self._mean(standings, "steering_error")

    def steps(self, patience: int) -> Iterator[int]:
        """Counts steps until the goal is met, or steering error has not fallen for a while."""
        fall = (self.goal.epsilon or 0) * (1 - 2 * self.noise) if self.noise else 0
        for step in range(1, self.plan.steps + 1):
            self.job.board.next_step()
            yield step
            # The first model saw a fair sample, and the next ones may be slow to catch up with it.
            lately, errors = max(patience, step // 4), self._errors
            stale = min(errors[-lately:]) + fall >= min(errors[1:-lately], default=math.inf)
            if not self.job.settings.steps and (stale or self._arrived()):
                return

    def _arrived(self) -> bool:
        """An overstated noise rate flatters a model whose error is near it, so it sets no aim."""
        epsilon = 0 if self.noise else self.goal.epsilon or 0
        aim = epsilon / 2 ** (1 + self.goal.effort)
        return self.missed == 0 or (self.missed <= aim / 2 and self._errors[-1] <= aim)

    async def draw(self, how: type[pb.DrawWeighted | pb.DrawUnsent], count: int) -> Ints:
        """Splits draws by the reservoirs' weights, and returns them as places in the pool."""
        counts = self._split(min(count, sizes.most_rows(self.job.schema)), self.weights)
        most = self.collection.affordable(self.collection.purse(self.mixture), len(counts))
        posts = {site: how(count=max(1, min(count, most))) for site, count in counts.items()}
        drawn = await self.collection.gather(posts)
        return np.concatenate([np.empty(0, np.intp), *drawn.values()])

    async def fit(self, picks: Ints, weights: Floats | None = None, closely: bool = False) -> None:
        """Gives every site a candidate fitted to these places in the pool; repeats add weight."""
        picks, which = np.unique(picks, return_inverse=True)
        weights = np.bincount(which, weights).astype(np.float32)
        order = pb.Fit(
            kind=sizes.model_kind(self.job),
            picks=picks.tolist(),
            weights=weights.tolist() if (weights != weights[:1]).any() else None,
            noise=self.noise,
            closely=closely,
        )
        await self.collection.fit(order, self.mixture)

    async def judge(self, post: pb.Judge | pb.Boost) -> None:
        """Asks how the model stands after the post, and has the sites keep the best so far."""
        board = self.job.board
        standings = await board.ask(post, self.mixture, pb.Standing, check_standing)
        self.weights = {site: standing.weight for site, standing in standings.items()}
        self.missed = self._mean(standings, "reservoir_error")
        error = self._mean(standings, "steering_error")
        if error < math.inf:
            board.progress(error)
        self._errors.append(error if error < math.inf else self.missed)
        slack = SLACK / max(sum(self._steering.values()), 1) if self.missed < self._best[1] else 0
        if self._errors[-1] <= min(self._errors) + slack or self.job.settings.steps:
            self._best = error, self.missed
            board.tell(pb.KeepBest(), self.mixture)
            if error <= self._in_hand:  # an earlier round's model stays until it is beaten
                board.tell(pb.AdoptBest(), self.mixture)

    def _mean(
        self,
        standings: Mapping[str, pb.Standing],
        error: Literal["reservoir_error", "steering_error"],
    ) -> float:
        """An error on the mixture of the sites that report it; infinite if none does."""
        known = [site for site, standing in standings.items() if standing.HasField(error)]
        weight = sum(self.mixture[site] for site in known)
        total = sum(self.mixture[site] * getattr(standings[site], error) for site in known)
        return float(total / weight) if weight else math.inf

    def close(self) -> Learned:
        """Leaves the best model in the sites' hands."""
        job, error = self.job, self._best[0]
        job.board.tell(pb.AdoptBest(), self.mixture)
        if spent := sorted(self.collection.spent):
            job.notes[:] = [text for text in job.notes if not text.startswith(SPENT)]
            note(job, f"{SPENT} at {joined(spent)}; more rows may give a better model.")
        return Learned(error if error < math.inf else None, self._can_grow())

    def _can_grow(self) -> bool:
        """More effort brings more rows, more draws from the same rows, or a lower aim."""
        job, now = self.job, self.plan
        sites = [site for site in self.mixture if site not in self.collection.spent]
        if self.goal.epsilon is None or not sites or self.collection.pinched:
            return False
        then = sizes.plan(job, self.mixture, replace(self.goal, effort=self.goal.effort + 1))
        unused = any(self.counts.get(site, 0) < sizes.supply(job, site) for site in sites)
        return (
            (unused and now.rows < min(then.rows, sizes.most_rows(job.schema)))
            or now.draws < min(then.draws, sum(self.reservoirs.values()))
            or (self.missed > 0 and self._arrived())
        )


def check_standing(_: str, standing: pb.Standing) -> None:
    errors = (standing.reservoir_error, standing.steering_error)
    require(0 <= min(errors) <= max(errors) <= 1, "an error is not between 0 and 1")
    require(0 <= standing.weight <= (2 if standing.rows else 0), "a weight is out of range")
