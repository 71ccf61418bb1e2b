"""Centralized Learning: Blum, Heinecke and Reyzin, Algorithms 3 and 4.

Each round learns on a weighted mixture and doubles the weight of every site that fails
FAST-TEST. All sites end with one model, a majority vote of the rounds' models.
"""

import math
from collections import Counter
from collections.abc import Sequence

from copac.center.job import Goal, Job, Mixture, mixture
from copac.center.registry import learn, strategy
from copac.center.strategies.doubling import SampleDoubling
from copac.common import pb
from copac.common.errors import require
from copac.common.stats import bounds
from copac.common.stats.schedule import paper_schedule

PATIENCE = 3  # rounds in a row that may fail to lower the worst site's error
LIGHT = 1 / 8  # failing sites with less weight than this have not had their turn yet


@strategy("centralized", uses_learner=True, sites_choose=False)
async def centralized(job: Job, sites: list[str]) -> None:
    run = in_fixed_rounds if job.settings.constants == "paper" else while_it_helps
    await run(job, sites)


async def in_fixed_rounds(job: Job, sites: list[str]) -> None:
    plan = paper_schedule(job.settings, len(job.members))
    doublings: Counter[str] = Counter()
    for done in range(plan.rounds):
        job.board.next_round()
        await learn(job, weighted(sites, doublings), Goal(plan.learn_to, plan.delta))
        errors = (await fast_test(job, sites, done, [1]))[1]
        doublings.update(site for site in errors if errors[site] > 3 * plan.test_at / 4)
        await job.board.ask(pb.Elect(length=done + 1), sites, pb.Prospect)


async def while_it_helps(job: Job, sites: list[str]) -> None:
    """Keeps the vote, of however many of the latest rounds, that is best at its worst site."""
    epsilon = job.settings.epsilon or 0.0
    effort = SampleDoubling(job, learn, epsilon / 4 or None, job.settings.delta)
    doublings: Counter[str] = Counter()
    lowest, idle = math.inf, 0
    for done in range(12 + 2 * len(sites).bit_length()):
        job.board.next_round()
        weights = weighted(sites, doublings)
        await effort.learn(weights)
        votes = await fast_test(job, sites, done, range(1, done + 2, 2))
        worst, length = min((max(votes[n].values(), default=0), n) for n in votes)
        if worst <= lowest + epsilon / 4 and await all_pass(job, sites, length):
            job.passed = dict.fromkeys(sites, job.board.round)
            return
        errors = votes[1]
        mean = sum(weights[site] * errors[site] for site in errors)
        # Doubling every weight would change nothing, so only a site above the mean fails.
        behind = [site for site in errors if errors[site] > max(mean + 1e-9, epsilon / 4)]
        doublings.update(behind)
        idle = 0 if worst < lowest else idle + (sum(weights[site] for site in behind) >= LIGHT)
        lowest = min(lowest, worst)
        stalled = not behind or idle >= PATIENCE
        doubled = epsilon > 0 and (stalled or mean > epsilon / 2) and effort.double()
        if stalled and not doubled:
            return


def weighted(sites: list[str], doublings: Counter[str]) -> Mixture:
    most = max(doublings.values(), default=0)
    return mixture({site: 2.0 ** max(doublings[site] - most, -60) for site in sites})


async def fast_test(
    job: Job, sites: list[str], place: int, lengths: Sequence[int]
) -> dict[int, dict[str, float]]:
    """The clean steering error of each vote, at each site that has the rows to tell."""

    def check(site: str, reply: pb.Appraisal) -> None:
        require(len(reply.errors) in (0, len(lengths)), "an appraisal of other votes")
        require(all(0 <= error <= 1 for error in reply.errors), "an error out of range")

    post = pb.Enrol(place=place, lengths=lengths)
    replies = await job.board.ask(post, sites, pb.Appraisal, check)
    return {
        length: {
            site: bounds.clean(reply.errors[i], job.members[site].noise)
            for site, reply in replies.items()
            if reply.errors
        }
        for i, length in enumerate(lengths)
    }


async def all_pass(job: Job, sites: list[str], length: int) -> bool:
    """Elects a vote and tests it. Who passed must not steer later rounds, so it is not returned."""
    prospects = await job.board.ask(pb.Elect(length=length), sites, pb.Prospect)
    if not all(prospect.hopeful for prospect in prospects.values()):
        return False
    verdicts = await job.board.ask(pb.Test(), sites, pb.Verdict)
    return all(verdict.passed for verdict in verdicts.values())
