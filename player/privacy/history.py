"""The posts that every site of a subset must have had alike, to which masks are bound."""

import hashlib

from google.protobuf.message import Message

from copac.common import pb
from copac.common.errors import require
from copac.common.protocol.envelope import unwrap


class PostHistory:
    """A digest of what the center has told the site, and a record of the sums that it asked for.

    Sites may learn apart, in groups, and so get different posts. The digest therefore goes back
    to the agreed schema at each `Begin`, and at `HoldOut`, where all sites come together again.
    """

    def __init__(self, start: bytes) -> None:
        self._start = hashlib.sha256(start).digest()
        self._digest = self._digest_at_agreement = self._start
        self._last_serial = 0
        self._subset_by_question: dict[bytes, bytes] = {}

    def open_stage(self, serialized: bytes) -> None:
        """Starts again from the job's terms, since a stage's sites may have skipped others."""
        self._digest = hashlib.sha256(self._start + serialized).digest()
        self._digest_at_agreement = self._digest

    def for_fold(self) -> "PostHistory":
        """Returns a history that starts from the agreed schema. A fold's posts bear its number."""
        return PostHistory(self._digest_at_agreement)

    def add_told(self, post: Message, serialized: bytes) -> None:
        """Adds a post that is not a query to the digest."""
        if isinstance(post, pb.Begin | pb.HoldOut):
            self._digest = self._digest_at_agreement
        if isinstance(post, pb.Begin):
            # Its counts differ between simulated sites.
            serialized = post.told
        self._digest = hashlib.sha256(self._digest + serialized).digest()
        if isinstance(post, pb.Agree):
            self._digest_at_agreement = self._digest

    def add_sum(self, post: pb.Post, subset: bytes, noised: bool) -> bytes:
        """Records that a subset was asked for a sum, and returns what its masks are bound to.

        Raises if an exact question was answered for another subset. The difference between the two
        totals would be the part of the sites that are in only one of them. A noised question may
        come again, since each answer has fresh noise and its own charge.
        """
        require(post.grid.serial > self._last_serial, "a sum came out of order")
        self._last_serial = post.grid.serial
        if not noised:
            self._check_subset(unwrap(post), subset)
        return self._digest + post.SerializeToString()

    def _check_subset(self, query: Message, subset: bytes) -> None:
        question = self._digest + query.DESCRIPTOR.name.encode() + query.SerializeToString()
        question_digest = hashlib.sha256(question).digest()
        first_subset = self._subset_by_question.setdefault(question_digest, subset)
        require(first_subset == subset, "this question was answered for another subset")
