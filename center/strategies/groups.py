"""Personalized learning with no ε: one model for each group of sites that label alike."""

from copac.center.job import Goal, Job, mixture
from copac.center.registry import learn


async def learn_in_groups(job: Job, sites: list[str]) -> None:
    job.board.next_round()
    await learn(job, mixture({s: job.members[s].training_rows or 1 for s in sites}), Goal())
