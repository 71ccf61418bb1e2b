"""Personalized learning with no ε: one model for each group of sites that label alike.

All sites first learn together. If the shared model suits them all, their residuals are noise.
If some sites' residuals pull one way and the others' the opposite way, the two sides learn anew.
"""

import math

import numpy as np

from copac.center.job import Goal, Job, Learned, mixture
from copac.center.learners.relay_sites import Purse, ask_sums, sums_of
from copac.center.registry import learn
from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.errors import require
from copac.common.phrases import joined
from copac.common.protocol.packing import unpack_shape

PILOT_SHARE = 0.15  # of a byte budget, for a model that may only serve to find the groups
# A split must explain this share of the squared residuals, and so much of them for each row.
LEAST_SHARE, LEAST_GAIN = 0.04, 0.004


async def learn_in_groups(job: Job, sites: list[str]) -> None:
    if len(sites) == 1:
        await learn_with(job, sites, 1)
        return
    waiting, settled, unfinished = [sites], [], []
    for levels_left in reversed(range(len(sites).bit_length() + 1)):
        groups, waiting = waiting, []
        for group in groups:
            if len(group) == 1:  # it will train its own model anyway
                settled.append(group)
                continue
            learned = await learn_with(job, group, PILOT_SHARE * len(group) / len(sites))
            if levels_left and (sides := await split(job, group)):
                waiting += sides
                continue
            settled.append(group)
            if learned.can_grow and job.board.bytes_left < math.inf:
                unfinished.append(group)
    if len(settled) > 1:
        named = "; ".join(joined(group) for group in sorted(settled))
        job.notes.append(f"The sites label differently, so they learned in groups: {named}.")
    for i, group in enumerate(unfinished):
        await learn_with(job, group, len(group) / sum(map(len, unfinished[i:])))


async def learn_with(job: Job, group: list[str], share: float) -> Learned:
    """Learns on the group's rows as if pooled, with a share of what is left of `--max-bytes`."""
    purse, left = job.state(Purse), job.board.bytes_left
    purse.kept_back = (1 - share) * left if left < math.inf else 0
    job.board.next_round()
    try:
        return await learn(
            job, mixture({s: job.members[s].training_rows or 1 for s in group}), Goal()
        )
    finally:
        purse.kept_back = 0


async def split(job: Job, group: list[str]) -> list[list[str]]:
    """The group's two sides, if it has them."""
    replies = await job.board.ask(
        pb.FindMisfit(),
        group,
        pb.Misfit,
        lambda _, r: require(r.mean_square >= 0, "a wrong misfit"),
    )
    misfits = np.array([reply.mean_square for reply in replies.values()])
    sizes = np.array([job.members[site].training_rows or 1 for site in group])
    # The worst served site knows best where the model fails, if it has the rows to show it.
    seed = int((misfits * np.sqrt(np.minimum(sizes / np.median(sizes), 1))).argmax())
    sprouts = await job.board.ask(
        pb.GrowDissent(), [group[seed]], pb.Sprout, lambda _, r: unpack_shape(r.shape, job.schema)
    )
    shape = sprouts[group[seed]].shape
    leaves = unpack_shape(shape, job.schema).size
    answers = await ask_sums(job, pb.SumResiduals(shape=shape), group, leaves)
    sums = np.array([sums_of(answer, leaves, job.schema) for answer in answers])
    side = two_means(sums, seed)
    rows = sums[:, 1, :, 0].sum(axis=1)
    gain = explained(sums[side]) + explained(sums[~side]) - explained(sums)
    squares = misfits @ rows
    # By chance, each leaf and each site's choice of side explains about one row's worth.
    chance = (leaves + len(group)) * squares / max(rows.sum(), 1)
    if gain - 2 * chance <= max(LEAST_SHARE * squares, LEAST_GAIN * rows.sum()):
        return []
    return [[s for s, on in zip(group, mask, strict=True) if on] for mask in (side, ~side)]


def two_means(sums: Floats, seed: int) -> Mask:
    """Lloyd's method: each site joins the side whose leaf values lower its squared loss more."""
    side: Mask = np.arange(len(sums)) == seed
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
