"""A job's accountant: it draws the noise for each answer, and enters the answer in the ledger."""

from collections.abc import Sequence
from dataclasses import dataclass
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
    seal: bytes  # of that digest and the keys of this job's masks
    cost: Cost


class PrivacyLedger(Protocol):
    """The lasting record of a site's answers, as one job sees it. Costs are in standard jobs."""

    def spent(self) -> float:
        """Returns what all of the site's jobs have spent."""

    def knows(self, digest: bytes) -> bool:
        """Returns whether some job has been given this answer."""

    def record(self, answers: Sequence[AnswerRecord], limit: float | None) -> None:
        """Writes down all of the answers, or none. One that was given before costs nothing.

        Raises rather than pass the limit, or give the same number a different seal.
        """


class Accountant:
    """Derives noise from the site's secret, all sites' tables, every post and the answer itself.

    So a replay or an identical job repeats its answers, and any other answer gets fresh noise.
    """

    def __init__(self, key: bytes, ledger: PrivacyLedger, limit: float | None) -> None:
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

    def noise_for(self, exact: Floats, charge: Charge, roster: bytes = b"") -> Floats:
        """Records an answer with its cost, and returns the noise to add to it.

        A masked answer gives the `roster` of its masks, so that no mask can cover two answers.
        """
        digest = keystream.derive(self._chain, "answer", exact.tobytes())
        self._record(digest, charge.cost, roster)
        if charge.deviation == 0:
            return np.zeros_like(exact)
        key = keystream.derive(self._chain, "noise", digest)
        return charge.deviation * keystream.normal(key, exact.size).reshape(exact.shape)

    def save(self) -> None:
        """Writes the answers so far to the ledger, as must be done before any of them leaves."""
        self._ledger.record(self._unsaved, self._limit)
        self._unsaved = []

    def _record(self, digest: bytes, cost: Cost, roster: bytes) -> None:
        seal = keystream.derive(digest, roster)
        record = AnswerRecord(
            number=self._answers, digest=digest[:DIGEST_BYTES], seal=seal[:DIGEST_BYTES], cost=cost
        )
        self._unsaved.append(record)
        self._answers += 1
