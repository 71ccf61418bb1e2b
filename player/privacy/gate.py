"""The gate: the only maker of a reply, and so the one way for anything to leave a site."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from google.protobuf.message import Message

from copac.common import limits, pb
from copac.common.errors import InputError, require
from copac.common.protocol import fixed_point
from copac.common.protocol.envelope import is_finite, rows_in, unwrap, wrap
from copac.common.protocol.plan import QUERIES, sends_rows
from copac.common.settings import SiteOptions
from copac.player.privacy.allowance import Allowance
from copac.player.privacy.releases import Release, RowSample, Sum
from copac.player.privacy.small_groups import enough, reportable

Audit: TypeAlias = Callable[[str, int, Sequence[pb.Post], pb.Reply | None], None]
"""Called with the job, a position, a query with the posts before it, and the reply if it leaves."""


class Gate:
    """Serves one job. It allows nothing until it has admitted the job's plan."""

    def __init__(self, options: SiteOptions, audit: Audit | None) -> None:
        self._options, self._audit = options, audit
        self._plan, self._weight = pb.Plan(), 1.0
        self._replies: list[pb.Reply] = []

    def admit(self, start: pb.Start, allowance: Allowance) -> None:
        """Accepts a job's plan, or raises with what the site has not consented to."""
        named = {*start.plan.sums, *start.plan.each}
        require(named <= QUERIES.keys(), "the plan has a query that this site does not know")
        if sends_rows(start.plan):
            allowance.check()
            if start.settings.fit_at == "players" and self._options.share_with != "everyone":
                raise InputError("this site shows rows to the center alone: see --share-with")
        self._plan, self._allowance = start.plan, allowance

    def join(self, cohort: pb.Cohort) -> None:
        require(0 <= cohort.weight <= 1, "a weight is out of range")
        self._weight = cohort.weight

    def begin_batch(self) -> None:
        self._replies = []

    def release(self, post: pb.Post, compute: Callable[[], Release]) -> None:
        """Checks that a query is in the plan, has it computed, and makes what may leave of it."""
        name, summed = type(unwrap(post)).__name__, post.HasField("grid")
        planned = self._plan.sums if summed else self._plan.each
        require(name in planned, f"{name} is not in the job's plan{' as a sum' * summed}")
        what, least = compute(), self._options.min_group
        if isinstance(what, Sum):
            message = self._numbers(what, post)
        elif isinstance(what, RowSample):
            message = self._allowance.share(what.split, what.draw)
        else:
            require(not rows_in(what.message), "rows leave only under the allowance")
            shown = what.rows is None or enough(what.rows, least)
            message = what.message if shown else type(what.message)()
        expected = "Addend" if summed else QUERIES[name].reply
        require(type(message).__name__ == expected, f"the reply to {name} is not the planned one")
        require(is_finite(message), f"{name} has no finite answer")
        require(message.ByteSize() < limits.MESSAGE_BYTES - 64, "the reply would be too large")
        self._replies.append(wrap(message, pb.Reply))

    def _numbers(self, what: Sum, post: pb.Post) -> Message:
        rows, least = what.rows, self._options.min_group
        values = np.nan_to_num(what.values) * enough(rows, least)
        if what.groups is not None:
            values *= reportable(rows, what.groups, values.shape[1], least)[:, None]
        if not post.HasField("grid"):
            return pb.Numbers(values=values.clip(-1e38, 1e38).ravel().tolist())
        most = post.grid.bound * len(rows)
        words = fixed_point.encode(self._weight * values.clip(-most, most), post.grid)
        return pb.Addend(words=fixed_point.pack(words, post.grid.bits))

    def refuse(self, reason: str, bad_input: bool = False) -> None:
        self._replies = [pb.Reply(refusal=pb.Refusal(reason=reason, bad_input=bad_input))]

    def answer(self, asked: pb.Frame, wanted: bool) -> pb.Frame | None:
        """Writes the audit log, and then returns the last batch's replies if they are `wanted`."""
        batch, answer = asked.batch, pb.Answer(replies=self._replies if wanted else ())
        if batch.HasField("limit") and answer.ByteSize() > batch.limit:
            answer = pb.Answer(replies=[pb.Reply(too_large=pb.TooLarge())])
        if self._audit:
            posts = list(batch.posts)
            replies: Sequence[pb.Reply | None] = answer.replies or (None,)
            for after, reply in zip(reversed(range(len(replies))), replies, strict=True):
                ends = (i + 1 for i, post in enumerate(posts) if after and is_query(post))
                end = next(ends, len(posts))
                self._audit(asked.job, asked.position, posts[:end], reply)
                del posts[:end]
        return pb.Frame(job=asked.job, position=asked.position, answer=answer) if wanted else None


def is_query(post: pb.Post) -> bool:
    return unwrap(post).DESCRIPTOR.GetOptions().HasExtension(pb.query)
