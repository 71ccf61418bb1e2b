"""What the algorithms' side of the center needs from a job's blackboard.

`Sites` and its helpers are written against these interfaces, and `runtime/` implements them. An
algorithm itself sees only `Sites`.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from google.protobuf.message import Message

from copac.common import pb


@dataclass(eq=False)
class ExpectedReplies:
    """What the replies to one query must be like, and the replies once they have come."""

    kind: type[Message]
    check: Callable[[str, Any], object]  # given a site and its reply, raises `MalformedError`
    size: int = 0  # the bytes of one reply, or 0 if they are not known beforehand
    sent: bool = False  # whether the query has gone out in a round trip
    by_site: dict[str, Message] = field(default_factory=dict)  # a dropped site has none


class ByteBudget(Protocol):
    """What is left of `--max-bytes`. Without that option, it is infinite."""

    total: float  # the bytes that are unspent

    @property
    def left(self) -> float:
        """The bytes that are unspent and not kept back."""

    def spend(self, size: float, expected: float = 0) -> None:
        """Charges `size` bytes. Raises unless there is room for those `expected` as well."""

    def keeping(self, size: float) -> AbstractContextManager[None]:
        """Keeps bytes back from a block, and ends the block early if it would need them."""

    def prepaid(self) -> AbstractContextManager[None]:
        """Charges nothing for a block whose bytes were set aside."""


class Board(Protocol):
    """Carries a job's posts to its sites, and their replies back."""

    estimate: str  # what the job is expected to cost, for its status

    @property
    def told(self) -> bytes:
        """A digest of all that was told, but for the keys, which differ in each job."""

    @property
    def hellos(self) -> Mapping[str, pb.Hello]:
        """What each site of the job said when it joined."""

    @property
    def lost(self) -> Mapping[str, str]:
        """The sites that were dropped from the job, each with the reason."""

    @property
    def budget(self) -> ByteBudget: ...

    @property
    def round(self) -> int: ...

    def next_round(self) -> None: ...

    def next_step(self) -> None: ...

    def begin_stage(self, number: int, title: str) -> None:
        """Starts a round, from which on the traffic is a stage's and the status has its title."""

    def record_error(self, error: float) -> None:
        """Records a steering error, for the job's status and its report."""

    def post(
        self, post: pb.Post, to: Iterable[str], replies: ExpectedReplies | None = None
    ) -> None:
        """Queues a post for some sites. It is a query if `replies` are expected."""

    async def flush(self) -> None:
        """Makes one round trip, which brings the replies to every query that is queued."""

    def withdraw(self) -> None:
        """Takes back the queries that have not been sent."""

    def close(self) -> None:
        """Makes the next round trip the job's last."""
