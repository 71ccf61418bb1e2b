"""A job's noise at one site: how much each answer needs, and whether the budget allows it."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats
from copac.common.errors import InputError, require
from copac.common.protocol import levels
from copac.common.settings.jobs import JobSettings
from copac.player.privacy import keystream
from copac.player.privacy.policy import Policy


class Record(NamedTuple):
    """What the ledger keeps of an answer."""

    number: int  # within its job
    seal: bytes
    digest: bytes
    costs: tuple[float, float]  # to the training and the steering rows


class PrivacyLedger(Protocol):
    """The lasting record of a site's answers, as one job sees it. Costs are in standard jobs."""

    def spent(self) -> float: ...

    def knows(self, digest: bytes) -> bool:
        """Whether some job has been given this answer."""

    def record(self, answers: Sequence[Record], limit: float) -> None:
        """Writes down all of the answers, or none. One that was given before costs nothing.

        Raises rather than pass the limit, or give the same number a different seal.
        """


class Accountant:
    """Noise follows from the site's secret, all sites' tables, every post and the answer.

    So a replay or an identical job repeats its answers, and any other answer gets fresh noise.
    """

    def __init__(self, key: bytes, settings: JobSettings, policy: Policy, ledger: PrivacyLedger):
        self._chain, self._ledger = key, ledger
        self._limit = math.inf if policy.privacy_limit is None else policy.privacy_limit
        self.mu = levels.job_mu(settings)
        self.noised = self.mu < math.inf
        self._cost = job_cost(settings)
        self._shares = np.zeros(2)  # that the training and the steering rows have spent
        self._answers, self._unsaved = 0, list[Record]()
        self.settled = False  # which rows train, and which steer

    def open(self) -> None:
        """Raises unless the whole job fits in the limit, or the job is one that has run before."""
        opening, spent = self.key("opening"), self._ledger.spent()
        fits = not self._cost or spent + self._cost <= self._limit + 1e-6
        if not (fits or self._ledger.knows(opening[:16])):
            raise over_limit(spent, self._limit)
        self._record(opening, b"", (0, 0))
        self.save()

    def save(self) -> None:
        """Writes the answers so far to the ledger, as must be done before any of them leaves."""
        self._ledger.record(self._unsaved, self._limit)
        self._unsaved = []

    def observe(self, post: bytes) -> None:
        self._chain = keystream.derive(self._chain, post)

    def key(self, purpose: str) -> bytes:
        return keystream.derive(self._chain, "key", purpose)

    def deviation(self, terms: pb.Terms, steering: bool) -> float:
        """Takes an answer's share of the job's budget, and returns the noise that it needs."""
        if not self.noised:
            return 0.0
        require(terms.share > 0 and terms.bound > 0, "a query has no share of the privacy budget")
        self._shares += terms.share * self._payers(steering)
        require(self._shares.max() <= 1, "a query is past the job's privacy budget")
        return levels.deviation(terms.bound, terms.share, self.mu)

    def draw(self, exact: Floats, terms: pb.Terms, steering: bool, masks: bytes = b"") -> Floats:
        """Takes note of an answer, and returns standard normal noise for it."""
        digest = keystream.derive(self._chain, "answer", exact.tobytes())
        costs = terms.share * self._cost * self._payers(steering)
        self._record(digest, masks, (float(costs[0]), float(costs[1])))
        if not self.noised:
            return 0 * exact
        return keystream.normal(keystream.derive(self._chain, "noise", digest), exact.size).reshape(
            exact.shape
        )

    def _payers(self, steering: bool) -> Floats:
        """Whether the training and the steering rows pay. Agreeing on columns may move a row."""
        return np.array([not steering, steering] if self.settled else [1, 1], float)

    def _record(self, digest: bytes, masks: bytes, costs: tuple[float, float]) -> None:
        seal = keystream.derive(digest, masks)
        self._unsaved.append(Record(self._answers, seal[:16], digest[:16], costs))
        self._answers += 1


def job_cost(settings: JobSettings) -> float:
    """The most that a job spends, in standard jobs. An exact one is outside the ledger."""
    mu = levels.job_mu(settings)
    return (mu / levels.STANDARD_MU) ** 2 if mu < math.inf else 0.0


def over_limit(spent: float, limit: float) -> InputError:
    return InputError(
        f"this site's table has spent the privacy budget of {spent:.3g} standard jobs, and this "
        f"job would take it past --privacy-limit {limit:g}"
    )
