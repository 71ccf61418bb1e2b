"""The blackboard behind every algorithm: each post is stored, then sent; each reply is checked."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias, cast

from google.protobuf.message import Message

from copac.center.job import BudgetSpentError, R, SiteLostError
from copac.center.runtime.budget import FRAMING, Budget, cost
from copac.center.runtime.dispatcher import Answer, Dispatcher, batch_frame
from copac.center.runtime.journal import Journal
from copac.common import pb
from copac.common.errors import InputError, MalformedError, require
from copac.common.protocol.envelope import is_finite, unwrap, wrap

log = logging.getLogger(__name__)

Questions: TypeAlias = list[tuple[Message, list[str]]]
Check: TypeAlias = Callable[[str, R], object] | None


class Blackboard:
    """Implements `copac.center.job.Board`, which documents its methods."""

    def __init__(self, job: str, journal: Journal, dispatcher: Dispatcher, budget: Budget) -> None:
        self._job = job
        self._journal = journal
        self._dispatcher = dispatcher
        self._account = journal.account
        self._told: dict[str, list[pb.Post]] = {site: [] for site in self._account.by_site}
        self._opening = job  # sent with the first batch alone
        self.budget = budget
        self.lost: dict[str, str] = {}  # with the reason
        self.history: list[pb.Progress] = []
        self.estimate = ""

    @property
    def sites(self) -> list[str]:
        return [site for site in self._told if site not in self.lost]

    @property
    def round(self) -> int:
        return self._account.round

    @property
    def bytes_left(self) -> float:
        return self.budget.left

    def next_round(self) -> None:
        self._account.round, self._account.step = self._account.round + 1, 0

    def next_step(self) -> None:
        self._account.step += 1

    def progress(self, error: float) -> None:
        self.history.append(pb.Progress(round=self.round, step=self._account.step, error=error))

    def tell(self, post: Message, to: Iterable[str]) -> None:
        sites, wrapped = sorted(to), wrap(post, pb.Post)
        self.budget.allow(cost(wrapped) * len(sites))
        self.budget.spend(wrapped, len(sites))
        self._journal.append(pb.Entry(told=wrapped, sites=sites))
        for site in sites:
            self._told[site].append(wrapped)

    async def ask(
        self, post: Message, to: Iterable[str], expect: type[R], check: Check[R] = None
    ) -> dict[str, R]:
        return await self._ask_all([(post, sorted(to))], expect, check)

    async def ask_each(
        self, posts: Mapping[str, Message], expect: type[R], check: Check[R] = None
    ) -> dict[str, R]:
        return await self._ask_all([(posts[site], [site]) for site in sorted(posts)], expect, check)

    async def poll(self, post: Message, expect: type[R], check: Check[R] = None) -> dict[str, R]:
        """Asks every site, and goes on without those that are lost."""
        return await self._exchange([(post, self.sites)], expect, check)

    async def _ask_all(
        self, questions: Questions, expect: type[R], check: Check[R]
    ) -> dict[str, R]:
        replies = await self._exchange(questions, expect, check)
        if len(replies) < sum(len(sites) for _, sites in questions):
            raise SiteLostError
        return replies

    async def _exchange(
        self, questions: Questions, expect: type[R], check: Check[R]
    ) -> dict[str, R]:
        batches = self._post(questions)
        if not batches:
            return {}
        if self._journal.replaying:
            await asyncio.sleep(0)  # Status keeps answering through a long replay
            entries = [self._journal.recall() for _ in batches]
            for entry in entries:
                if entry.HasField("replied"):
                    self._check(entry.sites[0], unwrap(entry.replied), expect, check)
        else:
            await self._journal.save()
            answers = await self._dispatcher.gather(batches, self._journal.try_to_save)
            entries = [self._judge(site, answers[site], expect, check) for site in sorted(answers)]
            for entry in entries:
                self._journal.append(entry)
        replies = {}
        for entry in entries:
            self.budget.spend(entry.replied)
            if entry.HasField("dropped"):
                self.lost[entry.sites[0]] = entry.dropped
            else:
                replies[entry.sites[0]] = unwrap(entry.replied)
        if any(isinstance(reply, pb.TooLarge) for reply in replies.values()):
            raise BudgetSpentError
        return cast(dict[str, R], replies)

    def _post(self, questions: Questions) -> dict[str, pb.Frame]:
        posts = [(wrap(post, pb.Post), sites) for post, sites in questions if sites]
        self.budget.allow(sum((cost(post) + 2 * FRAMING) * len(sites) for post, sites in posts))
        for post, sites in posts:
            self.budget.spend(post, len(sites))
        limit = self.budget.share(max(1, sum(len(sites) for _, sites in posts)))
        batches = {}
        for post, sites in posts:
            position = self._journal.append(pb.Entry(asked=post, sites=sites, limit=limit))
            for site in sites:
                told, self._told[site] = self._told[site], []
                batches[site] = batch_frame([*told, post], position, self._opening, limit)
        self._opening = ""
        return batches

    def _judge(self, site: str, answer: Answer, expect: type[R], check: Check[R]) -> pb.Entry:
        if isinstance(answer, pb.Reply) and answer.HasField("refusal"):
            if answer.refusal.bad_input and self.round == 0:
                raise InputError(f"{site}: {answer.refusal.reason[:1000]}")
            answer = f"it refused to go on: {answer.refusal.reason[:1000]}"
        if isinstance(answer, pb.Reply):
            try:
                self._check(site, unwrap(answer), expect, check)
                return pb.Entry(replied=answer, sites=[site])
            except MalformedError as error:
                answer = f"it sent a malformed reply: {error}"
        log.info("site dropped", extra={"job": self._job, "site": site, "reason": answer})
        return pb.Entry(dropped=answer, sites=[site])

    def _check(self, site: str, reply: Message, expect: type[R], check: Check[R]) -> None:
        if isinstance(reply, pb.TooLarge) and self.budget.share(1) is not None:
            return
        if not isinstance(reply, expect):
            raise MalformedError(f"a {type(reply).__name__} in place of a {expect.__name__}")
        require(is_finite(reply), "a number is not finite")
        if check:
            check(site, reply)
