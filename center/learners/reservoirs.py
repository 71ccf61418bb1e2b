"""The center's view of the reservoirs, and its draws from them.

A reservoir is the weighted training rows that a site sets aside for one run of a learner. The rows
stay there until they are drawn, and the center knows only their number and their total weight.
"""

import math
from collections.abc import Mapping

import numpy as np
from google.protobuf.message import Message

from copac.center.job import UNLIMITED, BudgetSpentError, Goal, Job
from copac.center.learners.sizes import most_rows, row_bytes, steering_rows
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Ints
from copac.common.errors import require

MOST_WEIGHT = 2  # that a site may report: all reservoirs together are kept near 1


class Reservoirs:
    def __init__(self, job: Job, mixture: Sites, goal: Goal, rows: int) -> None:
        self._job = job
        self._mixture = mixture
        self.available_rows = {site: job.members[site].rows(UNLIMITED) for site in mixture}
        self.wanted_rows, self.first_weights = self._apportion(goal, rows)
        self.steering_rows = {
            site: job.members[site].rows(wanted, "steering")
            for site, wanted in steering_rows(job, mixture, goal, self.wanted_rows).items()
        }
        # What the sites last reported of their reservoirs.
        self.rows: Mapping[str, int] = {}
        self.weights: Mapping[str, float] = {}
        self.truncated = False  # whether --max-bytes cut a draw short

    @property
    def size(self) -> int:
        """The rows in all reservoirs together."""
        return sum(self.rows.values())

    def _apportion(self, goal: Goal, rows: int) -> tuple[Mapping[str, int], Mapping[str, float]]:
        """Divides the rows among the sites, and returns each site's rows and their total weight.

        A site that has too few rows makes up for them in weight.
        """
        job = self._job
        mixture = self._mixture
        total = min(rows, most_rows(job.schema))
        has_more = any(self.available_rows[site] > total * mixture[site] for site in mixture)
        if total < rows and has_more:
            job.note(f"The sample was held to the limit of {total:,} rows.")
        whole_tables = {site: job.members[site].rows() for site in mixture}
        if goal.epsilon is None and total == sum(whole_tables.values()):
            return whole_tables, dict(mixture)
        drawn = self._divide(total, mixture)
        counts = {site: min(count, self.available_rows[site]) for site, count in drawn.items()}
        return counts, {site: count / total for site, count in drawn.items()}

    def _divide(self, draws: int, weights: Mapping[str, float]) -> dict[str, int]:
        """Divides draws among the sites, multinomially. A site that gets none is left out."""
        sites = [site for site in self._mixture if weights.get(site)]
        if not sites:
            return {}
        odds = np.array([weights[site] for site in sites])
        counts = self._job.random.multinomial(draws, odds / odds.sum()).tolist()
        return {site: count for site, count in zip(sites, counts, strict=True) if count}

    async def open(self, training: bool) -> None:
        """Has each site set its steering rows aside, and if asked its `training` rows."""
        posts = {site: pb.Reserve(steering=count) for site, count in self.steering_rows.items()}
        if training:
            for site, count in self.wanted_rows.items():
                posts[site].training = count
                posts[site].weight = self.first_weights[site]
        self._mixture.tell(posts)
        statuses = await self.ask(pb.Measure())
        self.rows = {site: status.rows for site, status in statuses.items()}

    async def ask(self, query: Message) -> dict[str, pb.ReservoirStatus]:
        """Asks a query that may reweight the reservoirs, and notes what they weigh after it."""
        statuses = await self._mixture.each(query, pb.ReservoirStatus, check_status)
        self.weights = {site: status.weight for site, status in statuses.items()}
        return statuses

    async def draw(self, how: type[pb.DrawWeighted | pb.DrawUnsent], count: int) -> Ints:
        """Divides draws by the reservoirs' weights, and returns them as places in the pool."""
        counts = self._divide(min(count, most_rows(self._job.schema)), self.weights)
        most = max(1, self._affordable_rows(self._bytes_for_rows(), len(counts)))
        drawn = await self._gather({site: how(count=min(n, most)) for site, n in counts.items()})
        return np.concatenate([np.empty(0, np.intp), *drawn.values()])

    async def draw_sample(self) -> dict[str, Ints]:
        """Draws each site's first `wanted_rows`, and returns them as places in the pool.

        Under `--max-bytes` they come in instalments, as rows often take less than their bound.
        """
        budget = self._job.budget
        places = self._job.received.places
        kept_back = budget.left - self._bytes_for_rows() if budget.left < math.inf else 0
        lacking = {site: count - len(places[site]) for site, count in self.wanted_rows.items()}
        while True:
            lacking = {site: n for site, n in lacking.items() if n > 0 and site in self._mixture}
            if not lacking:
                break
            most = self._affordable_rows(budget.left - kept_back, len(lacking))
            if most < 1:
                self.truncated = True
                break
            draws = {site: pb.DrawNext(count=min(count, most)) for site, count in lacking.items()}
            drawn = await self._gather(draws)
            # A site that sent less than a full instalment is done, or has no more to give.
            lacking = {site: lacking[site] - most for site in drawn if len(drawn[site]) == most}
        if self.truncated and not len(self._job.received.places_of(self._mixture)):
            raise BudgetSpentError
        return {site: places[site][:count] for site, count in self.wanted_rows.items()}

    async def _gather(self, draws: Mapping[str, Message]) -> dict[str, Ints]:
        received = self._job.received
        samples = await self._mixture.each(draws, pb.Sample, received.check) if draws else {}
        return received.add(samples)

    def _bytes_for_rows(self) -> float:
        """Returns the bytes that may go on rows coming up. The rest is for what goes down."""
        down_per_byte_up = 1
        if self._job.settings.fit_at == "players":  # every site is shown every row
            down_per_byte_up = 2 * len(self._mixture)
        return self._job.budget.left / (1 + down_per_byte_up)

    def _affordable_rows(self, size: float, sites: int) -> int:
        """Returns how many rows each of so many sites may send at once, in `size` bytes in all."""
        schema = self._job.schema
        return int(min(size / max(sites, 1) / row_bytes(schema), most_rows(schema)))


def check_status(site: str, status: pb.ReservoirStatus) -> None:
    errors = (status.reservoir_error, status.steering_error)
    require(0 <= min(errors) <= max(errors) <= 1, "an error is not between 0 and 1")
    require(0 <= status.weight <= (MOST_WEIGHT if status.rows else 0), "a weight is out of range")
