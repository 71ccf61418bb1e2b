"""`--max-bytes`, reckoned from the log alone so that a replay stops at the same step."""

import math

from google.protobuf.message import Message

from copac.center.job import BudgetSpentError

FRAMING = 18  # the most bytes that go around one post or reply
CHUNKING = 1.001


class Budget:
    def __init__(self, total: int | None) -> None:
        self.left: float = math.inf if total is None else total

    def reserve(self, size: int) -> None:
        self.left -= size

    def spend(self, message: Message, copies: int = 1) -> None:
        if self.left < math.inf:
            self.left -= cost(message) * copies

    def allow(self, costs: float) -> None:
        if costs > self.left:
            raise BudgetSpentError

    def share(self, replies: int) -> int | None:
        """The most that each of so many replies may take."""
        if self.left == math.inf:
            return None
        return max(0, int((self.left / replies - FRAMING) / CHUNKING))


def cost(message: Message) -> float:
    return message.ByteSize() * CHUNKING + FRAMING
