"""The rows that the sites set aside for one learn, and the center's draws from them."""

import math
from collections.abc import Mapping

import numpy as np
from google.protobuf.message import Message

from copac.center.job import UNLIMITED, BudgetSpentError, Goal, Job
from copac.center.learners import sizes
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Ints
from copac.common.errors import require


class Reservoirs:
    def __init__(self, job: Job, mixture: Sites, goal: Goal, rows: int) -> None:
        self._job, self._mixture = job, mixture
        self.supply = {site: job.members[site].rows(UNLIMITED) for site in mixture}
        self.counts, self.shares = self._apportion(goal, rows)  # each site's rows, and their weight
        wanted = sizes.steering_rows(job, mixture, goal, self.counts)
        self.steering = {s: job.members[s].rows(count, "steering") for s, count in wanted.items()}
        self.rows: Mapping[str, int] = {}  # of each reservoir, as its site reports
        self.weights: Mapping[str, float] = {}  # and what each weighs now
        self.truncated = False  # by --max-bytes

    @property
    def size(self) -> int:
        return sum(self.rows.values())

    def _apportion(self, goal: Goal, rows: int) -> tuple[Mapping[str, int], Mapping[str, float]]:
        """Divides the rows among the sites. One that has too few makes up for them in weight."""
        job, total = self._job, min(rows, sizes.most_rows(self._job.schema))
        more = any(self.supply[site] > total * share for site, share in self._mixture.items())
        if total < rows and more:
            job.note(f"The sample was held to the limit of {total:,} rows.")
        usual = {site: job.members[site].rows() for site in self._mixture}
        if goal.epsilon is None and total == sum(usual.values()):
            return usual, dict(self._mixture)
        drawn = self._split(total, self._mixture)
        counts = {site: min(count, self.supply[site]) for site, count in drawn.items()}
        return counts, {site: count / total for site, count in drawn.items()}

    def _split(self, count: int, weights: Mapping[str, float]) -> dict[str, int]:
        """Divides draws among the sites, multinomially."""
        sites = [site for site in self._mixture if weights.get(site)]
        if not sites:
            return {}
        shares = np.array([weights[site] for site in sites])
        counts = self._job.random.multinomial(count, shares / shares.sum()).tolist()
        return {site: count for site, count in zip(sites, counts, strict=True) if count}

    async def open(self, training: bool) -> None:
        """Has each site set its steering rows aside, and if asked its `training` rows."""
        posts = {site: pb.Reserve(steering=count) for site, count in self.steering.items()}
        for site in self.counts if training else ():
            posts[site].training, posts[site].weight = self.counts[site], self.shares[site]
        self._mixture.tell(posts)
        standings = await self.ask(pb.Measure())
        self.rows = {site: standing.rows for site, standing in standings.items()}

    async def ask(self, query: Message) -> dict[str, pb.Standing]:
        """Asks a query that may reweight the reservoirs, and notes what they weigh after it."""
        standings = await self._mixture.each(query, pb.Standing, check_standing)
        self.weights = {site: standing.weight for site, standing in standings.items()}
        return standings

    async def draw(self, how: type[pb.DrawWeighted | pb.DrawUnsent], count: int) -> Ints:
        """Splits draws by the reservoirs' weights, and returns them as places in the pool."""
        counts = self._split(min(count, sizes.most_rows(self._job.schema)), self.weights)
        most = max(1, self._affordable(self._row_budget(), len(counts)))
        drawn = await self._gather({site: how(count=min(n, most)) for site, n in counts.items()})
        return np.concatenate([np.empty(0, np.intp), *drawn.values()])

    async def draw_first(self) -> dict[str, Ints]:
        """Draws each site's first rows; under a budget by instalments, as they pack well."""
        budget, places = self._job.budget, self._job.received.places
        lacking = {site: count - len(places[site]) for site, count in self.counts.items()}
        floor = budget.left - self._row_budget() if budget.left < math.inf else 0
        while lacking := {s: n for s, n in lacking.items() if n > 0 and s in self._mixture}:
            if (most := self._affordable(budget.left - floor, len(lacking))) < 1:
                self.truncated = True
                break
            draws = {site: pb.DrawNext(count=min(count, most)) for site, count in lacking.items()}
            drawn = await self._gather(draws)
            lacking = {s: lacking[s] - most for s, rows in drawn.items() if len(rows) == most}
        if self.truncated and not len(self._job.received.held(self._mixture)):
            raise BudgetSpentError
        return {site: places[site][:count] for site, count in self.counts.items()}

    async def _gather(self, draws: Mapping[str, Message]) -> dict[str, Ints]:
        received = self._job.received
        samples = await self._mixture.each(draws, pb.Sample, received.check) if draws else {}
        return received.add(samples)

    def _row_budget(self) -> float:
        """Returns the bytes that may go on rows coming up. The rest is for what goes down."""
        copies = 2 * len(self._mixture) if self._job.settings.fit_at == "players" else 1
        return self._job.budget.left / (1 + copies)

    def _affordable(self, size: float, sites: int) -> int:
        """Returns how many rows each of so many sites may send at once."""
        schema = self._job.schema
        return int(min(size / max(sites, 1) / sizes.row_bytes(schema), sizes.most_rows(schema)))


def check_standing(_: str, standing: pb.Standing) -> None:
    errors = (standing.reservoir_error, standing.steering_error)
    require(0 <= min(errors) <= max(errors) <= 1, "an error is not between 0 and 1")
    require(0 <= standing.weight <= (2 if standing.rows else 0), "a weight is out of range")
