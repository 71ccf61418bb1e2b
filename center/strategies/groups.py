"""Personalized learning with no ε: one model for each group of sites that label alike.

All sites first learn a pilot model together. If `group_split.py` finds two sides among them, each
side learns a pilot of its own, and may split again. A group whose pilot was held back by a budget
then learns its final model with what is left.
"""

from dataclasses import dataclass

from copac.center.job import Delivery, Goal, Job, Learned
from copac.center.methods import learn
from copac.center.sites import Sites
from copac.center.strategies.group_split import groups_can_show, split_in_two
from copac.common.phrases import joined


@dataclass(frozen=True)
class GroupsParameters:
    """A pilot may only serve to find the groups, so it gets a small part of what is left."""

    pilot_bytes: float = 0.15  # of `--max-bytes`, for the pilots of all sites together
    pilot_privacy: float = 0.08  # of the privacy budget


PARAMS = GroupsParameters()
PILOT = Goal(last=True, privacy=PARAMS.pilot_privacy)
FINAL = Goal(last=True, privacy=1)


async def learn_in_groups(job: Job, sites: Sites) -> None:
    if len(sites) == 1:
        await learn_for_group(job, sites, FINAL, bytes_share=1)
        return
    if not groups_can_show(job, sites):
        job.note("The sites have too few rows, at this level of privacy, to look for groups.")
        await learn_for_group(job, sites, FINAL, bytes_share=1)
        return
    unfinished = await find_groups(job, sites)
    for i, group in enumerate(unfinished):
        if group:  # its sites may all have been lost
            sites_to_go = sum(len(later) for later in unfinished[i:])
            await learn_for_group(job, group, FINAL, bytes_share=len(group) / sites_to_go)


async def find_groups(job: Job, sites: Sites) -> list[Sites]:
    """Splits the sites for as long as they have sides, and gives each group a pilot model.

    Returns the groups that would get a better model from the rest of the budgets.
    """
    groups = [sites]
    found: list[list[str]] = []
    unfinished = []
    deepest = len(sites).bit_length()
    for depth in range(deepest + 1):
        next_groups: list[Sites] = []
        for group in groups:
            if len(group) > 1:  # a single site will train its own model anyway
                bytes_share = PARAMS.pilot_bytes * len(group) / len(sites)
                pilot = await learn_for_group(job, group, PILOT, bytes_share)
                if pilot and depth < deepest:
                    sides = await split_in_two(job, group, pilot.model)
                    if sides:
                        next_groups += sides
                        continue
                if not pilot or pilot.truncated or pilot.noised:
                    unfinished.append(group)
            found.append(sorted(group))
        groups = next_groups
    if len(found) > 1:
        named = "; ".join(map(joined, sorted(found)))
        job.note(f"The sites label differently, so they learned in groups: {named}.")
    return unfinished


async def learn_for_group(job: Job, group: Sites, goal: Goal, bytes_share: float) -> Learned | None:
    """Learns on the group's rows as if they were pooled, and delivers the model.

    It may spend a share of what is left of `--max-bytes`, and returns None if that is too little.
    """
    job.sites.next_round()
    with job.budget.keeping((1 - bytes_share) * job.budget.left):
        mixture = group.mixture({site: job.members[site].rows() or 1 for site in group})
        learned = await learn(job, mixture, goal)
        # Under noise the models before it were rough, and a site could prefer one only by chance.
        replaces_pilots = learned.noised and not learned.truncated
        job.deliver(learned.model, group, Delivery.ONLY if replaces_pilots else Delivery.FIRST)
        return learned
    job.truncated = True
    return None
