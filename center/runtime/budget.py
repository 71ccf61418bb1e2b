"""`--max-bytes`, reckoned from the log alone so that a replay stops at the same step."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from copac.center.job import BudgetSpentError
from copac.common import limits, pb

# Upper bounds on the bytes around a batch or an answer, and around each message in it.
FRAME_BYTES = pb.Frame(
    position=2**27, job="0" * 12, batch=pb.Batch(limit=2**34, last=True)
).ByteSize()
FIELD_BYTES = 5
# A large frame grows by at most this factor when it is sent in acknowledged chunks.
CHUNKING_FACTOR = 1 + 4 * FRAME_BYTES / limits.CHUNK_BYTES


class MeteredBudget:
    """Implements `ByteBudget`."""

    def __init__(self, total: int | None) -> None:
        self.total: float = math.inf if total is None else total  # that is still unspent
        self._kept = 0.0  # for after the work in hand

    @property
    def left(self) -> float:
        return self.total - self._kept

    def spend(self, size: float, expected: float = 0) -> None:
        """Raises unless there is room for `size`, and for the replies that are `expected`."""
        if size + expected > self.left:
            raise BudgetSpentError
        self.total -= size

    @contextmanager
    def keeping(self, size: float) -> Iterator[None]:
        """Keeps bytes back from a block, and ends the block early if it would need them."""
        before = self._kept
        if size < math.inf:
            self._kept += size
        try:
            with suppress(BudgetSpentError):
                yield
        finally:
            self._kept = before

    @contextmanager
    def prepaid(self) -> Iterator[None]:
        """Charges nothing for a block whose bytes were set aside."""
        before = self.total
        self.total = math.inf
        try:
            yield
        finally:
            self.total = before

    def answer_limit(self, answers: int) -> int | None:
        """Returns the most bytes that each of so many answers may take."""
        if self.total == math.inf:
            return None
        return max(0, int((self.total / answers - FRAME_BYTES) / CHUNKING_FACTOR))


def framed_size(size: float) -> float:
    """Returns the bytes that a post or a reply of this size takes in its frame."""
    return (size + FIELD_BYTES) * CHUNKING_FACTOR
