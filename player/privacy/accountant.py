"""A job's accountant: it draws the noise for each answer, and enters the answer in the ledger."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from copac.common.arrays import Floats
from copac.player.privacy import keystream
from copac.player.privacy.budget import Charge, Cost, OverLimitError, passes_limit

DIGEST_BYTES = 16  # that the ledger keeps of each digest


@dataclass(frozen=True)
class AnswerRecord:
    """What the ledger keeps of an answer."""

    number: int  # within its job
    digest: bytes  # of the answer and of all posts before it; the same in an identical job
    seal: bytes  # of those posts and the keys of this job's masks
    cost: Cost
    question: bytes | None = None  # of a noised sum: a digest of all that its sites agree on
    context: bytes | None = None  # a digest of all that the answer follows from
    content: bytes | None = None  # the answer as it left, but for its mask


class PrivacyLedger(Protocol):
    """The lasting record of a site's answers, as one job sees it. Costs are in standard jobs."""

    def spent(self) -> float:
        """Returns what all of the site's jobs have spent."""

    def knows(self, digest: bytes) -> bool:
        """Returns whether some job has been given this answer."""

    def recall(self, context: bytes) -> tuple[bytes, bytes] | None:
        """Returns the digest and the content of the answer that was given in this context."""

    def record(self, answers: Sequence[AnswerRecord], limit: float | None) -> None:
        """Writes down all of the answers, or none. One that was given before costs nothing.

        Raises rather than pass the limit, or give the same number a different seal or digest.
        """


class Accountant:
    """Derives noise from the site's secret, all sites' tables, every post and the answer itself.

    So a replay or an identical job repeats its answers, and any other answer gets fresh noise.
    Answers are recalled only by jobs with the same `scope`: see `settle`.
    """

    def __init__(
        self, key: bytes, ledger: PrivacyLedger, limit: float | None, scope: str = ""
    ) -> None:
        self._key = key
        self._scope = scope
        self._chain = key  # a keyed digest of all posts so far
        self._ledger = ledger
        self._limit = limit
        self._answers = 0
        self._unsaved: list[AnswerRecord] = []

    def open_stage(self, full_cost: float) -> None:
        """Raises unless the whole stage fits in the limit, or is one that has run before."""
        opening = self.key("opening")
        spent = self._ledger.spent()
        too_costly = full_cost > 0 and passes_limit(spent + full_cost, self._limit)
        if too_costly and not self._ledger.knows(opening[:DIGEST_BYTES]):
            raise OverLimitError(spent, self._limit)
        self._record(opening, Cost(), roster=b"")
        self.save()

    def observe(self, post: bytes) -> None:
        """Makes all later noise depend on a post."""
        self._chain = keystream.derive(self._chain, post)

    def key(self, purpose: str) -> bytes:
        """Returns a secret key that depends on all posts so far."""
        return keystream.derive(self._chain, "key", purpose)

    def noise_for(self, exact: Floats, charge: Charge) -> Floats:
        """Records an answer of this site alone with its cost, and returns the noise to add."""
        digest = keystream.derive(self._chain, "answer", exact.tobytes())
        self._record(digest, charge.cost, roster=b"")
        return _noise(digest, exact, charge)

    def noise_for_sum(self, exact: Floats, charge: Charge, agreed: bytes, roster: bytes) -> Floats:
        """Records this site's part of a sum with its cost, and returns the noise to add.

        The noise follows from what all sites must have `agreed` on for their masks to cancel, so
        it repeats here only if it repeats at them all. The `roster` of the masks goes into the
        ledger, so that no mask can cover two answers.
        """
        question = keystream.derive(self._key, "question", agreed)
        digest = keystream.derive(question, "answer", exact.tobytes())
        noised = charge.deviation > 0
        self._record(digest, charge.cost, roster, question[:DIGEST_BYTES] if noised else None)
        return _noise(digest, exact, charge)

    def settle(self, content: bytes) -> bytes:
        """Returns what may leave as the answer whose noise was drawn last.

        That is `content`, unless the site has answered after the very same posts before. Then it
        is that first answer. Another processor or numpy build computes other last bits, and so
        draws other noise, which would cost privacy again and put a second answer under one mask.
        """
        record = self._unsaved.pop()
        context = keystream.derive(self._chain, "context", self._scope, str(record.number))
        context = context[:DIGEST_BYTES]
        digest, content = self._ledger.recall(context) or (record.digest, content)
        self._unsaved.append(replace(record, digest=digest, context=context, content=content))
        return content

    def record_rows(self, sample: bytes) -> None:
        """Records a sample of rows, which a replay must repeat, as later ones refer to its rows."""
        self._record(keystream.derive(self._chain, "rows", sample), Cost(), roster=b"")

    def save(self) -> None:
        """Writes the answers so far to the ledger, as must be done before any of them leaves."""
        self._ledger.record(self._unsaved, self._limit)
        self._unsaved = []

    def _record(
        self, digest: bytes, cost: Cost, roster: bytes, question: bytes | None = None
    ) -> None:
        record = AnswerRecord(
            number=self._answers,
            digest=digest[:DIGEST_BYTES],
            seal=keystream.derive(self._chain, "seal", roster)[:DIGEST_BYTES],
            cost=cost,
            question=question,
        )
        self._unsaved.append(record)
        self._answers += 1


def _noise(digest: bytes, exact: Floats, charge: Charge) -> Floats:
    if charge.deviation == 0:
        return np.zeros_like(exact)
    key = keystream.derive(digest, "noise")
    return charge.deviation * keystream.normal(key, exact.size).reshape(exact.shape)
