"""All that a strategy or a learner sees of a job."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeAlias, TypeVar

from google.protobuf.message import Message

from copac.common import pb
from copac.common.arrays import random_source
from copac.common.data.schema import Schema
from copac.common.memo import Memo
from copac.common.settings import Settings

R = TypeVar("R", bound=Message)

Mixture: TypeAlias = Mapping[str, float]
"""Each site's weight, in name order and summing to 1."""


class BudgetSpentError(Exception):
    """The next message would pass `--max-bytes`: the job ends with the models in hand."""


class SiteLostError(Exception):
    """A site was dropped: the strategy starts again with those that are left and unfinished."""


class Board(Protocol):
    """The blackboard. Algorithms let its two errors pass, so every site asked has answered."""

    def tell(self, post: Message, to: Iterable[str]) -> None:
        """Posts something that needs no reply. It travels with each site's next question."""

    async def ask(
        self,
        post: Message,
        to: Iterable[str],
        expect: type[R],
        check: Callable[[str, R], object] | None = None,
    ) -> dict[str, R]:
        """Posts a question and gathers the replies, in name order.

        A site is dropped if its reply is not an `expect`, holds a number that is not finite,
        or makes `check(site, reply)` raise `MalformedError`. The check sees every other reply
        once, even if the call then fails because of another site.
        """

    async def ask_each(
        self,
        posts: Mapping[str, Message],
        expect: type[R],
        check: Callable[[str, R], object] | None = None,
    ) -> dict[str, R]:
        """As `ask`, with each site's own post."""

    def next_round(self) -> None: ...

    def next_step(self) -> None: ...

    def progress(self, error: float) -> None:
        """Records the steering error of the model in hand, for Status and the report."""

    @property
    def round(self) -> int: ...

    @property
    def bytes_left(self) -> float:
        """What algorithms may still spend; infinite without `--max-bytes`."""


@dataclass(frozen=True)
class Member:
    """What the center knows of a site."""

    hello: pb.Hello
    offer: pb.Offer

    @property
    def noise(self) -> float:
        return self.hello.noise

    @property
    def training_rows(self) -> int | None:
        """None for a source that never runs out."""
        return self.offer.training_rows if self.offer.HasField("training_rows") else None


@dataclass(frozen=True)
class Goal:
    """What a strategy wants of a learner."""

    epsilon: float | None = None  # clean error on the mixture; None asks for the best it can do
    delta: float = 0.05
    effort: int = 0  # how often to double the first sample size, after rounds that fell short


@dataclass(frozen=True)
class Learned:
    """What a learner reports. The model itself is in the hands of the mixture's sites."""

    error: float | None = None  # steering error on the mixture, on recorded labels
    can_grow: bool = False  # more effort might give a better model


class Job(Memo):
    def __init__(
        self, board: Board, settings: Settings, schema: Schema, members: Mapping[str, Member]
    ) -> None:
        super().__init__()
        self.board = board
        self.settings = settings
        self.schema = schema
        self.members = members
        self.random = random_source(settings.seed, "center")
        # What strategies add to the report.
        self.passed: dict[str, int] = {}  # finished sites, with the round that certified them
        self.neighbours: dict[str, list[str]] = {}
        self.distances: pb.Distances | None = None
        self.notes: list[str] = []


def mixture(weights: Mapping[str, float]) -> Mixture:
    total = sum(weights.values())
    return {site: weights[site] / total for site in sorted(weights)}


def uniform(sites: Iterable[str]) -> Mixture:
    return mixture(dict.fromkeys(sites, 1.0))
