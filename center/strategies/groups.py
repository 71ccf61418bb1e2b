"""Personalized learning with no ε: one model for each group of sites that label alike.

`group_split.py` finds the groups, and there is usually one. Where there are several, all sites
first learn a rough model together, which is the job's shared model.
"""

from copac.center.job import Delivery, Goal, Job
from copac.center.methods import learn
from copac.center.privacy_budget import SIDE_SHARE
from copac.center.sites import Sites
from copac.center.strategies.group_split import find_groups, groups_can_show
from copac.common.models.model import Model
from copac.common.phrases import joined


async def learn_in_groups(job: Job, sites: Sites) -> None:
    job.sites.next_round()
    groups = await groups_of(job, sites)
    if len(groups) > 1:
        named = "; ".join(joined(sorted(group)) for group in sorted(groups, key=sorted))
        job.note(f"The sites label differently, so they learned in groups: {named}.")
        job.note("The figures are of each group's model. `shared.json` is a rough one for all.")
        rough = Goal(last=True, privacy=SIDE_SHARE)
        job.shared = await learn_for_group(job, sites, rough, SIDE_SHARE)
        # A site that is alone goes on from that model by itself.
        groups = [group for group in groups if len(group) > 1]
    for i, group in enumerate(groups):
        if group:  # its sites may all have been lost
            if job.shared:
                job.sites.next_round()
            sites_to_go = sum(len(later) for later in groups[i:])
            await learn_for_group(job, group, Goal(last=True, privacy=1), len(group) / sites_to_go)


async def groups_of(job: Job, sites: Sites) -> list[Sites]:
    if len(sites) == 1:
        return [sites]
    if not groups_can_show(job, sites):
        job.note("The sites have too few rows, at this level of privacy, to look for groups.")
        return [sites]
    with job.budget.keeping((1 - SIDE_SHARE) * job.budget.left):
        return await find_groups(job, sites)
    return [sites]


async def learn_for_group(job: Job, group: Sites, goal: Goal, bytes_share: float) -> Model | None:
    """Learns on the group's rows as if they were pooled, and delivers the model.

    It may spend a share of what is left of `--max-bytes`, and returns None if that is too little.
    """
    with job.budget.keeping((1 - bytes_share) * job.budget.left):
        mixture = group.mixture({site: job.members[site].rows() or 1 for site in group})
        learned = await learn(job, mixture, goal)
        # Under noise the models before it were rough, and a site could prefer one only by chance.
        replaces_others = learned.noised and not learned.truncated
        job.deliver(learned.model, group, Delivery.ONLY if replaces_others else Delivery.FIRST)
        if learned.noised:
            for site, share in mixture.items():
                job.finish[site].noised_share = share
        return learned.model
    job.truncated = True
    return None
