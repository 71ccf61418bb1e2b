"""A weighted subset of sites: what every algorithm at the center talks to."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import numpy as np
from google.protobuf.message import Message

from copac.center.aggregation import Aggregation
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.errors import require
from copac.common.models.model import Blend, Forest, Model, Vote, checked
from copac.common.protocol import fixed_point, levels
from copac.common.protocol.envelope import wrap
from copac.common.protocol.plan import QUERIES

if TYPE_CHECKING:
    from copac.center.runtime.blackboard import Blackboard
    from copac.center.runtime.budget import Budget

R = TypeVar("R", bound=Message)
T = TypeVar("T")
Posts: TypeAlias = Message | Mapping[str, Message]
"""One post for all sites, or a post for each of some."""

OWN = Forest([])  # stands for the model that each site last fitted alone
HEADROOM = 8  # standard deviations of noise that a total has room for


class SiteLostError(Exception):
    """A site was dropped, and a sum is lost with it; or no site of the subset is left."""


@dataclass(eq=False)
class Question(Generic[T]):
    """A query that has been posted. Awaiting it sends all that are, in one round trip."""

    board: "Blackboard"
    expect: type[Message]
    check: Callable[[str, Any], object]
    read: Callable[[dict[str, Any]], T]
    size: int = 0  # of a reply, where it is known
    replies: dict[str, Message] = field(default_factory=dict)
    settled: bool = False

    def __await__(self) -> Generator[Any, None, T]:
        if not self.settled and self.board.sharing:
            yield  # to `together`, which makes the round trip
        elif not self.settled:
            yield from self.board.flush().__await__()
        if not self.replies:
            raise SiteLostError
        return self.read(self.replies)


class Holdings:
    """What the sites have been told, so that nothing is sent twice."""

    def __init__(self, sites: Iterable[str]) -> None:
        self.aggregation: Aggregation  # once the sites have sent their keys
        self.numbers: dict[Model, int] = {OWN: 0}
        self.holders: dict[Model, set[str]] = {OWN: set(sites)}
        self.free: list[int] = []
        self.vote: Vote | None = None  # the last one sent

    def by_number(self) -> dict[int, Model]:
        return {number: model for model, number in self.numbers.items()}


class Sites(Mapping[str, float]):
    """Maps each site that has not been dropped to its weight, in name order."""

    def __init__(self, board: "Blackboard", weights: Mapping[str, float]) -> None:
        self.board, self._held = board, board.holdings
        self._weights = dict(sorted(weights.items()))

    def __getitem__(self, site: str) -> float:
        if site in self.board.lost:
            raise KeyError(site)
        return self._weights[site]

    def __iter__(self) -> Iterator[str]:
        return (site for site in self._weights if site not in self.board.lost)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def hellos(self) -> Mapping[str, pb.Hello]:
        """What each site of the job said when it joined, whether or not it was lost since."""
        return self.board.hellos

    @property
    def lost(self) -> Mapping[str, str]:
        """The sites that were dropped from the job, each with the reason."""
        return self.board.lost

    @property
    def budget(self) -> "Budget":
        """What is left of `--max-bytes`."""
        return self.board.budget

    @property
    def round(self) -> int:
        return self.board.round

    def next_round(self) -> None:
        self.board.next_round()

    def next_step(self) -> None:
        self.board.next_step()

    def record_error(self, error: float) -> None:
        """Records a steering error, for the job's status and its report."""
        self.board.progress(error)

    def announce(self, estimate: str) -> None:
        """Shows in the job's status what the job is expected to cost."""
        self.board.estimate = estimate

    def end_set_up(self) -> None:
        """Marks that the columns are agreed. Steering rows have their own budget from here on."""
        self._held.aggregation.settle()

    def withdraw(self) -> None:
        """Takes back the questions that have not been sent."""
        self.board.withdraw()

    def close(self) -> None:
        """Makes the next round trip the job's last."""
        self.board.close()

    def models_by_number(self) -> dict[int, Model]:
        return self._held.by_number()

    def subset(self, weights: Mapping[str, float]) -> "Sites":
        return Sites(self.board, weights)

    def only(self, sites: Iterable[str]) -> "Sites":
        return self.subset({site: self._weights[site] for site in sites})

    def mixture(self, weights: Mapping[str, float]) -> "Sites":
        """The subset with these weights, scaled to sum to 1."""
        total = sum(weights.values())
        return self.subset({site: weight / total for site, weight in weights.items()})

    def uniform(self) -> "Sites":
        return self.mixture(dict.fromkeys(self, 1))

    def tell(self, posts: Posts) -> None:
        """Posts what needs no reply. It travels with each site's next question."""
        self._post(posts, None)

    def each(
        self,
        query: Posts,
        expect: type[R],
        check: Callable[[str, R], object] = lambda *_: None,
        share: float = 0,
    ) -> Question[dict[str, R]]:
        """Asks for each site's own reply, and leaves out the sites that are dropped meanwhile.

        A site is dropped if its reply is not an `expect`, holds a number that is not finite, or
        makes `check(site, reply)` raise `MalformedError`.
        """
        self._post(
            query,
            question := Question[dict[str, R]](self.board, expect, check, dict),
            self.spend(query, 0, share),
        )
        return question

    def numbers(
        self, query: Posts, *shape: int, bound: float = 0, share: float = 0
    ) -> Question[dict[str, Floats]]:
        """As `each`, for a query that could also be summed. Under noise, each site adds it all."""

        def read(replies: dict[str, pb.Numbers]) -> dict[str, Floats]:
            return {site: checked(reply.values, *shape) for site, reply in replies.items()}

        question = Question(self.board, pb.Numbers, lambda site, reply: read({site: reply}), read)
        question.size = 4 * math.prod(shape)
        self._post(query, question, self.spend(query, bound, share))
        return question

    def sum(
        self,
        query: Message,
        shape: tuple[int, ...],
        bound: float,
        rows: float,
        step: float,
        share: float = 0,
    ) -> Question[Floats]:
        """Asks for the weighted total of the sites' numbers. Masks hide each site's part.

        A subject adds a vector no longer than `bound`, and all together weigh at most `rows`. The
        total is in multiples of `step`; or under noise, it spends a `share` of the privacy budget.
        """
        top, size, count = max(self.values(), default=1), math.prod(shape), len(self)
        self._held.aggregation.convene(
            self, {site: float(np.float32(self[site] / top)) for site in self}
        )
        noise = 0 if QUERIES[type(query).__name__].closing else self.noise(bound, share)
        step = noise / math.sqrt(count) / 2 if noise else step
        grid = fixed_point.grid_for((bound * rows + HEADROOM * noise) / top, count, step / top)
        grid.serial = self._held.aggregation.next_serial()

        def check(site: str, reply: pb.Addend) -> None:
            require(len(reply.words) == question.size, "an array has the wrong size")

        def read(replies: dict[str, pb.Addend]) -> Floats:
            if len(replies) < count:
                raise SiteLostError
            words = [fixed_point.unpack(reply.words, grid.bits, size) for reply in replies.values()]
            return top * fixed_point.decode(np.sum(words, axis=0), grid).reshape(shape)

        question = Question(self.board, pb.Addend, check, read, math.ceil(size * grid.bits / 8))
        self._post(
            query,
            question,
            pb.Post(terms=pb.Terms(bound=bound), grid=grid),
            self.spend(query, bound, share),
        )
        return question

    @property
    def mu(self) -> float:
        """The job's privacy budget; infinite if its sums are exact."""
        return self._held.aggregation.mu

    @property
    def noised(self) -> bool:
        return self.mu < math.inf

    def noise(self, bound: float, share: float) -> float:
        """The standard deviation of the noise in each number of a `sum` on these terms."""
        parts = max(self.values(), default=1) * math.sqrt(len(self)) * levels.site_part(len(self))
        return parts * levels.deviation(bound, share, self.mu)

    def privacy_left(self, steering: bool = False) -> float:
        """The share of the privacy budget that all these sites have left for some of their rows."""
        return min((self._held.aggregation.left[site][steering] for site in self), default=1)

    def spend(self, query: Posts, bound: float, share: float) -> pb.Post:
        """Takes a query's share out of the sites' privacy budgets, and returns its terms."""
        if not (share and self.noised):
            return pb.Post()
        posts = dict.fromkeys(self, query) if isinstance(query, Message) else query
        for site, post in posts.items():
            self._held.aggregation.left[site][QUERIES[type(post).__name__].steering] -= share
        return pb.Post(terms=pb.Terms(bound=bound, share=share))

    def send(self, model: Model) -> int:
        """Gives a model to the sites that lack it, and returns the number that they know it by."""
        held = self._held
        if lacking := self.only(self.keys() - held.holders.get(model, ())):
            if isinstance(model, Vote):
                post = pb.SetModel(voters=lacking._voters(model))
            elif isinstance(model, Blend):
                post = pb.SetModel(recipe=lacking.recipe(model))
            else:
                post = pb.SetModel(parameters=model.to_wire())
            post.model = self.only(()).number(model)
            lacking.tell(post)
        held.vote = model if isinstance(model, Vote) else held.vote
        return self.number(model)

    def number(self, model: Model) -> int:
        """The number of a model that the sites hold, or are about to build themselves."""
        held = self._held
        if model not in held.numbers:
            held.numbers[model] = held.free.pop() if held.free else len(held.numbers)
        held.holders.setdefault(model, set()).update(self)
        return held.numbers[model]

    def forget(self, model: Model) -> None:
        """Frees a model's number, so that the next model takes its place at the sites."""
        self._held.free.append(self._held.numbers.pop(model))
        del self._held.holders[model]

    def recipe(self, blend: Blend) -> pb.Recipe:
        """Gives the sites a blend's members, and names them."""
        models, weights = [*map(self.send, blend.members)], blend.weights.tolist()
        return pb.Recipe(models=models, weights=weights, bias=blend.bias.tolist())

    def _voters(self, vote: Vote) -> pb.Voters:
        base, known = self._held.vote, 0
        if base and self.keys() <= self._held.holders[base] and vote.extends(base):
            known = len(base.members)
        return pb.Voters(
            base=self.number(base) if base and known else None,
            models=[self.send(member) for member in vote.members[known:]],
            weights=vote.weights[known:].tolist(),
        )

    def _post(self, posts: Posts, question: Question[Any] | None, *terms: pb.Post) -> None:
        addressed: list[tuple[Message, Iterable[str]]] = (
            [(posts, self)]
            if isinstance(posts, Message)
            else [(posts[site], [site]) for site in sorted(posts.keys() - self.board.lost.keys())]
        )
        for message, sites in addressed:
            post = wrap(message, pb.Post)
            for part in terms:
                post.MergeFrom(part)
            self.board.post(post, sites, question)
