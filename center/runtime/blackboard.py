"""The blackboard behind every algorithm: each post is stored, then sent; each reply is checked."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from copac.center.job import BudgetSpentError
from copac.center.runtime.budget import FRAME, Budget, cost
from copac.center.runtime.dispatcher import Answer, Dispatcher
from copac.center.runtime.journal import Journal
from copac.center.sites import Holdings, Question
from copac.common import pb
from copac.common.errors import InputError, MalformedError, require
from copac.common.phrases import joined
from copac.common.protocol.envelope import is_finite, unwrap

log = logging.getLogger(__name__)


class Posted(NamedTuple):
    post: pb.Post
    sites: list[str]
    question: Question[Any] | None  # unset if the post is only told


class Blackboard:
    """Algorithms reach it through `Sites`, and count their rounds and steps on it."""

    def __init__(self, job: str, journal: Journal, dispatcher: Dispatcher, budget: Budget) -> None:
        self.job, self.budget, self.hellos = job, budget, dispatcher.hellos
        self._journal, self._account, self._dispatcher = journal, journal.account, dispatcher
        self._outbox: list[Posted] = []
        self._unsent = {site: pb.Frame(job=job) for site in self.hellos}  # logged posts
        self._closing = False
        self.holdings = Holdings(self.hellos)
        self.lost: dict[str, str] = {}  # with the reason
        self.history: list[pb.Progress] = []
        self.estimate = ""
        self.round_trips = 0
        self.sharing = False  # several algorithms share each round trip

    @property
    def round(self) -> int:
        return self._account.round

    def next_round(self) -> None:
        self._account.round, self._account.step = self._account.round + 1, 0

    def next_step(self) -> None:
        self._account.step += 1

    def progress(self, error: float) -> None:
        """Records a steering error, for Status and the report."""
        self.history.append(pb.Progress(round=self.round, step=self._account.step, error=error))

    def post(self, post: pb.Post, to: Iterable[str], question: Question[Any] | None = None) -> None:
        """Queues a post for the next round trip that each site takes part in."""
        if sites := sorted(to):
            if question is None:
                self.budget.spend(cost(post.ByteSize()) * len(sites))
            self._outbox.append(Posted(post, sites, question))

    def close(self) -> None:
        """Makes the next round trip the job's last. Its bytes must have been set aside."""
        self.withdraw()
        self.budget.total, self._closing = math.inf, True

    async def flush(self) -> None:
        """Makes one round trip, which settles every question that has been posted."""
        asked: dict[str, list[Question[Any]]] = defaultdict(list)
        size = expected = 0.0
        for post, sites, question in self._outbox:
            for site in sites:
                if question and site not in self.lost:
                    asked[site].append(question)
                    size, expected = size + cost(post.ByteSize()), expected + cost(question.size)
        try:
            self.budget.spend(size + FRAME * len(asked), expected + FRAME * len(asked))
        except BudgetSpentError:
            self.withdraw()
            raise
        batches = self._log(sorted(asked))
        self.round_trips += bool(batches)
        if self._journal.replaying:
            await asyncio.sleep(0)  # Status keeps answering through a long replay
            entries = {site: self._recall(len(asked[site])) for site in batches}
        else:
            await self._journal.save()
            answers = await self._dispatcher.gather(batches, self._journal.try_to_save)
            if self.round == 0:
                check_consent(answers)
            entries = {site: self._judge(site, answers[site], asked[site]) for site in batches}
            for entry in (entry for some in entries.values() for entry in some):
                self._journal.append(entry)
        for site, some in entries.items():
            self.budget.total -= FRAME + sum(cost(entry.replied.ByteSize()) for entry in some)
            if some[0].HasField("dropped"):
                self.lost[site] = some[0].dropped
            for question, entry in zip(asked[site], some, strict=False):
                if site not in self.lost:
                    question.replies[site] = unwrap(entry.replied)
        if any(some[0].replied.HasField("too_large") for some in entries.values()):
            self.budget.total = 0
            raise BudgetSpentError

    def withdraw(self) -> None:
        """Takes back the questions that have not been sent."""
        self._outbox = [posted for posted in self._outbox if posted.question is None]

    def _log(self, asked: list[str]) -> dict[str, pb.Frame]:
        """Moves the queued posts to the log, and returns a batch for each site that is asked."""
        for post, sites, question in self._outbox:
            entry = pb.Entry(sites=[site for site in sites if site not in self.lost])
            (entry.asked if question else entry.told).CopyFrom(post)
            position = self._journal.append(entry)
            for site in entry.sites:
                self._unsent[site].position = position
                self._unsent[site].batch.posts.append(post)
            if question:
                question.settled = True
        self._outbox = []
        terms = pb.Batch(limit=self.budget.limit(len(asked) or 1), last=self._closing)
        batches = {site: self._unsent[site] for site in asked}
        for site, frame in batches.items():
            frame.batch.MergeFrom(terms)
            self._unsent[site] = pb.Frame(job=self.job)
        return batches

    def _recall(self, questions: int) -> list[pb.Entry]:
        first = self._journal.recall()
        alone = first.HasField("dropped") or first.replied.HasField("too_large")
        return [first, *(self._journal.recall() for _ in range(0 if alone else questions - 1))]

    def _judge(self, site: str, answer: Answer, asked: Sequence[Question[Any]]) -> list[pb.Entry]:
        """The log's entries for a site's answer: its replies, or else why it is dropped."""
        if not isinstance(answer, str):
            replies, first = answer.replies, next(iter(answer.replies), pb.Reply())
            if first.HasField("too_large") and self.budget.total < math.inf:
                return [pb.Entry(replied=first, sites=[site])]
            try:
                for question, reply in zip(asked, map(unwrap, replies), strict=False):
                    found, expected = type(reply).__name__, question.expect.__name__
                    require(type(reply) is question.expect, f"a {found} in place of a {expected}")
                    require(is_finite(reply), "a number is not finite")
                    question.check(site, reply)
                require(len(replies) == len(asked), "it does not match the questions")
                return [pb.Entry(replied=reply, sites=[site]) for reply in replies]
            except MalformedError as error:
                answer = f"it sent a malformed reply: {error}"
            if first.HasField("refusal"):
                answer = f"it refused to go on: {first.refusal.reason[:1000]}"
        log.info("site dropped", extra={"job": self.job, "site": site, "reason": answer})
        return [pb.Entry(dropped=answer, sites=[site])]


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
    """The error of a job that sites refuse: each reason once, with the sites that gave it."""
    refusing: dict[str, list[str]] = defaultdict(list)
    for site, reason in sorted(refusals.items()):
        refusing["".join(filter(str.isprintable, reason[:1000]))].append(site)
    reasons = [f"{joined(sites, 50)}: {reason}" for reason, sites in refusing.items()]
    return InputError(". ".join(reasons[:5]))
