"""One learn by a learner that sends rows: its reservoirs, its draws and its best model."""

import asyncio
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np
from google.protobuf.message import Message

from copac.center.job import UNLIMITED, BudgetSpentError, Goal, Job, Learned
from copac.center.learners import sizes
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.errors import require
from copac.common.fitting.local import digest, fit_request
from copac.common.models.model import Forest, Model, Vote

SLACK = 2  # steering rows by which a later model may trail the best, if it misses fewer others
MODEL_SHARE = 0.8  # of the bytes that are left, the most that a model may take
Errors: TypeAlias = Literal["reservoir_error", "steering_error"]


class Course:
    def __init__(self, job: Job, mixture: Sites, goal: Goal) -> None:
        self.job, self.mixture, self.goal = job, mixture, goal
        self.plan = sizes.plan(job, mixture, goal)
        self.noise = sizes.mean_noise(job, mixture)
        members = job.members
        self._supply = {site: members[site].rows(UNLIMITED) for site in mixture}
        self.counts, self.shares = self._apportion()  # each site's rows, and what they weigh
        self.reservoirs: Mapping[str, int] = {}  # their sizes, as the sites report them
        self.weights: Mapping[str, float] = {}  # and what each weighs now
        self.missed = math.inf  # the latest model's error on the reservoirs
        wanted = {site: math.ceil(self.counts.get(site, 0) / 4) for site in mixture}
        self._steering = {site: members[site].rows(n, "steering") for site, n in wanted.items()}
        self._errors: list[float] = []  # each step's steering error
        self._best_missed = math.inf
        self._voters: dict[Model, float] = {}
        self._truncated = False

    def _apportion(self) -> tuple[Mapping[str, int], Mapping[str, float]]:
        """Divides the rows among the sites. One that has too few makes up for them in weight."""
        job, total = self.job, min(self.plan.rows, sizes.most_rows(self.job.schema))
        more = any(self._supply[site] > total * share for site, share in self.mixture.items())
        if total < self.plan.rows and more:
            job.note(f"The sample was held to the limit of {total:,} rows.")
        usual = {site: job.members[site].rows() for site in self.mixture}
        if self.goal.epsilon is None and total == sum(usual.values()):
            return usual, dict(self.mixture)
        drawn = self._split(total, self.mixture)
        counts = {site: min(count, self._supply[site]) for site, count in drawn.items()}
        return counts, {site: count / total for site, count in drawn.items()}

    def _split(self, count: int, weights: Mapping[str, float]) -> dict[str, int]:
        """Divides draws among the sites, multinomially."""
        sites = [site for site in self.mixture if weights.get(site)]
        if not sites:
            return {}
        shares = np.array([weights[site] for site in sites])
        counts = self.job.random.multinomial(count, shares / shares.sum()).tolist()
        return {site: count for site, count in zip(sites, counts, strict=True) if count}

    async def open(self, reservoirs: bool = True) -> None:
        """Has each site set its steering rows aside, and its reservoir."""
        posts = {site: pb.Reserve(steering=count) for site, count in self._steering.items()}
        for site in self.counts if reservoirs else ():
            posts[site].training, posts[site].weight = self.counts[site], self.shares[site]
        self.mixture.tell(posts)
        standings = await self.mixture.each(pb.Measure(), pb.Standing, check_standing)
        self.reservoirs = {site: standing.rows for site, standing in standings.items()}
        self.weights = {site: standing.weight for site, standing in standings.items()}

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
        """Whether the goal is met. Noise sets no aim, as an overstated rate flatters a model."""
        epsilon = 0 if self.noise else self.goal.epsilon or 0
        aim = epsilon / 2 ** (1 + self.goal.effort)
        return self.missed == 0 or (self.missed <= aim / 2 and self._errors[-1] <= aim)

    async def draw(self, how: type[pb.DrawWeighted | pb.DrawUnsent], count: int) -> Ints:
        """Splits draws by the reservoirs' weights, and returns them as places in the pool."""
        counts = self._split(min(count, sizes.most_rows(self.job.schema)), self.weights)
        most = max(1, self._affordable(self._row_budget(), len(counts)))
        drawn = await self._gather({site: how(count=min(n, most)) for site, n in counts.items()})
        return np.concatenate([np.empty(0, np.intp), *drawn.values()])

    async def draw_first(self) -> dict[str, Ints]:
        """Draws each site's first rows; under a budget by instalments, as they pack well."""
        budget, places = self.job.budget, self.job.received.places
        lacking = {site: count - len(places[site]) for site, count in self.counts.items()}
        floor = budget.left - self._row_budget() if budget.left < math.inf else 0
        while lacking := {s: n for s, n in lacking.items() if n > 0 and s in self.mixture}:
            if (most := self._affordable(budget.left - floor, len(lacking))) < 1:
                self._truncated = True
                break
            draws = {site: pb.DrawNext(count=min(count, most)) for site, count in lacking.items()}
            drawn = await self._gather(draws)
            lacking = {s: lacking[s] - most for s, rows in drawn.items() if len(rows) == most}
        if self._truncated and not len(self.job.received.held(self.mixture)):
            raise BudgetSpentError
        return {site: places[site][:count] for site, count in self.counts.items()}

    async def _gather(self, draws: Mapping[str, Message]) -> dict[str, Ints]:
        received = self.job.received
        samples = await self.mixture.each(draws, pb.Sample, received.check) if draws else {}
        return received.add(samples)

    def _row_budget(self) -> float:
        """The bytes that may go on rows coming up. The rest is for what goes down."""
        copies = 2 * len(self.mixture) if self.job.settings.fit_at == "players" else 1
        return self.job.budget.left / (1 + copies)

    def _affordable(self, size: float, sites: int) -> int:
        """How many rows each of so many sites may send at once."""
        schema = self.job.schema
        return int(min(size / max(sites, 1) / sizes.row_bytes(schema), sizes.most_rows(schema)))

    async def fit(self, picks: Ints, weights: Floats | None = None, closely: bool = False) -> Model:
        """Gives every site a model fitted to these places in the pool; repeats add weight."""
        job, sites = self.job, self.mixture
        picks, which = np.unique(picks, return_inverse=True)
        weights = np.bincount(which, weights).astype(np.float32)
        request = pb.Fit(
            kind=sizes.model_kind(job),
            picks=picks.tolist(),
            weights=weights.tolist() if (weights != weights[:1]).any() else None,
            noise=self.noise,
            closely=closely,
        )
        model = await asyncio.to_thread(fit_request, request, job.received.pool)
        if job.settings.fit_at == "players":
            await self._fit_at_players(request, model)
        else:
            room = MODEL_SHARE * job.budget.left / max(len(sites), 1)
            while isinstance(model, Forest) and model.to_wire().ByteSize() > room and model.trees:
                model = Forest(model.base, model.trees[: len(model.trees) * 9 // 10])
                self._truncated = True
            sites.send(model)
        self._latest, job.best = model, job.best or Learned(model)
        return model

    async def _fit_at_players(self, request: pb.Fit, model: Model) -> None:
        received, expected = self.job.received, digest(model)

        def compare(_: str, reply: pb.Digest) -> None:
            require(reply.sha256 == expected, "it fitted a different model to the same rows")

        request.model, posts = self.mixture.number(model), {}
        for site in self.mixture:
            start = received.shown[site]
            posts[site] = pb.Fit(start=start, fresh=received.pool[start:].to_wire())
            posts[site].MergeFrom(request)
        await self.mixture.each(posts, pb.Digest, compare)
        received.shown.update(dict.fromkeys(posts, len(received.pool)))

    async def judge(self, post: pb.Judge | pb.Boost) -> None:
        """Asks how the latest model stands, alone or in the vote, and keeps the best so far."""
        job, model = self.job, self._latest
        post.model = self.mixture.number(model)
        standings = await self.mixture.each(post, pb.Standing, check_standing)
        self.weights = {site: standing.weight for site, standing in standings.items()}
        self.missed = self._mean(standings, "reservoir_error")
        error = self._mean(standings, "steering_error")
        if error < math.inf:
            job.board.progress(error)
        self._errors.append(error if error < math.inf else self.missed)
        if isinstance(post, pb.Boost):
            self._voters[model] = post.say
        slack = SLACK / max(sum(self._steering.values()), 1) * (self.missed < self._best_missed)
        if self._errors[-1] <= min(self._errors) + slack or job.settings.steps:
            if self._voters:
                self.mixture.send(model := Vote(list(self._voters), list(self._voters.values())))
            job.best = Learned(model, error if error < math.inf else None)
            self._best_missed = self.missed
        elif not self._voters:
            self.mixture.forget(model)

    def _mean(self, standings: Mapping[str, pb.Standing], error: Errors) -> float:
        """An error on the mixture of the sites that report it; infinite if none does."""
        known = [site for site, standing in standings.items() if standing.HasField(error)]
        weight = sum(self.mixture[site] for site in known)
        total = sum(self.mixture[site] * getattr(standings[site], error) for site in known)
        return float(total / weight) if weight else math.inf

    def close(self) -> Learned:
        """Returns the best model."""
        assert self.job.best, "a learner fits at least one model"
        return replace(self.job.best, can_grow=self._can_grow(), truncated=self._truncated)

    def _can_grow(self) -> bool:
        """Whether more effort brings more rows, more draws from the same rows, or a lower aim."""
        job, now = self.job, self.plan
        sites = [site for site in self.mixture if site not in job.received.spent]
        if self.goal.epsilon is None or not sites or self._truncated:
            return False
        then = sizes.plan(job, self.mixture, replace(self.goal, effort=self.goal.effort + 1))
        unused = any(self.counts.get(site, 0) < self._supply[site] for site in sites)
        return (
            (unused and now.rows < min(then.rows, sizes.most_rows(job.schema)))
            or now.draws < min(then.draws, sum(self.reservoirs.values()))
            or (self.missed > 0 and self._arrived())
        )


def check_standing(_: str, standing: pb.Standing) -> None:
    errors = (standing.reservoir_error, standing.steering_error)
    require(0 <= min(errors) <= max(errors) <= 1, "an error is not between 0 and 1")
    require(0 <= standing.weight <= (2 if standing.rows else 0), "a weight is out of range")
