"""The blackboard behind every algorithm: each post is stored, then sent; each reply is checked.

After a restart the algorithm runs again from its beginning. For as long as the log lasts, its
replies are read from there and nothing is sent.
"""

import asyncio
import hashlib
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from copac.center.board import ExpectedReplies
from copac.center.job import BudgetSpentError
from copac.center.runtime.budget import FRAME_BYTES, MeteredBudget, framed_size
from copac.center.runtime.dispatcher import Answer, Dispatcher, OpenBatch
from copac.center.runtime.journal import Journal
from copac.center.runtime.pacing import AlgorithmRunner, paced, then_pause
from copac.common import pb
from copac.common.errors import InputError, MalformedError, require
from copac.common.phrases import joined
from copac.common.protocol.envelope import is_finite, unwrap

log = logging.getLogger(__name__)

DIGEST_BYTES = 8

REASON_LENGTH = 1000  # characters that are kept of a site's reason for refusing

Expected: TypeAlias = dict[str, list[ExpectedReplies]]
"""For each site that a round trip asks something, what it must reply, in order."""


class QueuedPost(NamedTuple):
    post: pb.Post
    sites: list[str]
    replies: ExpectedReplies | None  # unset if the post is only told


class StageStart(NamedTuple):
    """Where in a job one of its stages began."""

    number: int
    title: str
    round: int
    round_trips: int


class Blackboard:
    """Implements `Board`, which says what each public method is for."""

    def __init__(
        self, job: str, journal: Journal, dispatcher: Dispatcher, budget: MeteredBudget
    ) -> None:
        self.job = job
        self.budget = budget
        self.hellos = dispatcher.hellos
        self.lost: dict[str, str] = {}  # with the reason
        self.history: list[pb.Progress] = []
        self.estimate = ""
        self.told = b""
        self.round_trips = 0
        self.stages: list[StageStart] = []
        self._journal = journal
        self._account = journal.account
        self._dispatcher = dispatcher
        self.runner = AlgorithmRunner(len(self.hellos))
        self._queue: list[QueuedPost] = []  # posts that are not yet in the log
        self._unsent = {site: OpenBatch() for site in self.hellos}  # posts that are
        self._closing = False

    @property
    def round(self) -> int:
        return self._account.round

    def next_round(self) -> None:
        self._account.round += 1
        self._account.step = 0

    def next_step(self) -> None:
        self._account.step += 1

    def begin_stage(self, number: int, title: str) -> None:
        self.next_round()
        self.stages.append(StageStart(number, title, self.round, self.round_trips))

    def record_error(self, error: float) -> None:
        self.history.append(pb.Progress(round=self.round, step=self._account.step, error=error))

    def post(
        self, post: pb.Post, to: Iterable[str], replies: ExpectedReplies | None = None
    ) -> None:
        """Queues a post for the next round trip that each site takes part in."""
        sites = sorted(to)
        if not sites:
            return
        if replies is None:  # a query is charged when it is sent, since it may be withdrawn
            self.budget.spend(framed_size(post.ByteSize()) * len(sites))
            if not isinstance(unwrap(post), pb.Members | pb.Proofs):
                chained = self.told + post.SerializeToString(deterministic=True)
                self.told = hashlib.sha256(chained).digest()[:DIGEST_BYTES]
        self._queue.append(QueuedPost(post, sites, replies))

    def withdraw(self) -> None:
        self._queue = [queued for queued in self._queue if queued.replies is None]

    def close(self) -> None:
        """Makes the next round trip the job's last. Its bytes must have been set aside."""
        self.withdraw()
        self.budget.total = math.inf
        self._closing = True

    async def flush(self) -> None:
        await self.runner.on_center_loop(self._make_round_trip)

    async def _make_round_trip(self) -> None:
        expected = self._charge_queries()
        batches = await then_pause(lambda: self._log_posts(sorted(expected)))
        if batches:
            self.round_trips += 1
        if self._journal.replaying:
            await asyncio.sleep(0)  # Status keeps answering through a long replay
            entries = {site: self._recall(len(expected[site])) async for site in paced(batches)}
        else:
            entries = await self._exchange(batches, expected)
        async for site, site_entries in paced(entries.items()):
            self._take_replies(site, site_entries, expected[site])
        if any(site_entries[0].replied.HasField("too_large") for site_entries in entries.values()):
            self.budget.total = 0
            raise BudgetSpentError
        firsts = {site: site_entries[0].replied for site, site_entries in entries.items()}
        if refusals := {s: r.refusal.reason for s, r in firsts.items() if r.HasField("refusal")}:
            raise refused(refusals)

    def _charge_queries(self) -> Expected:
        """Charges the queued queries to the budget, or withdraws them if it is too small."""
        expected: Expected = defaultdict(list)
        bytes_down = bytes_up = 0.0
        for post, sites, replies in self._queue:
            post_bytes = framed_size(post.ByteSize())
            for site in sites:
                if replies and site not in self.lost:
                    expected[site].append(replies)
                    bytes_down += post_bytes
                    bytes_up += framed_size(replies.size)
        frames = FRAME_BYTES * len(expected)
        try:
            self.budget.spend(bytes_down + frames, expected=bytes_up + frames)
        except BudgetSpentError:
            self.withdraw()
            raise
        return expected

    def _log_posts(self, asked: list[str]) -> dict[str, OpenBatch]:
        """Moves the queued posts to the log, and returns a batch for each site that is asked."""
        for post, sites, replies in self._queue:
            entry = pb.Entry(sites=[site for site in sites if site not in self.lost])
            if replies:
                entry.asked.CopyFrom(post)
                replies.sent = True
            else:
                entry.told.CopyFrom(post)
            position = self._journal.append(entry)
            logged = entry.asked if replies else entry.told
            for site in entry.sites:
                self._unsent[site].position = position
                self._unsent[site].posts.append(logged)
        self._queue = []
        limit = self.budget.answer_limit(len(asked) or 1)
        batches = {site: self._unsent[site] for site in asked}
        for site, batch in batches.items():
            batch.limit = limit
            batch.last = self._closing
            self._unsent[site] = OpenBatch()
        return batches

    async def _exchange(
        self, batches: dict[str, OpenBatch], expected: Expected
    ) -> dict[str, list[pb.Entry]]:
        """Stores the log, sends the batches, and logs each site's answer in name order."""
        await self._journal.save()
        answers = await self._dispatcher.gather(batches, self._journal.try_to_save)
        if self.round == 0:
            check_consent(answers)
        entries = {
            site: self._entries_for(site, answers.pop(site), expected[site])
            async for site in paced(batches)
        }
        for site_entries in entries.values():  # with no pause, as a stop must save all or none
            for entry in site_entries:
                self._journal.append(entry)
        return entries

    def _recall(self, queries: int) -> list[pb.Entry]:
        """Reads one site's answer to so many queries from the log."""
        first = self._journal.recall()
        if first.HasField("dropped") or first.replied.WhichOneof("body") in (
            "too_large",
            "refusal",
        ):
            return [first]
        return [first, *(self._journal.recall() for _ in range(queries - 1))]

    def _entries_for(
        self, site: str, answer: Answer, expected: Sequence[ExpectedReplies]
    ) -> list[pb.Entry]:
        """Returns the log's entries for a site's answer: its replies, or else why it is dropped."""
        if isinstance(answer, str):  # it did not answer, for this reason
            return self._drop(site, answer)
        first = answer.replies[0] if answer.replies else pb.Reply()
        if first.HasField("too_large") and self.budget.total < math.inf:
            return [pb.Entry(replied=first, sites=[site])]
        if first.refusal.bad_input and self.stages:  # it leaves this stage, and stays for the next
            refusal = pb.Refusal(reason=first.refusal.reason[:REASON_LENGTH], bad_input=True)
            return [pb.Entry(replied=pb.Reply(refusal=refusal), sites=[site])]
        if first.HasField("refusal"):
            return self._drop(site, f"it refused to go on: {first.refusal.reason[:REASON_LENGTH]}")
        try:
            check_replies(site, answer.replies, expected)
        except MalformedError as error:
            return self._drop(site, f"it sent a malformed reply: {error}")
        return [pb.Entry(replied=reply, sites=[site]) for reply in answer.replies]

    def _drop(self, site: str, reason: str) -> list[pb.Entry]:
        log.info("site dropped", extra={"job": self.job, "site": site, "reason": reason})
        return [pb.Entry(dropped=reason, sites=[site])]

    def _take_replies(
        self, site: str, entries: list[pb.Entry], expected: Sequence[ExpectedReplies]
    ) -> None:
        """Charges a site's answer to the budget, and hands each reply to its question."""
        sizes = (framed_size(entry.replied.ByteSize()) for entry in entries)
        self.budget.total -= FRAME_BYTES + sum(sizes)
        if entries[0].HasField("dropped"):
            self.lost[site] = entries[0].dropped
            return
        for replies, entry in zip(expected, entries, strict=False):
            replies.by_site[site] = unwrap(entry.replied)


def check_replies(
    site: str, replies: Sequence[pb.Reply], expected: Sequence[ExpectedReplies]
) -> None:
    """Raises `MalformedError` unless there is one sound reply to each query."""
    for wanted, reply in zip(expected, map(unwrap, replies), strict=False):
        found = type(reply)
        require(found is wanted.kind, f"a {found.__name__} in place of a {wanted.kind.__name__}")
        require(is_finite(reply), "a number is not finite")
        wanted.check(site, reply)
    require(len(replies) == len(expected), "it does not match the questions")


def check_consent(answers: Mapping[str, Answer]) -> None:
    """Fails the job if sites refuse it over their tables or their terms, and names them all."""
    refusals = {
        site: answer.replies[0].refusal.reason
        for site, answer in answers.items()
        if not isinstance(answer, str) and answer.replies and answer.replies[0].refusal.bad_input
    }
    if refusals:
        raise refused(refusals)


def refused(refusals: Mapping[str, str]) -> InputError:
    """Returns the error of a job that sites refuse: each reason once, with its sites."""
    refusing: dict[str, list[str]] = defaultdict(list)
    for site, reason in sorted(refusals.items()):
        printable = "".join(filter(str.isprintable, reason[:REASON_LENGTH]))
        refusing[printable].append(site)
    reasons = [f"{joined(sites, 50)}: {reason}" for reason, sites in refusing.items()]
    return InputError(". ".join(reasons[:5]))
