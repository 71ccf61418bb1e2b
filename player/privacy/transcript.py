"""The posts of a fit, which every site of a subset must have had alike."""

import hashlib

from google.protobuf.message import Message

from copac.common import pb
from copac.common.errors import require
from copac.common.protocol.envelope import unwrap


class Transcript:
    """A digest of all that was told since the last `Begin`, and the sums asked under it."""

    def __init__(self) -> None:
        self._told = self._agreed = b""
        self._serial = 0
        self._subsets: dict[bytes, bytes] = {}  # that each question was answered for

    def told(self, post: Message, data: bytes) -> None:
        if isinstance(post, pb.Begin):  # its counts differ between simulated sites
            self._told, data = self._agreed, repr(post.offset).encode()
        elif isinstance(post, pb.HoldOut):  # sites that learned apart close together
            self._told = self._agreed
        self._told = hashlib.sha256(self._told + data).digest()
        if isinstance(post, pb.Agree):
            self._agreed = self._told

    def asked(self, post: pb.Post, subset: bytes) -> bytes:
        """What a sum's masks are bound to. Refuses a question that another subset has answered.

        The difference between the two totals would be the part of the sites that are in only one.
        """
        require(post.grid.serial > self._serial, "a sum came out of order")
        self._serial, query = post.grid.serial, unwrap(post)
        question = self._told + query.DESCRIPTOR.name.encode() + query.SerializeToString()
        first = self._subsets.setdefault(hashlib.sha256(question).digest(), subset)
        require(first == subset, "this question was answered for another subset")
        return self._told + post.SerializeToString()
