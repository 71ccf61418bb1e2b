"""Personalized learning with no ε: one model for each group of sites that label alike.

All sites first learn together. If the shared model suits them all, their residuals are noise.
If some sites' residuals pull one way and the others' the opposite way, the two sides learn anew.
"""

import numpy as np

from copac.center.job import Goal, Job, Learned
from copac.center.registry import learn
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.models.model import Model
from copac.common.phrases import joined
from copac.common.protocol.plan import plan

PLAN = plan(each=(pb.MeanSquaredResidual, pb.GrowResidualTree, pb.ResidualSums))
PILOT_SHARE = 0.15  # of a byte budget, for a model that may only serve to find the groups
# A split must explain this share of the squared residuals, and for each row this share of a
# constant model's loss.
MIN_SHARE, MIN_GAIN = 0.04, 0.006


async def learn_in_groups(job: Job, sites: Sites) -> None:
    if len(sites) == 1:
        await learn_with(job, sites, 1)
        return
    waiting, settled, unfinished = [sites], [], []
    for levels_left in reversed(range(len(sites).bit_length() + 1)):
        groups, waiting = waiting, []
        for group in groups:
            if len(group) > 1:  # a single site will train its own model anyway
                pilot = await learn_with(job, group, PILOT_SHARE * len(group) / len(sites))
                if pilot and levels_left and (sides := await split(job, group, pilot.model)):
                    waiting += sides
                    continue
                if not pilot or pilot.truncated:
                    unfinished.append(group)
            settled.append(sorted(group))
    if len(settled) > 1:
        named = "; ".join(map(joined, sorted(settled)))
        job.note(f"The sites label differently, so they learned in groups: {named}.")
    for i, group in enumerate(unfinished):
        await learn_with(job, group, len(group) / max(sum(map(len, unfinished[i:])), 1))


async def learn_with(job: Job, group: Sites, share: float) -> Learned | None:
    """Learns on the group's rows as if pooled, with a share of what is left of `--max-bytes`."""
    job.board.next_round()
    with job.budget.keeping((1 - share) * job.budget.left):
        mixture = group.mixture({site: job.members[site].rows() or 1 for site in group})
        learned = await learn(job, mixture, Goal())
        job.deliver(learned.model, group, rank=0)
        return learned
    job.truncated = True
    return None


async def split(job: Job, group: Sites, model: Model) -> list[Sites]:
    """The group's two sides, if it has them."""
    schema = job.schema
    group.tell(pb.FindResiduals(model=group.number(model)))
    misfits = await group.numbers(pb.MeanSquaredResidual(), 1)
    typical = np.median([job.members[site].rows() or 1 for site in misfits])
    # The worst served site knows best where the model fails, if it has the rows to show it.
    trust = {site: min(job.members[site].rows() / typical, 1) ** 0.5 for site in misfits}
    seed = max(misfits, key=lambda site: misfits[site][0] * trust[site])
    grown = await group.only([seed]).each(pb.GrowResidualTree(), pb.TreeShape, job.shape)
    shape, leaves = grown[seed].shape, job.shape(seed, grown[seed]).size
    replies = await group.numbers(pb.ResidualSums(shape=shape), 2, leaves, schema.outputs)
    names, sums = np.array(list(replies), object), np.array(list(replies.values()))
    sums[:, 1] = sums[:, 1].clip(0)
    side, rows = two_means(sums, names == seed), sums[:, 1, :, 0].sum(axis=1)
    gain = explained(sums[side]) + explained(sums[~side]) - explained(sums)
    squares = np.array([misfits[site][0] for site in names]).clip(0) @ rows
    # By chance, each leaf and each site's choice of side explains about one row's worth.
    chance = (leaves + len(names)) * squares / max(rows.sum(), 1)
    least = max(MIN_SHARE * squares, MIN_GAIN * job.loss.constant_loss * rows.sum())
    return [group.only(names[on]) for on in (side, ~side)] if gain - 2 * chance > least else []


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
