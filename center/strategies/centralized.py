"""Centralized Learning: Blum, Heinecke and Reyzin (2021), Algorithms 3 and 4.

Each round learns on a weighted mixture and doubles the weight of every site that fails
FAST-TEST. All sites end with one model, the majority or the mean of the rounds' models.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from copac.center.job import Goal, Job
from copac.center.methods import learn, training_plan
from copac.center.registry import strategy
from copac.center.sites import Sites
from copac.center.strategies.doubling import SampleDoubling
from copac.center.strategies.site_tests import Errors, all_pass, fast_test
from copac.common import pb
from copac.common.models.model import Model, Vote, blend
from copac.common.protocol.plan import plan, sends_rows
from copac.common.stats.schedule import paper_schedule

PLAN = plan(each=[pb.Metrics, pb.WorthTesting, pb.Test])
MOST_HALVINGS = 60  # of a site's weight against the heaviest, so that none is rounded to zero


@dataclass(frozen=True)
class CentralizedParameters:
    rounds: int = 12  # at most, with the practical constants
    rounds_per_doubling_of_sites: int = 2  # more
    noised_rounds: int = 4  # each of which has half of the privacy budget that is left
    fast_test_privacy: float = 0.25  # of what is left of the steering rows' budget
    patience: int = 3  # rounds in a row that may fail to lower the worst site's error
    # A round does not count against that if the failing sites had less weight than this in it.
    fair_weight: float = 1 / 8


PARAMS = CentralizedParameters()


@strategy("centralized", PLAN, uses_learner=True, sites_choose=False, regresses=False)
async def centralized(job: Job, sites: Sites) -> None:
    if job.settings.constants == "paper":
        await with_paper_constants(job, sites)
    else:
        await with_practical_constants(job, sites)


async def with_paper_constants(job: Job, sites: Sites) -> None:
    """Runs the algorithm as the paper states it."""
    schedule = paper_schedule(job.settings, len(job.members))
    goal = Goal(schedule.learn_to, schedule.delta)
    doublings: Counter[str] = Counter()  # of each site's weight
    models = []
    for _ in range(schedule.rounds):
        job.sites.next_round()
        learned = await learn(job, weighted_mixture(sites, doublings), goal)
        models.append(learned.model)
        job.deliver(majority(models), sites)  # should the byte budget end the rounds early
        (errors,) = await fast_test(
            job, sites, [learned.model], PARAMS.fast_test_privacy, schedule.test_at
        )
        doublings.update(site for site in errors if errors[site] > 3 * schedule.test_at / 4)


async def with_practical_constants(job: Job, sites: Sites) -> None:
    """Runs rounds while they help, and stops as soon as all sites pass TEST.

    After each round it tries the votes of the latest 1, 3, 5... models, and delivers the one that
    is best at its worst site, unless an earlier round's was clearly better.
    """
    epsilon = job.settings.epsilon or 0.0
    sample = SampleDoubling(job, learn, epsilon / 4 or None, job.settings.delta)
    doublings: Counter[str] = Counter()  # of each site's weight
    models: list[Model] = []
    earlier_errors: list[Errors] = []  # of each round's best vote
    rounds_without_gain = 0
    for _ in range(most_rounds(sites)):
        job.sites.next_round()
        mixture = weighted_mixture(sites, doublings)
        models.append(await sample.learn(mixture))
        if not any(job.finish[site].models for site in sites):
            job.deliver(models[0], sites)

        votes = [combined(job, models[-length:]) for length in range(1, len(models) + 1, 2)]
        errors_by_vote = await fast_test(job, sites, votes, PARAMS.fast_test_privacy)
        # Both go by the sites that are left, so that a dropout flatters no later vote.
        worst_errors = [worst_error(errors, sites) for errors in errors_by_vote]
        to_beat = min((worst_error(errors, sites) for errors in earlier_errors), default=math.inf)
        worst = min(worst_errors)
        best_vote = worst_errors.index(worst)
        earlier_errors.append(errors_by_vote[best_vote])
        if worst <= to_beat + epsilon / 4:
            job.deliver(votes[best_vote], sites)
            if epsilon and await all_pass(job, sites, votes[best_vote], errors_by_vote[best_vote]):
                job.passed = dict.fromkeys(sites, job.sites.round)
                return

        # The first vote is this round's model alone. Doubling every weight would change nothing,
        # so a site fails it only if its error is above the mixture's.
        errors = {site: errors_by_vote[0][site] for site in sites if site in errors_by_vote[0]}
        mean_error = sum(mixture[site] * errors[site] for site in errors) / sum(mixture.values())
        failing = [site for site in errors if errors[site] > max(mean_error + 1e-9, epsilon / 4)]
        doublings.update(failing)

        if worst < to_beat:
            rounds_without_gain = 0
        elif sum(mixture[site] for site in failing) >= PARAMS.fair_weight:
            rounds_without_gain += 1
        stalled = not failing or rounds_without_gain >= PARAMS.patience
        needs_rows = epsilon > 0 and (stalled or mean_error > epsilon / 2)
        doubled = needs_rows and sample.double()
        if stalled and not doubled:
            return


def most_rounds(sites: Sites) -> int:
    if sites.noised:
        return PARAMS.noised_rounds
    return PARAMS.rounds + PARAMS.rounds_per_doubling_of_sites * len(sites).bit_length()


def weighted_mixture(sites: Sites, doublings: Counter[str]) -> Sites:
    """Returns the mixture in which each site's weight has been doubled so many times."""
    most = max(doublings.values(), default=0)
    halvings = {site: min(most - doublings[site], MOST_HALVINGS) for site in sites}
    return sites.mixture({site: 2.0**-count for site, count in halvings.items()})


def worst_error(errors: Errors, sites: Sites) -> float:
    return max((errors[site] for site in sites if site in errors), default=0)


def majority(models: Sequence[Model]) -> Model:
    return models[0] if len(models) == 1 else Vote(models, [1] * len(models))


def combined(job: Job, models: Sequence[Model]) -> Model:
    """Returns the models' majority, or for the relay's models their mean score.

    Those give risks, which the mean keeps and a majority would lose.
    """
    if len(models) == 1 or sends_rows(training_plan(job.settings)):
        return majority(models)
    no_bias = 0 * job.family.constant
    return blend(models, [1 / len(models)] * len(models), no_bias)
