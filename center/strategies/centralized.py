"""Centralized Learning: Blum, Heinecke and Reyzin, Algorithms 3 and 4.

Each round learns on a weighted mixture and doubles the weight of every site that fails
FAST-TEST. All sites end with one model, the majority or the mean of the rounds' models.
"""

import math
from collections import Counter
from collections.abc import Sequence

from copac.center.job import Goal, Job
from copac.center.methods import learn, strategy, training_plan
from copac.center.sites import Sites
from copac.center.strategies.doubling import SampleDoubling
from copac.common import pb
from copac.common.fitting.metrics import Metrics
from copac.common.models.model import Model, Vote, blend
from copac.common.protocol.plan import plan, sends_rows
from copac.common.stats import bounds
from copac.common.stats.schedule import FAST_TEST_RISK, paper_schedule

PLAN = plan(each=(pb.Metrics, pb.WorthTesting, pb.Test))
ROUNDS = 12  # at most, and two more for each doubling of the sites
NOISED_ROUNDS = 4  # each of which has half of the privacy budget that is left
FAST_TEST_SHARE = 0.25  # of what is left of the steering rows' privacy budget
PATIENCE = 3  # rounds in a row that may fail to lower the worst site's error
LIGHT = 1 / 8  # failing sites with less weight than this have not had their turn yet


@strategy("centralized", PLAN, uses_learner=True, sites_choose=False, regresses=False)
async def centralized(job: Job, sites: Sites) -> None:
    run = in_fixed_rounds if job.settings.constants == "paper" else while_it_helps
    await run(job, sites)


async def in_fixed_rounds(job: Job, sites: Sites) -> None:
    schedule, models = paper_schedule(job.settings, len(job.members)), []
    goal, doublings = Goal(schedule.learn_to, schedule.delta), Counter[str]()
    for _ in range(schedule.rounds):
        job.sites.next_round()
        models.append((await learn(job, weighted(sites, doublings), goal)).model)
        job.deliver(majority(models), sites)
        (errors,) = await fast_test(job, sites, models[-1:], schedule.test_at)
        doublings.update(site for site in errors if errors[site] > 3 * schedule.test_at / 4)


async def while_it_helps(job: Job, sites: Sites) -> None:
    """Keeps the vote, of however many of the latest rounds, that is best at its worst site."""
    epsilon = job.settings.epsilon or 0.0
    doubling = SampleDoubling(job, learn, epsilon / 4 or None, job.settings.delta)
    doublings, models, idle = Counter[str](), [], 0
    history: list[dict[str, float]] = []  # each round's best vote's errors
    for _ in range(NOISED_ROUNDS if sites.noised else ROUNDS + 2 * len(sites).bit_length()):
        job.sites.next_round()
        models.append(await doubling.learn(weights := weighted(sites, doublings)))
        if not any(job.finish[site].models for site in sites):
            job.deliver(models[0], sites)
        votes = [combined(job, models[-length:]) for length in range(1, len(models) + 1, 2)]
        errors, *_ = tests = await fast_test(job, sites, votes)
        # Both go by the sites that are left, so that a dropout flatters no later vote.
        worst, best = min((worst_of(test, sites), i) for i, test in enumerate(tests))
        lowest = min((worst_of(test, sites) for test in history), default=math.inf)
        history.append(tests[best])
        if worst <= lowest + epsilon / 4:
            job.deliver(votes[best], sites)
            if epsilon and await all_pass(sites, votes[best]):
                job.passed = dict.fromkeys(sites, job.sites.round)
                return
        errors = {site: errors[site] for site in sites if site in errors}
        mean = sum(weights[site] * errors[site] for site in errors) / sum(weights.values())
        # Doubling every weight would change nothing, so only a site above the mean fails.
        behind = [site for site in errors if errors[site] > max(mean + 1e-9, epsilon / 4)]
        doublings.update(behind)
        idle = 0 if worst < lowest else idle + (sum(weights[site] for site in behind) >= LIGHT)
        stalled = not behind or idle >= PATIENCE
        doubled = epsilon > 0 and (stalled or mean > epsilon / 2) and doubling.double()
        if stalled and not doubled:
            return


def weighted(sites: Sites, doublings: Counter[str]) -> Sites:
    most = max(doublings.values(), default=0)
    return sites.mixture({site: 2.0 ** max(doublings[site] - most, -60) for site in sites})


def worst_of(errors: dict[str, float], sites: Sites) -> float:
    return max((errors[site] for site in sites if site in errors), default=0)


def majority(models: Sequence[Model]) -> Model:
    return models[0] if len(models) == 1 else Vote(models, [1] * len(models))


def combined(job: Job, models: Sequence[Model]) -> Model:
    """The relay's models give risks, which their mean score keeps and a majority would lose."""
    if len(models) == 1 or sends_rows(training_plan(job.settings)):
        return majority(models)
    return blend(models, [1 / len(models)] * len(models), 0 * job.family.constant)


async def fast_test(
    job: Job, sites: Sites, models: Sequence[Model], sized_for: float | None = None
) -> list[dict[str, float]]:
    """Each model's clean steering error, at each site that has the rows to tell."""
    noise, numbers = {s: job.members[s].noise for s in sites}, [*map(sites.send, models)]
    queries = {site: pb.Metrics(models=numbers, max_loss=0) for site in sites}
    for site in sites if sized_for else ():
        queries[site].rows = bounds.rows_to_tell(sized_for, noise[site], FAST_TEST_RISK)
    terms = {
        "bound": math.sqrt(2 * len(models)),
        "share": sites.privacy_left(steering=True) * FAST_TEST_SHARE,
    }
    totals = await sites.numbers(queries, len(models), 3, **terms)
    if sites.noised:  # how many subjects steer is known, and a noised count would only blur it
        for site, found in totals.items():
            member = job.members[site]
            found[:, 0] = member.subjects(member.rows(queries[site].rows or None, "steering"))
    return [
        {
            s: bounds.clean(Metrics.of(t[i]).error, noise[s])
            for s, t in totals.items()
            if t[i, 0] > 0
        }
        for i in range(len(models))
    ]


async def all_pass(sites: Sites, model: Model) -> bool:
    """Tests a model. Who passed must not steer later rounds, so it is not returned."""
    for query in (pb.WorthTesting, pb.Test):
        verdicts = await sites.each(query(model=sites.number(model)), pb.Verdict)
        if not all(verdict.passed for verdict in verdicts.values()):
            return False
    return True
