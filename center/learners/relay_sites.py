"""The sites of a relay's mixture, as one weighted table that answers in sums."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import Message

from copac.center.job import Goal, Job, Mixture
from copac.center.learners.sizes import PLENTY, mean_noise, sample_size
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.schema import Schema
from copac.common.errors import require
from copac.common.protocol.packing import unpack_numbers, unpack_shape

FEWEST_ROWS = 20  # at a source that never runs out, so that its sums may leave
MOST_ROWS = 1_000_000


class Purse:
    """Lets a strategy keep part of `--max-bytes` back from the relay."""

    def __init__(self, job: Job) -> None:
        self._board = job.board
        self.kept_back = 0.0

    @property
    def left(self) -> float:
        return self._board.bytes_left - self.kept_back


@dataclass(frozen=True)
class Steering:
    """A model's loss and error on the mixture's steering rows."""

    rows: float  # as many equally weighted rows as would be worth the same
    loss: float
    error: float

    def reaches(self, epsilon: float | None) -> bool:
        """Whether the error is below ε by two standard errors."""
        if epsilon is None or not self.rows:
            return False
        return self.error + 2 * math.sqrt(epsilon * (1 - epsilon) / self.rows) <= epsilon


@dataclass(frozen=True)
class Fit:
    steering: Steering
    steps: int
    cut_short: bool  # by a cap on steps or bytes, while it was still improving


class Sites:
    def __init__(self, job: Job, mixture: Mixture, goal: Goal) -> None:
        self.names = list(mixture)
        self.shares = np.array(list(mixture.values()))
        noisy = any(job.members[site].noise for site in mixture)
        # Under noise, the first model to look good enough is likely to be flattered.
        self.target = None if noisy or not goal.epsilon else goal.epsilon / 2**goal.effort
        wanted = rows_wanted(job, mixture, goal)
        rows, self.can_grow = [], False
        for site, share in mixture.items():
            count = job.members[site].training_rows
            if count is None:
                count = max(FEWEST_ROWS, math.ceil(share * min(wanted, MOST_ROWS)))
                begin = pb.BeginRelay(training_rows=count, steering_rows=count // 4)
                job.board.tell(begin, [site])
                self.can_grow = wanted < MOST_ROWS
            rows.append(max(count, 1))
        tables = [site for site in mixture if job.members[site].training_rows is not None]
        if tables:
            job.board.tell(pb.BeginRelay(), tables)
        self.most_rows = max(rows)
        self.rows = worth(self.shares, np.array(rows))
        self._weights = self.shares / rows * self.rows

    def total(self, sums: Iterable[Floats]) -> Floats:
        """The mixture's sum, from each site's."""
        return np.asarray(sum(w * part for w, part in zip(self._weights, sums, strict=True)))

    def steering(self, standings: list[pb.RelayStanding]) -> Steering:
        figures = np.array(
            [(s.steering_rows, s.steering_loss, s.steering_error) for s in standings]
        )
        heard = (figures[:, 0] > 0) & (self.shares > 0)
        if not heard.any():
            return Steering(0, 0, 0)
        shares = self.shares[heard] / self.shares[heard].sum()
        loss, error = shares @ figures[heard, 1:]
        return Steering(worth(shares, figures[heard, 0]), float(loss), float(error))


def rows_wanted(job: Job, mixture: Mixture, goal: Goal) -> int:
    """How many rows to draw in all from sources that never run out."""
    if job.settings.sample:
        return job.settings.sample << goal.effort
    if goal.epsilon is None:
        return PLENTY * len(mixture)
    return sample_size(job, goal, mean_noise(job, mixture))


def worth(shares: Floats, rows: Floats) -> float:
    return float(1 / (shares**2 / rows).sum())


async def ask_sums(job: Job, post: Message, sites: list[str], leaves: int) -> list[pb.LeafSums]:
    def check(site: str, reply: pb.LeafSums) -> None:
        require((sums_of(reply, leaves, job.schema)[1] >= 0).all(), "a curvature is negative")
        check_standing(site, reply.standing)
        unpack_shape(reply.next_shape, job.schema)

    return list((await job.board.ask(post, sites, pb.LeafSums, check)).values())


def sums_of(reply: pb.LeafSums, leaves: int, schema: Schema) -> Floats:
    parts = reply.gradient, reply.curvature
    return np.array([unpack_numbers(part, leaves, schema.outputs) for part in parts], float)


def check_standing(site: str, standing: pb.RelayStanding) -> None:
    require(min(standing.training_loss, standing.steering_loss) >= 0, "a loss is negative")
    require(0 <= standing.steering_error <= 1, "an error is out of range")
