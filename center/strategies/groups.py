"""Personalized learning with no ε: one model for each group of sites that label alike.

All sites first learn together. If the shared model suits them all, their residuals are noise.
If some sites' residuals pull one way and the others' the opposite way, the two sides learn anew.
"""

import math
from contextlib import suppress

import numpy as np

from copac.center.job import Goal, Job, Learned
from copac.center.methods import learn
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.fitting.random_shapes import random_shape
from copac.common.models.model import Model
from copac.common.phrases import joined
from copac.common.protocol.levels import deviation
from copac.common.protocol.packing import pack_shape
from copac.common.protocol.plan import plan

PLAN = plan(each=(pb.SquaredResiduals, pb.GrowResidualTree, pb.ResidualSums))
PILOT_SHARE = 0.15  # of a byte budget, for a model that may only serve to find the groups
# Of what is left of the privacy budget: for that model, for ranking the sites, and for the test.
PILOT_PRIVACY, RANKING_PRIVACY, TEST_PRIVACY = 0.08, 0.01, 0.04
LEAVES = 16
RESIDUAL_BOUND, COUNT_SCALE = 1.0, 0.5  # under noise: of a subject's residual, and of its count
# The subjects that a typical site needs, in deviations of the test's noise, for groups to show
# in a shape that a site grew, and in a random one.
VISIBLE = {"standard": 24, "strict": 300}
# A split must explain this share of the squared residuals, and for each row this share of a
# constant model's loss.
MIN_SHARE, MIN_GAIN = 0.04, 0.006


async def learn_in_groups(job: Job, sites: Sites) -> None:
    if len(sites) == 1 or not testable(job, sites):
        await learn_with(job, sites, 1, Goal(last=True, privacy=1))
        return
    waiting, settled, unfinished = [sites], [], []
    for levels_left in reversed(range(len(sites).bit_length() + 1)):
        groups, waiting = waiting, []
        for group in groups:
            if len(group) > 1:  # a single site will train its own model anyway
                share = PILOT_SHARE * len(group) / len(sites)
                pilot = await learn_with(job, group, share, Goal(last=True, privacy=PILOT_PRIVACY))
                if pilot and levels_left and (sides := await split(job, group, pilot.model)):
                    waiting += sides
                    continue
                if not pilot or pilot.truncated or pilot.noised:
                    unfinished.append(group)
            settled.append(sorted(group))
    if len(settled) > 1:
        named = "; ".join(map(joined, sorted(settled)))
        job.note(f"The sites label differently, so they learned in groups: {named}.")
    for i, group in enumerate(unfinished):
        if group:
            await learn_with(
                job, group, len(group) / sum(map(len, unfinished[i:])), Goal(last=True, privacy=1)
            )


async def learn_with(job: Job, group: Sites, share: float, goal: Goal) -> Learned | None:
    """Learns on the group's rows as if pooled, with a share of what is left of `--max-bytes`."""
    job.sites.next_round()
    with job.budget.keeping((1 - share) * job.budget.left):
        mixture = group.mixture({site: job.members[site].rows() or 1 for site in group})
        learned = await learn(job, mixture, goal)
        # Under noise the models before it were rough, and a site could prefer one only by chance.
        job.deliver(learned.model, group, None if learned.noised and not learned.truncated else 0)
        return learned
    job.truncated = True
    return None


def subjects(job: Job, site: str) -> float:
    return max(job.members[site].subjects(job.members[site].rows()), 1)


def test_terms(job: Job, group: Sites) -> tuple[float, float, float]:
    """The bound on a subject's residual and count, the test's share, and the noise at each site."""
    bound, share = math.hypot(RESIDUAL_BOUND, COUNT_SCALE), TEST_PRIVACY * group.privacy_left()
    return bound, share, deviation(bound, share, group.mu)


def testable(job: Job, group: Sites) -> bool:
    """Whether the sites have the rows for groups to show through the privacy noise."""
    least = VISIBLE.get(job.settings.privacy or "", 0) * test_terms(job, group)[2]
    if not (enough := np.median([subjects(job, site) for site in group]) >= least):
        job.note("The sites have too few rows, at this level of privacy, to look for groups.")
    return bool(enough)


async def split(job: Job, group: Sites, model: Model) -> list[Sites]:
    """The group's two sides, if it has them."""
    schema, (bound, share, noise) = job.schema, test_terms(job, group)
    group.tell(pb.FindResiduals(model=group.number(model)))
    ranking = {"bound": RESIDUAL_BOUND**2, "share": RANKING_PRIVACY * group.privacy_left()}
    totals = await group.numbers(pb.SquaredResiduals(), 1, **ranking)
    misfits = {site: max(total[0], 0) / subjects(job, site) for site, total in totals.items()}
    typical = float(np.median([subjects(job, site) for site in misfits]))
    # The worst served site knows best where the model fails, if it has the rows to show it.
    seed = max(
        misfits, key=lambda site: misfits[site] * min(subjects(job, site) / typical, 1) ** 0.5
    )
    leaves = int(np.clip(typical / (12 * noise + 1), 2, LEAVES)) if noise else LEAVES
    shape = random_shape(schema, job.random, leaves)
    if job.settings.privacy != "strict":
        with suppress(SiteLostError):
            grown = group.only([seed]).each(
                pb.GrowResidualTree(leaves=leaves), pb.TreeShape, job.shape
            )
            shape = job.shape(seed, (await grown)[seed])
    query = pb.ResidualSums(shape=pack_shape(shape, schema), count_scale=COUNT_SCALE)
    replies = await group.numbers(query, shape.size, schema.outputs + 1, bound=bound, share=share)
    names, found = np.array(list(replies), object), np.array(list(replies.values()))
    residuals, counts = found[..., :-1], found[..., -1:].clip(0) / COUNT_SCALE
    rows = counts.sum(axis=(1, 2))
    # A different mix of classes is for each site's tuning to mend.
    means = residuals.sum(axis=1, keepdims=True) / np.maximum(rows, 1)[:, None, None]
    sums = np.stack(np.broadcast_arrays(residuals - means * counts, counts + noise), axis=1)
    side = two_means(sums, names == seed)
    gain = explained(sums[side]) + explained(sums[~side]) - explained(sums)
    squares = np.array([misfits[site] for site in names]) @ rows
    # By chance, each leaf and each site's choice of side explains about one row's worth, and the
    # noise of a site in a leaf.
    each = (
        squares / max(rows.sum(), 1)
        + schema.outputs * noise**2 / sums[:, 1].mean(axis=0).clip(1).mean()
    )
    least = max(MIN_SHARE * squares, MIN_GAIN * job.family.constant_loss * rows.sum())
    split = gain - 2 * (shape.size + len(names)) * each > least
    return [group.only(names[on]) for on in (side, ~side)] if split else []


def two_means(sums: Floats, side: Mask) -> Mask:
    """Lloyd's method: each site joins the side whose leaf values lower its squared loss more."""
    for _ in range(10):
        ours, theirs = (
            (sums[:, 1] * values**2 - 2 * sums[:, 0] * values).sum(axis=(1, 2))
            for values in (leaf_means(sums[side]), leaf_means(sums[~side]))
        )
        side = ours < theirs
    return side


def leaf_means(sums: Floats) -> Floats:
    residuals, rows = sums.sum(axis=0)
    return np.asarray(residuals / (rows + 1))


def explained(sums: Floats) -> float:
    """How far one value for each leaf would lower these sites' squared residuals."""
    return float((leaf_means(sums) * sums[:, 0].sum(axis=0)).sum())
