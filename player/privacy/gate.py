"""The gate: the only maker of a reply, and so the one way for anything to leave a site.

The site applies these rules whatever the center asks.

1. A plan is admitted only if it fits the job's level of privacy and the site's consent to rows.
2. A query is computed only if it is in the plan, and answered only with the reply that it declares.
3. Under noise, only the table's outline and sums of bounded terms leave, unless the job sends rows.
4. Each kind of release has its own rule, which is one method of `Gate`.
5. A reply leaves only once it is in the ledger and in the audit log, which `Outbox` sees to.
"""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import assert_never

import numpy as np
from google.protobuf.message import Message

from copac.common import limits, pb
from copac.common.arrays import Floats
from copac.common.errors import InputError, require
from copac.common.protocol import fixed_point, levels
from copac.common.protocol.envelope import is_finite, rows_in, unwrap, wrap
from copac.common.protocol.plan import QUERIES, has_exact_figures, sends_rows, strictest
from copac.common.settings.base import LEVELS, PRIVACY_EPSILON, JobSettings
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import shows_rows_to_sites
from copac.player.privacy.accountant import Accountant
from copac.player.privacy.allowance import Allowance
from copac.player.privacy.audit import Audit, exchanges
from copac.player.privacy.budget import NO_NOISE, Budget, Charge
from copac.player.privacy.history import PostHistory
from copac.player.privacy.keystream import Chance
from copac.player.privacy.masks import Masks
from copac.player.privacy.offer import counted_columns, name_common
from copac.player.privacy.queries import check_known, is_query
from copac.player.privacy.releases import (
    ExactTotal,
    Names,
    Outline,
    Release,
    RowSample,
    SiteFigure,
    Sum,
)
from copac.player.privacy.small_groups import enough, reportable

LARGEST_NUMBER = 1e38  # that the single precision of `Numbers` holds
FINEST_GRID = 1000  # steps to a standard deviation of noise
OWN_GRID = 64  # the same, for the numbers that a site sends unmasked
ENVELOPE_BYTES = 64  # left free in a message, for what is wrapped around a reply


class Outbox:
    """Holds a job's replies until they may leave, and keeps the last batch's to send again."""

    def __init__(self, audit: Audit | None) -> None:
        self._audit = audit
        self._held: list[pb.Reply] = []  # of the batch that is being worked through
        self._ready: list[pb.Reply] = []

    def hold(self, reply: pb.Reply) -> None:
        self._held.append(reply)

    def end_batch(self, accountant: Accountant) -> None:
        """Frees a batch's replies to leave, once one commit has put them all in the ledger."""
        accountant.save()
        self._ready = self._held
        self._held = []

    def refuse(self, reason: str, bad_input: bool = False) -> None:
        """Puts a refusal in place of a batch's replies."""
        self._ready = [pb.Reply(refusal=pb.Refusal(reason=reason, bad_input=bad_input))]

    def answer(self, asked: pb.Frame, wanted: bool) -> pb.Frame | None:
        """Writes the audit log, and then returns the last batch's replies if they are `wanted`."""
        answer = pb.Answer(replies=self._ready if wanted else ())
        if asked.batch.HasField("limit") and answer.ByteSize() > asked.batch.limit:
            answer = pb.Answer(replies=[pb.Reply(too_large=pb.TooLarge())])
        if self._audit:
            self._audit(asked.job, asked.position, exchanges(asked.batch.posts, answer.replies))
        if not wanted:
            return None
        return pb.Frame(job=asked.job, position=asked.position, answer=answer)


@dataclass(frozen=True, kw_only=True)
class JobGuards:
    """The parts of the gate that last for a whole job, through all of its stages."""

    options: SiteOptions
    masks: Masks
    history: PostHistory
    accountant: Accountant
    allowance: Allowance
    outbox: Outbox


class Gate:
    """Serves one stage of a job, with that stage's plan, settings and budget."""

    def __init__(self, guards: JobGuards, plan: pb.Plan, settings: JobSettings, stage: int) -> None:
        """Admits a plan, or raises with what the site has not consented to."""
        self._guards = guards
        self._plan = plan
        self._settings = settings
        self._budget = Budget(settings, stage)
        self._check_plan()
        self._has_exact_figures = has_exact_figures(plan, settings.privacy)
        guards.accountant.open_stage(self._budget.full_cost)

    def for_fold(self) -> "Gate":
        """Returns a gate with this one's plan, budget and keys, and its own subset and history."""
        guards = self._guards
        require(guards.masks.roster, "a fold came before the members")
        gate = copy(self)
        gate._guards = replace(guards, masks=copy(guards.masks), history=guards.history.for_fold())
        return gate

    def _check_plan(self) -> None:
        check_known(self._plan)
        level = self._settings.privacy
        allowed_levels = LEVELS[: LEVELS.index(strictest(self._plan)) + 1]
        require(level in allowed_levels, f"the plan asks for more than --privacy {level} allows")
        if not sends_rows(self._plan):
            return
        self._guards.allowance.check()
        if shows_rows_to_sites(self._settings) and self._guards.options.share_with != "everyone":
            raise InputError(
                "--fit-at players shows rows to every site, and this one shows them to the "
                "center alone: give it --share-with everyone, or use --fit-at center"
            )

    def observe(self, envelope: pb.Post) -> bool:
        """Binds later noise and masks to a post. Returns whether it was for the gate alone."""
        post = unwrap(envelope)
        masks = self._guards.masks
        accountant = self._guards.accountant
        # Keys and their proofs differ from job to job, and an identical job must repeat its noise.
        if isinstance(post, pb.Proofs):
            masks.add_proofs(post)
            return True
        if isinstance(post, pb.Members):
            masks.set_members(post)
            accountant.observe(masks.tables)
            return True

        serialized = envelope.SerializeToString(deterministic=True)
        accountant.observe(serialized)
        if isinstance(post, pb.Subset):
            masks.set_subset(post)
            return True
        if isinstance(post, pb.Introduce):
            self.release(envelope, lambda: Outline(masks.introduction()))
            return True
        if not is_query(envelope):
            self._guards.history.add_told(post, serialized)
        return False

    def chance(self) -> Chance | None:
        """Returns random numbers that nobody else knows, or None at `exact`, which uses none."""
        if not self._budget.noised:
            return None
        return Chance(self._guards.accountant.key("chance"))

    def release(self, post: pb.Post, compute: Callable[[], Release]) -> None:
        """Checks that a query is in the plan, has it computed, and holds what may leave of it."""
        name = type(unwrap(post)).__name__
        if is_summed(post):
            require(name in self._plan.sums, f"{name} is not in the job's plan as a sum")
        else:
            require(name in self._plan.each, f"{name} is not in the job's plan")
        query = QUERIES[name]

        release = compute()
        allowed = self._has_exact_figures or is_within_guarantee(release)
        require(allowed, f"the answer to {name} is neither the outline nor a noised sum")
        message = self._apply_rule(release, post, query)

        expected = "Addend" if is_summed(post) and query.reply == "Numbers" else query.reply
        require(type(message).__name__ == expected, f"the reply to {name} is not the planned one")
        require(is_finite(message), f"{name} has no finite answer")
        fits = message.ByteSize() < limits.MESSAGE_BYTES - ENVELOPE_BYTES
        require(fits, "the reply would be too large")
        self._guards.outbox.hold(wrap(message, pb.Reply))

    def _apply_rule(self, release: Release, post: pb.Post, query: pb.Query) -> Message:
        match release:
            case Sum() if query.part == pb.PART_HELD_OUT and self._has_exact_figures:
                return self._release_exact_figures(release, post)
            case Sum():
                return self._release_sum(release, post, query)
            case Names():
                return self._release_names(release, post)
            case RowSample():
                return self._release_rows(release)
            case SiteFigure():
                return self._release_figure(release)
            case _:
                assert_never(release)

    def _release_sum(self, release: Sum, post: pb.Post, query: pb.Query) -> Message:
        """Bounds each subject's part, adds noise, and masks it if it is part of a total."""
        reads_all_rows = post.fold and query.part == pb.PART_HELD_OUT  # as a site that is left out
        part = pb.PART_UNSPECIFIED if reads_all_rows else query.part
        charge = self._budget.spend(post.terms, part)
        if self._budget.noised:
            values = release.total(post.terms.bound, max(post.terms.subject_rows, 1))
        else:
            values = self._exact_total(release, post)

        if not is_summed(post):
            noised = values + self._guards.accountant.noise_for(values, charge)
            if self._budget.noised:  # the low bits of the noise would tell of the value under it
                step = charge.deviation / OWN_GRID
                noised = step * np.rint(noised / step)
            numbers = noised.clip(-LARGEST_NUMBER, LARGEST_NUMBER).astype(np.float32)
            settled = self._guards.accountant.settle(numbers.tobytes())
            return pb.Numbers(values=np.frombuffer(settled, np.float32).tolist())

        sites = self._guards.masks.sites
        require(sites > 0, "a sum came before its subset")
        own_deviation = charge.deviation * levels.site_part(sites)
        if self._budget.noised:
            require(post.grid.step <= own_deviation, "the grid is coarser than the noise")
            require(post.grid.step >= own_deviation / FINEST_GRID, "the grid is too fine")
        return self._masked(values, post, replace(charge, deviation=own_deviation))

    def _release_exact_figures(self, release: Sum, post: pb.Post) -> Message:
        """Lets totals of the held-out rows leave without noise, but only under a mask."""
        masks = self._guards.masks
        is_hidden = is_summed(post) and masks.sites > 1 and masks.weight == 1
        require(is_hidden, "an exact sum of held-out rows leaves only under a mask")
        values = np.nan_to_num(release.total())
        return self._masked(values.clip(-post.terms.bound, post.terms.bound), post, NO_NOISE)

    def _release_names(self, release: Names, post: pb.Post) -> Message:
        """Names only the common categories. At `strict` their counts are noised and charged."""
        offer = release.offer
        min_group = self._guards.options.min_group
        if self._settings.privacy != "strict":
            return name_common(offer, min_group, np.zeros_like)

        # A subject adds 1 to one count of each column.
        columns = max(len(counted_columns(offer)), 1)
        terms = pb.Terms(bound=math.sqrt(columns), share=post.terms.share)
        charge = self._budget.spend(terms, pb.PART_UNSPECIFIED)
        epsilon = self._settings.privacy_epsilon or PRIVACY_EPSILON
        threshold = max(min_group, levels.naming_threshold(columns, charge.deviation, epsilon))
        accountant = self._guards.accountant
        return name_common(offer, threshold, lambda counts: accountant.noise_for(counts, charge))

    def _release_rows(self, release: RowSample) -> Message:
        """Lets through the rows that `--share-rows` allows."""
        sample = self._guards.allowance.share(release.split, release.draw)
        self._guards.accountant.record_rows(sample.SerializeToString(deterministic=True))
        return sample

    def _release_figure(self, release: SiteFigure) -> Message:
        """Passes a message as it is, or empty if it describes too few subjects."""
        message = release.message
        has_own_rule = rows_in(message) or isinstance(message, pb.Numbers | pb.Addend | pb.Offer)
        require(not has_own_rule, "rows, numbers and names leave only under their own guards")
        if release.rows is not None and not enough(release.rows, self._guards.options.min_group):
            return type(message)()
        return message

    def _exact_total(self, release: Sum, post: pb.Post) -> Floats:
        """Adds up a sum that gets no noise. Where no mask will hide it, small groups give 0."""
        release = release.with_all_groups()
        if release.more:
            return np.concatenate([self._exact_total(part, post).ravel() for part in release.parts])
        rows = release.rows
        values = np.nan_to_num(release.total())
        if is_summed(post):
            largest = post.terms.bound * len(rows)
            values = values.clip(-largest, largest)
            if self._guards.masks.sites > 1:
                return values

        min_group = self._guards.options.min_group
        if not enough(rows, min_group):
            return np.zeros_like(values)
        if release.groups is not None and release.groups.ndim == 1:
            values[~reportable(rows, release.groups, release.size, min_group)] = 0
        return values

    def _masked(self, values: Floats, post: pb.Post, charge: Charge) -> pb.Addend:
        """Makes this site's part of a total: weighted, noised, put on the grid, and masked."""
        masks = self._guards.masks
        history = self._guards.history.add_sum(post, masks.subset, noised=charge.deviation > 0)
        agreed = masks.tables + masks.subset + history
        noise = self._guards.accountant.noise_for_sum(values, charge, agreed, masks.roster)
        words = fixed_point.encode(masks.weight * values + noise, post.grid)
        settled = self._guards.accountant.settle(words.tobytes())
        words = np.frombuffer(settled, np.uint64) + masks.mask(len(words), history)
        return pb.Addend(words=fixed_point.pack(words, post.grid.bits))


def is_within_guarantee(release: Release) -> bool:
    """Returns whether a release is of the outline, or a sum in which each subject is bounded."""
    if isinstance(release, Sum):
        return not any(isinstance(part, ExactTotal) for part in release.parts)
    return isinstance(release, Outline | Names)


def is_summed(post: pb.Post) -> bool:
    """Returns whether a query asks for a total over sites, and not for each site's own reply."""
    return post.HasField("grid")
