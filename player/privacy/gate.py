"""The gate: the only maker of a reply, and so the one way for anything to leave a site."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from google.protobuf.message import Message

from copac.common import limits, pb
from copac.common.arrays import Floats
from copac.common.errors import InputError, require
from copac.common.protocol import fixed_point, levels
from copac.common.protocol.envelope import is_finite, rows_in, unwrap, wrap
from copac.common.protocol.plan import QUERIES, sends_rows, strictest
from copac.common.settings.jobs import LEVELS, PRIVACY_EPSILON, JobSettings, shows_rows_to_sites
from copac.common.settings.site import SiteOptions
from copac.player.privacy.accountant import Accountant
from copac.player.privacy.allowance import Allowance
from copac.player.privacy.audit import Exchange
from copac.player.privacy.keystream import Chance
from copac.player.privacy.masks import Masks
from copac.player.privacy.offer import counted_columns, name_common
from copac.player.privacy.releases import ClosingSum, Names, Release, RowSample, SiteFigure, Sum
from copac.player.privacy.small_groups import enough, reportable
from copac.player.privacy.transcript import Transcript

Audit: TypeAlias = Callable[[str, int, Sequence[Exchange]], None]
"""Called with the job, a batch's position, and all that was asked and sent in that batch."""


class Gate:
    """Serves one job. It allows nothing until it has admitted the job's plan."""

    def __init__(self, options: SiteOptions, masks: Masks, audit: Audit | None) -> None:
        self._options, self._masks, self._audit = options, masks, audit
        self._plan, self._transcript = pb.Plan(), Transcript()
        self._held, self._replies = list[pb.Reply](), list[pb.Reply]()

    def admit(
        self, plan: pb.Plan, settings: JobSettings, allowance: Allowance, accountant: Accountant
    ) -> None:
        """Accepts a job's plan, or raises with what the site has not consented to."""
        require({*plan.sums, *plan.each} <= QUERIES.keys(), "the plan has an unknown query")
        within = settings.privacy in LEVELS[: LEVELS.index(strictest(plan)) + 1]
        require(within, f"the plan asks for more than --privacy {settings.privacy} allows")
        if sends_rows(plan):
            allowance.check()
            if shows_rows_to_sites(settings) and self._options.share_with != "everyone":
                raise InputError(
                    "--fit-at players shows rows to every site, and this one shows them to the "
                    "center alone: give it --share-with everyone, or use --fit-at center"
                )
        accountant.open()
        self._plan, self._settings = plan, settings
        self._allowance, self._accountant = allowance, accountant

    def observe(self, envelope: pb.Post) -> bool:
        """Takes note of a post of an admitted job. Returns whether it was for the gate alone."""
        post, masks = unwrap(envelope), self._masks
        if isinstance(post, pb.Proofs):
            masks.hold(post)
        elif isinstance(post, pb.Members):
            masks.meet(post)
            lasting = [*post.names, *post.tables]  # the keys differ by job
            self._accountant.observe(repr(lasting).encode())
        else:
            self._accountant.observe(data := envelope.SerializeToString(deterministic=True))
            self._accountant.settled |= isinstance(post, pb.Agree)
            if isinstance(post, pb.Subset):
                masks.join(post)
            elif isinstance(post, pb.Introduce):
                self.release(envelope, lambda: SiteFigure(masks.introduction()))
            elif not is_query(envelope):
                self._transcript.told(post, data)
        return isinstance(post, pb.Proofs | pb.Members | pb.Subset | pb.Introduce)

    def chance(self) -> Chance | None:
        """Random numbers that nobody else knows; none at `exact`, where the secret has no say."""
        return Chance(self._accountant.key("chance")) if self._accountant.noised else None

    def end_batch(self) -> None:
        """Frees a batch's replies to leave, once one commit has put them all in the ledger."""
        self._accountant.save()
        self._held, self._replies = [], self._held

    def release(self, post: pb.Post, compute: Callable[[], Release]) -> None:
        """Checks that a query is in the plan, has it computed, and makes what may leave of it."""
        name, summed = type(unwrap(post)).__name__, post.HasField("grid")
        planned = self._plan.sums if summed else self._plan.each
        require(name in planned, f"{name} is not in the job's plan{' as a sum' * summed}")
        what, query = compute(), QUERIES[name]
        if isinstance(what, Sum):
            message = self._numbers(what, post, query.steering)
        elif isinstance(what, ClosingSum):
            masked = summed and self._masks.sites > 1 and self._masks.weight == 1
            require(query.closing and masked, "a closing sum leaves only under a mask")
            values = np.nan_to_num(what.values.astype(float))
            message = self._addend(values.clip(-post.terms.bound, post.terms.bound), post, 0, False)
        elif isinstance(what, Names):
            message = self._names(what.offer, post.terms.share)
        elif isinstance(what, RowSample):
            message = self._allowance.share(what.split, what.draw)
        else:
            guarded = rows_in(what.message) or isinstance(
                what.message, pb.Numbers | pb.Addend | pb.Offer
            )
            require(not guarded, "rows, numbers and names leave only under their own guards")
            shown = what.rows is None or enough(what.rows, self._options.min_group)
            message = what.message if shown else type(what.message)()
        expected = "Addend" if summed and query.reply == "Numbers" else query.reply
        require(type(message).__name__ == expected, f"the reply to {name} is not the planned one")
        require(is_finite(message), f"{name} has no finite answer")
        require(message.ByteSize() < limits.MESSAGE_BYTES - 64, "the reply would be too large")
        self._held.append(wrap(message, pb.Reply))

    def _numbers(self, what: Sum, post: pb.Post, steering: bool) -> Message:
        """Clips, adds noise, charges the ledger, and masks."""
        accountant, masks, summed = self._accountant, self._masks, post.HasField("grid")
        deviation = accountant.deviation(post.terms, steering)
        values = what.total(post.terms.bound) if deviation else self._exact(what, post)
        if not summed:
            values = values + deviation * accountant.draw(values, post.terms, steering)
            return pb.Numbers(values=values.clip(-1e38, 1e38).ravel().tolist())
        require(masks.sites, "a sum came before its subset")
        deviation *= levels.site_part(masks.sites)
        require(post.grid.step <= deviation or not deviation, "the grid is coarser than the noise")
        return self._addend(values, post, deviation, steering)

    def _addend(self, values: Floats, post: pb.Post, deviation: float, steering: bool) -> Message:
        masks = self._masks
        transcript = self._transcript.asked(post, masks.subset)
        noise = self._accountant.draw(values, post.terms, steering, masks.roster)
        words = fixed_point.encode(masks.weight * values + deviation * noise, post.grid)
        words += masks.mask(len(words), transcript)
        return pb.Addend(words=fixed_point.pack(words, post.grid.bits))

    def _exact(self, what: Sum, post: pb.Post) -> Floats:
        """The sum within its bound; and where no mask will cover it, without its small groups."""
        if what.more:
            return np.concatenate([self._exact(part, post).ravel() for part in what.parts])
        values, rows, least = np.nan_to_num(what.total()), what.rows, self._options.min_group
        if post.HasField("grid"):
            values = values.clip(-(most := post.terms.bound * len(rows)), most)
        if not post.HasField("grid") or self._masks.sites == 1:
            values *= enough(rows, least)
            if what.groups is not None and what.groups.ndim == 1:
                values *= reportable(rows, what.groups, what.size, least)[:, None]
        return values

    def _names(self, offer: pb.Offer, share: float) -> pb.Offer:
        least = self._options.min_group
        if self._settings.privacy != "strict":
            return name_common(offer, least, np.zeros_like)
        columns = max(len(counted_columns(offer)), 1)
        terms = pb.Terms(bound=math.sqrt(columns), share=share)
        deviation = self._accountant.deviation(terms, steering=False)
        epsilon = self._settings.privacy_epsilon or PRIVACY_EPSILON
        threshold = max(least, levels.naming_threshold(columns, deviation, epsilon))
        for summary in (*offer.columns, offer.label):
            summary.whole, summary.other_kind = False, pb.KIND_UNSPECIFIED  # one row sways them
        return name_common(
            offer, threshold, lambda n: deviation * self._accountant.draw(n, terms, False)
        )

    def refuse(self, reason: str, bad_input: bool = False) -> None:
        self._replies = [pb.Reply(refusal=pb.Refusal(reason=reason, bad_input=bad_input))]

    def answer(self, asked: pb.Frame, wanted: bool) -> pb.Frame | None:
        """Writes the audit log, and then returns the last batch's replies if they are `wanted`."""
        batch, answer = asked.batch, pb.Answer(replies=self._replies if wanted else ())
        if batch.HasField("limit") and answer.ByteSize() > batch.limit:
            answer = pb.Answer(replies=[pb.Reply(too_large=pb.TooLarge())])
        if self._audit:
            posts, exchanges = list(batch.posts), []
            replies: Sequence[pb.Reply | None] = answer.replies or (None,)
            for after, reply in zip(reversed(range(len(replies))), replies, strict=True):
                ends = (i + 1 for i, post in enumerate(posts) if after and is_query(post))
                end = next(ends, len(posts))
                exchanges.append(Exchange(posts[:end], reply))
                del posts[:end]
            self._audit(asked.job, asked.position, exchanges)
        return pb.Frame(job=asked.job, position=asked.position, answer=answer) if wanted else None


def is_query(post: pb.Post) -> bool:
    return unwrap(post).DESCRIPTOR.GetOptions().HasExtension(pb.query)
