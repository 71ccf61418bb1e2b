"""Tests whether a group of sites has two sides that label differently.

If the group's model suits all its sites, their residuals are noise. Otherwise some sites' residuals
pull one way in a region of the features, and the others' pull the opposite way.

1. The site that the model serves worst grows a small shape on its residuals.
2. Every site sums its own residuals in each leaf of that shape.
3. The sites are clustered into two sides by those sums.
4. The split stands if leaf values for each side explain much more than common ones do.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from copac.center.job import Job
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.fitting.shape_search import ShapeSearch
from copac.common.models.model import Model
from copac.common.models.shape import Shape
from copac.common.protocol.levels import deviation
from copac.common.protocol.packing import pack_shape
from copac.common.protocol.plan import plan
from copac.common.settings.jobs import TrainSettings


@dataclass(frozen=True)
class SplitParameters:
    most_leaves: int = 16
    clustering_steps: int = 10
    chance_margin: float = 2  # a split must explain this many times what chance would,
    least_share: float = 0.04  # and besides that, this share of the squared residuals,
    least_row_gain: float = 0.006  # and for each row this share of a constant model's loss

    # Under noise.
    ranking_privacy: float = 0.01  # of what is left of the budget, to find the worst served site
    test_privacy: float = 0.04  # and for the sums in the leaves
    residual_bound: float = 1.0  # a subject's residual is clipped to this
    count_scale: float = 0.5  # what a subject adds to its leaf's count, which shares the bound
    # The subjects that a typical site needs, in standard deviations of those sums' noise:
    subjects_per_leaf: int = 12  # for each leaf of the shape
    subjects_for_groups: int = 100  # for groups to show at all


PARAMS = SplitParameters()
SUBJECT_BOUND = math.hypot(PARAMS.residual_bound, PARAMS.count_scale)  # on all that one adds


@dataclass(frozen=True)
class LeafResiduals:
    """Some sites' sums in the leaves of one shape. Both have the shape (sites, leaves, outputs)."""

    residuals: Floats
    counts: Floats

    def of(self, sites: Mask) -> "LeafResiduals":
        return LeafResiduals(self.residuals[sites], self.counts[sites])

    def leaf_means(self) -> Floats:
        """Returns each leaf's mean residual over these sites, shrunk a little toward zero."""
        return np.asarray(self.residuals.sum(axis=0) / (self.counts.sum(axis=0) + 1))

    def explained(self) -> float:
        """Returns how far one value for each leaf would lower these sites' squared residuals."""
        return float((self.leaf_means() * self.residuals.sum(axis=0)).sum())

    def loss_change(self, values: Floats) -> Floats:
        """Returns how each site's squared residuals would change with these leaf values."""
        return np.asarray((self.counts * values**2 - 2 * self.residuals * values).sum(axis=(1, 2)))


def split_plan(settings: TrainSettings) -> pb.Plan:
    """Returns the queries that the test may ask in a job with these settings."""
    sums_at_each = plan(each=[pb.SquaredResiduals, pb.ResidualSums])
    if settings.privacy != "exact":  # the center makes up the shape
        return sums_at_each
    return plan(sums_at_each, each=[pb.GrowResidualTree])


def groups_can_show(job: Job, group: Sites) -> bool:
    """Tells whether the sites have the rows for groups to show through the privacy noise."""
    noise = deviation(
        SUBJECT_BOUND, PARAMS.test_privacy * group.privacy_left(pb.PART_TRAINING), group.mu
    )
    needed = PARAMS.subjects_for_groups
    return bool(np.median([subjects(job, site) for site in group]) >= needed * noise)


async def split_in_two(job: Job, group: Sites, model: Model) -> list[Sites]:
    """Returns the group's two sides, or an empty list if it has none."""
    share = PARAMS.test_privacy * group.privacy_left(pb.PART_TRAINING)
    noise = deviation(SUBJECT_BOUND, share, group.mu)  # in each of a site's sums
    group.tell(pb.FindResiduals(model=group.number(model)))
    mean_squares = await mean_squared_residuals(job, group)
    typical_subjects = float(np.median([subjects(job, site) for site in mean_squares]))

    # The worst served site knows best where the model fails, if it has the rows to show it.
    def evidence(site: str) -> float:
        return float(mean_squares[site] * min(subjects(job, site) / typical_subjects, 1) ** 0.5)

    worst_site = max(mean_squares, key=evidence)
    leaves = PARAMS.most_leaves
    if noise:
        leaves = int(np.clip(typical_subjects / (PARAMS.subjects_per_leaf * noise + 1), 2, leaves))
    shape = await residual_shape(job, group, worst_site, leaves)

    query = pb.ResidualSums(shape=pack_shape(shape, job.schema), count_scale=PARAMS.count_scale)
    replies = await group.numbers(
        query, shape.size, job.schema.outputs + 1, bound=SUBJECT_BOUND, share=share
    )
    names = np.array(list(replies), object)
    sums, rows = centred_sums(np.array(list(replies.values())), noise)

    side = two_means(sums, first_side=names == worst_site)
    gain = sums.of(side).explained() + sums.of(~side).explained() - sums.explained()
    squared_residuals = np.array([mean_squares[site] for site in names]) @ rows
    # By chance, each leaf and each site's choice of side explains about one row's squared
    # residual, and the noise of a site in a leaf.
    row_variance = squared_residuals / max(rows.sum(), 1)
    noise_variance = job.schema.outputs * noise**2 / sums.counts.mean(axis=0).clip(1).mean()
    chance = PARAMS.chance_margin * (shape.size + len(names)) * (row_variance + noise_variance)
    least_gain = max(
        PARAMS.least_share * squared_residuals,
        PARAMS.least_row_gain * job.family.constant_loss * rows.sum(),
    )
    if gain - chance > least_gain:
        return [group.only(names[side]), group.only(names[~side])]
    return []


def subjects(job: Job, site: str) -> float:
    """Returns about how many subjects a site trains on, and at least 1."""
    member = job.members[site]
    return max(member.subjects(member.rows()), 1)


async def mean_squared_residuals(job: Job, group: Sites) -> dict[str, float]:
    totals = await group.numbers(
        pb.SquaredResiduals(),
        1,
        bound=PARAMS.residual_bound**2,
        share=PARAMS.ranking_privacy * group.privacy_left(pb.PART_TRAINING),
    )
    return {site: max(total[0], 0) / subjects(job, site) for site, total in totals.items()}


async def residual_shape(job: Job, group: Sites, site: str, leaves: int) -> Shape:
    """Returns a shape grown on the site's residuals; a random one if it may not, or is lost."""
    (shape,) = ShapeSearch(job.schema, job.random).next_shapes(1, leaves)
    if not group.noised:
        query = pb.GrowResidualTree(leaves=leaves)
        with suppress(SiteLostError):
            replies = await group.only([site]).each(query, pb.TreeShape, job.read_shape)
            shape = job.read_shape(site, replies[site])
    return shape


def centred_sums(replies: Floats, noise: float) -> tuple[LeafResiduals, Floats]:
    """Returns the sites' sums less each site's mean residual, and each site's rows.

    A site's mean is left out because its own tuning corrects for a different mix of classes. The
    noise is added to the counts, so that a leaf of few rows weighs little.
    """
    residuals = replies[..., :-1]
    counts = replies[..., -1:].clip(0) / PARAMS.count_scale
    rows = counts.sum(axis=(1, 2))
    means = residuals.sum(axis=1, keepdims=True) / np.maximum(rows, 1)[:, None, None]
    padded_counts = np.broadcast_to(counts + noise, residuals.shape)
    return LeafResiduals(residuals - means * counts, padded_counts), rows


def two_means(sums: LeafResiduals, first_side: Mask) -> Mask:
    """Clusters the sites by Lloyd's method: each joins the side whose values suit it better."""
    side = first_side
    for _ in range(PARAMS.clustering_steps):
        with_this_side = sums.loss_change(sums.of(side).leaf_means())
        with_other_side = sums.loss_change(sums.of(~side).leaf_means())
        side = with_this_side < with_other_side
    return side
