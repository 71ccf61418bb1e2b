"""Finds groups of sites that label like rows differently.

1. Every site sums its labels, and counts its rows, in the leaves of some small shapes.
2. Each site's own mean label is taken out, which leaves the effect of each leaf at that site.
3. The sites are clustered into two sides by those effects.
4. The split stands if the two sides' effects point different ways, by more than chance or a
   difference in their rows could explain. Each side may then split again, on the same sums.

A site with a higher or lower rate has larger or smaller effects, but they point the same way.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from copac.center.job import Job
from copac.center.privacy_budget import SIDE_SHARE
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.fitting.shape_search import ShapeSearch
from copac.common.models.model import Forest
from copac.common.protocol.levels import deviation
from copac.common.protocol.packing import pack_shape
from copac.common.protocol.plan import plan


@dataclass(frozen=True)
class SplitParameters:
    steps: int = 2  # each takes a round trip, and learns from those before which columns matter
    shapes_per_step: int = 16
    leaves: int = 4
    count_scale: float = 0.5  # what a subject adds to its leaf's count, beside a residual of 1
    like_correlation: float = 0.5  # effects that agree at least this well point the same way
    rows_per_noise: float = 5  # that a typical site needs in a leaf, for the test to be worth it


PARAMS = SplitParameters()
SPLIT_PLAN = plan(each=[pb.ResidualSums])
STEP_BOUND = math.hypot(1, PARAMS.count_scale) * math.sqrt(PARAMS.shapes_per_step)


@dataclass(frozen=True)
class LeafEffects:
    """Some sites' sums in the leaves of all the shapes, end to end."""

    names: list[str]
    residuals: Floats  # from each site's own mean, of shape (sites, leaves, outputs)
    counts: Floats  # of shape (sites, leaves, 1)
    shapes: int
    variance: float  # of a row's residual, in one output
    noise: float  # the standard deviation of the privacy noise in a site's sum

    def of(self, side: Mask) -> "LeafEffects":
        names = [name for name, is_in in zip(self.names, side, strict=True) if is_in]
        return replace(self, names=names, residuals=self.residuals[side], counts=self.counts[side])

    @property
    def rows(self) -> Floats:
        """Each leaf's rows at all these sites, raised so that a leaf of few weighs little."""
        return np.asarray(self.counts.sum(axis=0) + self.noise * math.sqrt(len(self.names)) + 1)

    @property
    def means(self) -> Floats:
        return np.asarray(self.residuals.sum(axis=0) / self.rows)

    @property
    def mean_variances(self) -> Floats:
        """The variance of each of the `means`, from chance and from the noise."""
        return np.asarray((self.variance + len(self.names) * self.noise**2 / self.rows) / self.rows)

    def misfit(self, means: Floats) -> Floats:
        """Returns each site's squared residuals from these means, but for a constant."""
        return np.asarray((self.counts * means**2 - 2 * self.residuals * means).sum(axis=(1, 2)))


def step_share(sites: Sites) -> float:
    return SIDE_SHARE * sites.privacy_left(pb.PART_TRAINING) / PARAMS.steps


def groups_can_show(job: Job, sites: Sites) -> bool:
    """Tells whether a typical site's leaves would have the subjects to show through the noise."""
    members = [job.members[site] for site in sites]
    subjects = np.median([member.subjects(member.rows()) for member in members])
    noise = deviation(STEP_BOUND, step_share(sites), sites.mu)
    return bool(subjects / PARAMS.leaves >= PARAMS.rows_per_noise * noise)


async def find_groups(job: Job, sites: Sites) -> list[Sites]:
    """Returns the groups of the sites, of which there is usually one."""
    effects = await measure_effects(job, sites)
    return [sites.only(names) for names in divide(effects)]


async def measure_effects(job: Job, sites: Sites) -> LeafEffects:
    share = step_share(sites)
    noise = deviation(STEP_BOUND, share, sites.mu)
    variance = float(job.family.constant_hessian.mean())
    search = ShapeSearch(job.schema, job.random)
    sites.tell(pb.FindResiduals(model=sites.send(Forest(job.family.constant))))
    residuals: dict[str, list[Floats]] = {site: [] for site in sites}
    counts: dict[str, list[Floats]] = {site: [] for site in sites}
    for _ in range(PARAMS.steps):
        shapes = search.next_shapes(PARAMS.shapes_per_step, PARAMS.leaves)
        query = pb.ResidualSums(
            shapes=[pack_shape(shape, job.schema) for shape in shapes],
            count_scale=PARAMS.count_scale,
        )
        size = (len(shapes), shapes[0].size, job.schema.outputs + 1)
        replies = await sites.numbers(query, *size, bound=STEP_BOUND, share=share)
        for site, sums in replies.items():
            rows = sums[..., -1:].clip(0) / PARAMS.count_scale
            counts[site].append(rows)
            residuals[site].append(centred(sums[..., :-1], rows))

        # To the search, each site's outputs are further outputs of the same leaves.
        gradients = np.concatenate([residuals[site][-1] for site in replies], axis=2)
        hessians = variance * np.concatenate([counts[site][-1] for site in replies], axis=2)
        hessians = hessians.repeat(job.schema.outputs, axis=2)
        search.learn(list(np.stack([gradients, hessians], axis=1)), noise)

    names = list(sites)
    return LeafEffects(
        names,
        residuals=np.reshape([residuals[site] for site in names], (len(names), -1, size[2] - 1)),
        counts=np.reshape([counts[site] for site in names], (len(names), -1, 1)),
        shapes=PARAMS.steps * PARAMS.shapes_per_step,
        variance=variance,
        noise=noise,
    )


def centred(residuals: Floats, counts: Floats) -> Floats:
    """Takes a site's mean out of its residuals, which have the shape (shapes, leaves, outputs)."""
    means = residuals.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True).clip(1)
    return np.asarray(residuals - means * counts)


def divide(effects: LeafEffects) -> list[list[str]]:
    """Splits the sites in two for as long as their sides disagree."""
    side = two_means(effects)
    first = effects.of(side)
    second = effects.of(~side)
    if first.names and second.names and disagree(first, second):
        return divide(first) + divide(second)
    return [effects.names]


def two_means(effects: LeafEffects) -> Mask:
    """Clusters the sites by Lloyd's method, from the first principal axis of their differences."""
    departures = (effects.residuals - effects.counts * effects.means) / np.sqrt(effects.rows)
    axes, _, _ = np.linalg.svd(departures.reshape(len(departures), -1), full_matrices=False)
    side: Mask = axes[:, 0] > 0
    tried = set()
    while side.tobytes() not in tried:
        tried.add(side.tobytes())
        side = effects.misfit(effects.of(side).means) < effects.misfit(effects.of(~side).means)
    return side


def disagree(first: LeafEffects, second: LeafEffects) -> bool:
    """Tells whether two sides' effects point different ways, on rows that both have.

    All the terms are sums of squares of the labels, in an average shape.
    """
    rows = first.rows + second.rows
    overlap = first.rows * second.rows / rows / first.shapes

    def strength(side: LeafEffects) -> float:
        return math.sqrt(max((overlap * (side.means**2 - side.mean_variances)).sum(), 0))

    agreement = (overlap * first.means * second.means).sum()
    disagreement = 2 * (PARAMS.like_correlation * strength(first) * strength(second) - agreement)

    # By chance, each leaf and each site's choice of side explains the variance of one difference.
    # The shapes share their rows, but not their noise.
    leaves = len(rows) / first.shapes
    sampling = first.variance
    noise = (overlap * (first.mean_variances + second.mean_variances)).sum() / leaves - sampling
    choices = leaves + len(first.names) + len(second.names)
    outputs = first.residuals.shape[2]
    chance = choices * math.sqrt(outputs) * (sampling + noise / math.sqrt(first.shapes))

    # Sides whose rows fall in different leaves have different rows within a leaf, too. That is
    # taken to explain as much of the labels as the leaves explain of the sides.
    overlap_if_alike = first.rows.sum() * second.rows.sum() / rows.sum() / first.shapes
    by_rows = (overlap_if_alike - overlap.sum()) * first.variance * outputs
    return bool(disagreement > chance + by_rows)
