"""One learn by a learner that sends rows: its reservoirs, its draws and its best model."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from google.protobuf.message import Message

from copac.center.agree import some
from copac.center.job import Goal, Job, Learned, Mixture
from copac.center.learners import sizes
from copac.center.learners.collection import Collection
from copac.common import pb
from copac.common.arrays import Floats, Ints
from copac.common.errors import require

SLACK = 2  # steering rows by which a later model may trail the best, if it fits more


class Course:
    def __init__(self, job: Job, mixture: Mixture, goal: Goal) -> None:
        self.job, self.mixture, self.goal = job, mixture, goal
        self.plan = sizes.plan(job, mixture, goal)
        self.noise = sizes.mean_noise(job, mixture)
        self.collection = job.state(Collection)
        self.weights: Mapping[str, float] = {}  # what each site's reservoir weighs
        self.reservoirs: Mapping[str, int] = {}  # and its size
        self.error = math.inf  # of the best model, on steering rows
        self.step = 0
        self.done = False
        self._rows: Mapping[str, int] = {}
        self._steering: Mapping[str, int] = {}
        self._in_hand = math.inf  # the steering error of the model that the sites hold
        self._least = math.inf  # of all steering errors in this learn
        self._fitted = math.inf  # the best model's error on the reservoirs
        self._improved = 0  # the step at which the steering error last fell

    def held(self) -> Ints:
        """The places in the pool of all rows that the mixture's sites have sent."""
        return np.concatenate([self.collection.places[site] for site in self.mixture])

    def split(self, count: int, weights: Mapping[str, float]) -> dict[str, int]:
        """Divides draws among the sites, multinomially."""
        shares = np.array(list(weights.values()))
        if not shares.any():
            return {}
        counts = self.job.random.multinomial(count, shares / shares.sum()).tolist()
        return {site: count for site, count in zip(weights, counts, strict=True) if count}

    def apportion(self, most: float) -> tuple[Mapping[str, int], Mapping[str, float]]:
        """How many training rows each site gives, at most `most` in all, and what they weigh.

        A site that has fewer rows than were drawn for it makes up for them in weight.
        """
        job, total = self.job, max(1, int(min(self.plan.rows, most)))
        if self.goal.epsilon is None and self.plan.rows >= self._supply():
            share = total / max(self._supply(), 1)
            self._rows = {s: math.ceil(share * sizes.available(job, s)) for s in self.mixture}
            return self._rows, self.mixture
        drawn = self.split(total, self.mixture)
        self._rows = {s: min(n, job.members[s].training_rows or n) for s, n in drawn.items()}
        return self._rows, {site: count / total for site, count in drawn.items()}

    def _supply(self) -> int:
        return sum(sizes.available(self.job, site) for site in self.mixture)

    async def reserve(self, rows: Mapping[str, int], weights: Mapping[str, float]) -> None:
        """Has each site set its reservoir aside, and its steering rows."""
        self._steering = {site: self._steering_rows(site) for site in self.mixture}
        posts = {
            site: pb.Reserve(training=rows.get(site), weight=weights.get(site), steering=steering)
            for site, steering in self._steering.items()
        }
        standings = await self.job.board.ask_each(posts, pb.Standing, check_standing)
        self.weights = {site: standing.weight for site, standing in standings.items()}
        self.reservoirs = {site: standing.rows for site, standing in standings.items()}
        self._in_hand = self._mean(standings, "steering_error")

    def _steering_rows(self, site: str) -> int:
        offer = self.job.members[site].offer
        if offer.HasField("steering_rows"):
            return offer.steering_rows
        return math.ceil(self.mixture[site] * sum(self._rows.values()) / 4)

    def steps(self, patience: int) -> Iterator[int]:
        """Counts steps until the goal is met, or steering error has not fallen for a while."""
        while self.step < self.plan.steps:
            self.step += 1
            self.job.board.next_step()
            yield self.step
            stale = self.step - self._improved >= max(patience, self._improved // 3)
            if not self.job.settings.steps and (self.done or stale):
                return

    async def draw(self, how: type[pb.DrawWeighted | pb.DrawUnsent], count: int) -> Ints:
        """Splits draws by the reservoirs' weights, and gathers them."""
        most = min(self.collection.affordable(len(self.mixture)), sizes.most_rows(self.job.schema))
        counts = self.split(max(1, int(min(count, most))), self.weights)
        drawn = await self.collection.gather({s: how(count=n) for s, n in counts.items()})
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

    async def judge(self, post: Message) -> None:
        """Asks how the model stands after a Judge or a Boost, and has the sites keep the best."""
        board, epsilon = self.job.board, self.goal.epsilon
        standings = await board.ask(post, self.mixture, pb.Standing, check_standing)
        self.weights = {site: standing.weight for site, standing in standings.items()}
        fitted = self._mean(standings, "reservoir_error")
        error = self._mean(standings, "steering_error")
        error = min(fitted, 1.0) if error == math.inf else error
        board.progress(error)
        if error < self._least:
            self._least, self._improved = error, self.step
        slack = SLACK / max(sum(self._steering.values()), 1) if fitted < self._fitted else 0
        if error <= self._least + slack or self.job.settings.steps:
            self.error, self._fitted = error, fitted
            board.tell(pb.KeepBest(), self.mixture)
            if error <= self._in_hand:  # an earlier round's model stays until it is beaten
                board.tell(pb.AdoptBest(), self.mixture)
        # An overstated noise rate flatters a model whose error is near it, so noise sets no goal.
        aim = epsilon / 2 ** (1 + self.goal.effort) if epsilon and not self.noise else 0
        self.done = fitted == 0 or max(fitted, error) <= aim

    def _mean(self, standings: Mapping[str, pb.Standing], field: str) -> float:
        """An error on the mixture of the sites that report it; infinite if none does."""
        known = [s for s, standing in standings.items() if standing.HasField(field)]  # type: ignore[arg-type]
        weight = sum(self.mixture[site] for site in known)
        total = sum(self.mixture[site] * getattr(standings[site], field) for site in known)
        return float(total / weight) if weight else math.inf

    def close(self, can_grow: bool = False) -> Learned:
        """Hands the best model over. `can_grow` if more effort would help on the same rows."""
        job, spent = self.job, sorted(self.collection.spent)
        job.board.tell(pb.AdoptBest(), self.mixture)
        job.notes[:] = [note for note in job.notes if not note.startswith(SPENT)]
        if spent:
            job.notes.append(f"{SPENT} at {some(spent)}; more rows may give a better model.")
        unused = self.goal.epsilon is not None and any(
            self._rows.get(site, 0) < (job.members[site].training_rows or math.inf)
            for site in self.mixture
            if site not in spent
        )
        room = self.plan.rows < sizes.most_rows(job.schema) and set(self.mixture) - set(spent)
        return Learned(self.error, bool(room) and (unused or can_grow))


SPENT = "The --share-rows allowance ran out"


def note(job: Job, text: str) -> None:
    if text not in job.notes:
        job.notes.append(text)


def check_standing(_: str, standing: pb.Standing) -> None:
    errors = (standing.reservoir_error, standing.steering_error)
    require(0 <= min(errors) <= max(errors) <= 1, "an error is not between 0 and 1")
    require(0 <= standing.weight <= 2, "a weight is out of range")
