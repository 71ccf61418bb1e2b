"""A weighted set of sites: what every algorithm at the center talks to.

An algorithm can `tell` the sites something, ask `each` for its own reply, or ask for the masked
`sum` of their numbers. Asking only queues a `Question`, and awaiting one sends all that are
queued, in one round trip. Steering rows are a site's validation rows.
"""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from google.protobuf.message import Message

from copac.center.aggregation import Aggregation, check_key
from copac.center.board import Board, ByteBudget, ExpectedReplies
from copac.center.fold_board import FoldBoard
from copac.center.privacy_budget import PrivacyBudget
from copac.center.round_trips import Algorithm, RoundTrips
from copac.center.sent_models import SentModels
from copac.center.stage_board import StageBoard
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.errors import CopacError, require
from copac.common.models.model import Blend, Forest, Model, checked
from copac.common.protocol import fixed_point, levels
from copac.common.protocol.envelope import wrap
from copac.common.protocol.parts import Part
from copac.common.protocol.plan import QUERIES

R = TypeVar("R", bound=Message)
T = TypeVar("T")
Posts: TypeAlias = Message | Mapping[str, Message]
"""One post for all sites, or a post for each of some."""

OWN = Forest([])  # stands for the model that each site last fitted alone
HEADROOM = 8  # standard deviations of noise that a total has room for before it would wrap
FLOAT_BYTES = 4


class SiteLostError(Exception):
    """A site was dropped, and a sum is lost with it; or no site of the subset is left."""


class LastSiteError(CopacError):
    """An exact sum was wanted of the one site that drop-outs have left."""

    def __init__(self) -> None:
        super().__init__(
            "all sites but one were lost, and an exact sum over that one would show its own "
            "figures: run the job again when the others are back"
        )


@dataclass(eq=False)
class Question(Generic[T]):
    """A query that has been posted. Awaiting it sends all that are, in one round trip."""

    round_trips: RoundTrips
    replies: ExpectedReplies
    read: Callable[[dict[str, Any]], T]  # turns the sites' replies into the answer

    def __await__(self) -> Generator[Any, None, T]:
        if not self.replies.sent:
            yield from self.round_trips.wait_for_next()
        if not self.replies.by_site:
            raise SiteLostError
        return self.read(self.replies.by_site)


class SharedState:
    """What all subsets of the sites of a job, or of one of its stages, have in common."""

    # These two are set by `Sites.exchange_keys`.
    aggregation: Aggregation
    privacy: PrivacyBudget

    def __init__(self, board: Board) -> None:
        self.round_trips = RoundTrips(board)
        self.models = SentModels(board, OWN)


class Sites(Mapping[str, float]):
    """Maps each site that has not been dropped to its weight, in name order."""

    def __init__(
        self, board: Board, weights: Mapping[str, float], shared: SharedState | None = None
    ) -> None:
        self._board = board
        self._weights = dict(sorted(weights.items()))
        self._shared = shared or SharedState(board)

    def __getitem__(self, site: str) -> float:
        if site in self._board.lost:
            raise KeyError(site)
        return self._weights[site]

    def __iter__(self) -> Iterator[str]:
        lost = self._board.lost
        return (site for site in self._weights if site not in lost)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    # Subsets

    def subset(self, weights: Mapping[str, float]) -> "Sites":
        """Returns these sites of the job, with these weights."""
        return Sites(self._board, weights, self._shared)

    def only(self, sites: Iterable[str]) -> "Sites":
        """Returns some of the sites, with the weights that they have here."""
        return self.subset({site: self._weights[site] for site in sites})

    def mixture(self, weights: Mapping[str, float]) -> "Sites":
        """Returns the subset with these weights, scaled to sum to 1."""
        total = sum(weights.values())
        return self.subset({site: weight / total for site, weight in weights.items()})

    def uniform(self) -> "Sites":
        """Returns the mixture in which all these sites weigh the same."""
        return self.mixture(dict.fromkeys(self, 1))

    # Telling and asking

    def tell(self, posts: Posts) -> None:
        """Posts what needs no reply. It travels with each site's next question."""
        self._post(posts, None, pb.Post())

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
        replies = ExpectedReplies(expect, check)
        self._post(query, replies, self._spend_privacy(query, 0, share))
        return Question(self._shared.round_trips, replies, dict)

    def numbers(
        self, query: Posts, *shape: int, bound: float = 0, share: float = 0, subject_rows: int = 1
    ) -> Question[dict[str, Floats]]:
        """Asks for each site's own array of numbers, with no mask.

        Under noise, each site adds all the noise that `bound` and `share` call for.
        """

        def array(site: str, reply: pb.Numbers) -> Floats:
            return checked(reply.values, *shape)

        def read(by_site: dict[str, pb.Numbers]) -> dict[str, Floats]:
            return {site: array(site, reply) for site, reply in by_site.items()}

        replies = ExpectedReplies(pb.Numbers, array, size=FLOAT_BYTES * math.prod(shape))
        self._post(query, replies, self._spend_privacy(query, bound, share, subject_rows))
        return Question(self._shared.round_trips, replies, read)

    def sum(
        self,
        query: Message,
        shape: tuple[int, ...],
        bound: float,
        rows: float,
        step: float,
        share: float = 0,
        subject_rows: int = 1,
    ) -> Question[Floats]:
        """Asks for the weighted total of the sites' numbers. Masks hide each site's part.

        A row adds a vector no longer than `bound`, and all together weigh at most `rows`. An exact
        total is rounded to multiples of `step`. A noised one spends a `share` of the privacy
        budget, and its step follows from the noise. There a subject counts for at most
        `subject_rows` rows, and the noise is that of `noise(bound * subject_rows, share)`.
        """
        if self._is_last_site and not self.noised:
            raise LastSiteError
        site_count = len(self)
        size = math.prod(shape)
        aggregation = self._shared.aggregation

        # The sites are given weights of at most 1, and the total is scaled back when it is read.
        scale = max(self.values(), default=1)
        aggregation.prepare({site: float(np.float32(self[site] / scale)) for site in self})

        # Masks work on whole numbers, so the sites round to a grid on which the total cannot wrap.
        noise = self.noise(bound * subject_rows, share) if share else 0
        if noise:
            step = noise / math.sqrt(site_count) / 2
        largest_total = bound * rows + HEADROOM * noise
        grid = fixed_point.grid_for(largest_total / scale, site_count, step / scale)
        grid.serial = aggregation.next_serial()
        reply_bytes = math.ceil(size * grid.bits / 8)

        def check(site: str, reply: pb.Addend) -> None:
            require(len(reply.words) == reply_bytes, "an array has the wrong size")

        def read(by_site: dict[str, pb.Addend]) -> Floats:
            if len(by_site) < site_count:  # the masks cancel only if every part is there
                raise SiteLostError
            words = [fixed_point.unpack(reply.words, grid.bits, size) for reply in by_site.values()]
            return scale * fixed_point.decode(np.sum(words, axis=0), grid).reshape(shape)

        terms = pb.Post(terms=pb.Terms(bound=bound), grid=grid)
        terms.MergeFrom(self._spend_privacy(query, bound, share, subject_rows))
        replies = ExpectedReplies(pb.Addend, check, reply_bytes)
        self._post(query, replies, terms)
        return Question(self._shared.round_trips, replies, read)

    @property
    def _is_last_site(self) -> bool:
        """Whether drop-outs have left just one site, of this subset or of the job."""
        if len(self) != 1:
            return False
        remaining = self.hellos.keys() - self.lost.keys()
        return len(self._weights) > 1 or len(self.hellos) > len(remaining) == 1

    async def run_together(
        self,
        algorithms: Mapping[str, Algorithm],
        on_finish: Callable[[str], None] = lambda name: None,
        on_round_trip: Callable[[float], None] = lambda size: None,
    ) -> None:
        """Runs several algorithms in shared round trips: see `RoundTrips.share`."""
        await self._shared.round_trips.share(algorithms, on_finish, on_round_trip)

    def withdraw(self) -> None:
        """Takes back the questions that have not been sent."""
        self._board.withdraw()

    def _post(self, posts: Posts, replies: ExpectedReplies | None, terms: pb.Post) -> None:
        """Queues the posts, each with the same terms of privacy and rounding."""

        def queue(message: Message, sites: Iterable[str]) -> None:
            post = wrap(message, pb.Post)
            post.MergeFrom(terms)
            self._board.post(post, sites, replies)

        if isinstance(posts, Message):
            queue(posts, self)
        else:
            for site in sorted(posts.keys() - self._board.lost.keys()):
                queue(posts[site], [site])

    # Privacy

    @property
    def mu(self) -> float:
        """The job's privacy budget; infinite if its sums are exact."""
        return self._shared.privacy.mu

    @property
    def noised(self) -> bool:
        return self.mu < math.inf

    def noise(self, bound: float, share: float) -> float:
        """Returns the standard deviation of the noise in each number of a `sum` on these terms."""
        largest_weight = max(self.values(), default=1)
        all_parts = largest_weight * math.sqrt(len(self)) * levels.site_part(len(self))
        return all_parts * levels.deviation(bound, share, self.mu)

    def own_noise(self, bound: float, share: float) -> float:
        """Returns the standard deviation of the noise in each of one site's own `numbers`."""
        return levels.deviation(bound, share, self.mu)

    def privacy_left(self, part: Part = pb.PART_UNSPECIFIED) -> float:
        """Returns the share of the budget that all have left for a part, or for all rows."""
        return self._shared.privacy.left(self, part)

    def _spend_privacy(
        self, query: Posts, bound: float, share: float, subject_rows: int = 1
    ) -> pb.Post:
        """Takes a query's share out of the sites' privacy budgets, and returns its terms."""
        if not (share and self.noised):
            return pb.Post()
        posts = dict.fromkeys(self, query) if isinstance(query, Message) else query
        for site, post in posts.items():
            self._shared.privacy.spend(site, share, QUERIES[type(post).__name__].part)
        terms = pb.Terms(
            bound=bound,
            share=share * self._shared.privacy.part,
            subject_rows=subject_rows if subject_rows > 1 else 0,
        )
        return pb.Post(terms=terms)

    def with_privacy(self, part: float) -> "Sites":
        """Returns these sites with a part of the stage's privacy budget, as if it were the whole.

        The parts that one site is given must add up to at most 1.
        """
        shared = copy(self._shared)
        shared.privacy = PrivacyBudget(self, self._shared.privacy.stage_mu, part)
        return Sites(self._board, self._weights, shared)

    # Models

    def send(self, model: Model) -> int:
        """Gives a model to the sites that lack it, and returns the number that they know it by."""
        return self._shared.models.send(model, set(self))

    def number(self, model: Model) -> int:
        """Returns the number of a model that the sites hold, or are about to build themselves."""
        return self._shared.models.number(model, holders=self)

    def recipe(self, blend: Blend) -> pb.Recipe:
        """Gives the sites a blend's members, and describes the blend by their numbers."""
        return self._shared.models.recipe(blend, set(self))

    def forget(self, model: Model) -> None:
        """Frees a model's number, so that the next model takes its place at the sites."""
        self._shared.models.forget(model)

    def models_by_number(self) -> dict[int, Model]:
        return self._shared.models.by_number()

    # The job as a whole

    @property
    def hellos(self) -> Mapping[str, pb.Hello]:
        """What each site of the job said when it joined, whether or not it was lost since."""
        return self._board.hellos

    @property
    def lost(self) -> Mapping[str, str]:
        """The sites that were dropped from the job, each with the reason."""
        return self._board.lost

    @property
    def budget(self) -> ByteBudget:
        """What is left of `--max-bytes`."""
        return self._board.budget

    @property
    def round(self) -> int:
        return self._board.round

    @property
    def told(self) -> bytes:
        """A digest of all that the sites have been told.

        A post at which they start their own digests again carries this, so that the same question
        about another model is a new question.
        """
        return self._board.told

    def next_round(self) -> None:
        self._board.next_round()

    def next_step(self) -> None:
        self._board.next_step()

    def record_error(self, error: float) -> None:
        """Records a steering error, for the job's status and its report."""
        self._board.record_error(error)

    def announce(self, estimate: str) -> None:
        """Shows in the job's status what the job is expected to cost."""
        self._board.estimate = estimate

    async def exchange_keys(self, mu: float) -> None:
        """Collects the sites' keys, and opens a privacy budget of `mu`. Sums need both."""
        keys = await self.each(pb.Introduce(), pb.Key, check_key)
        self._shared.aggregation = Aggregation(self._board, keys)
        self._shared.privacy = PrivacyBudget(keys, mu)

    def stage(self, opening: pb.OpenStage, mu: float, title: str) -> "Sites":
        """Opens a stage at these sites, with no models sent yet and a privacy budget of `mu`."""
        self._board.begin_stage(opening.number, title)
        board = StageBoard(self._board, set(self))
        shared = SharedState(board)
        shared.aggregation = self._shared.aggregation
        shared.privacy = PrivacyBudget(self, mu)
        members = Sites(board, dict.fromkeys(self, 1), shared)
        members.tell(opening)
        return members

    def fold(self, number: int) -> "Sites":
        """Returns these sites as one fold sees them, with no models sent yet.

        Folds may `run_together`, and each may run algorithms together within itself.
        """
        board = FoldBoard(self._board, number, self._shared.round_trips)
        shared = SharedState(board)
        shared.aggregation = self._shared.aggregation.for_fold(board)
        shared.privacy = self._shared.privacy
        return Sites(board, dict.fromkeys(self, 1), shared)

    def close(self) -> None:
        """Makes the next round trip the last. Its bytes must have been set aside."""
        self._board.close()
