"""The center's half of the tests in Blum, Heinecke and Reyzin (2021).

TEST reads a site's certificate rows, and FAST-TEST its steering rows, the validation rows. At a
site with label noise they are CN-TEST and CN-FAST-TEST. Under noise, the center decides TEST
itself, from noised counts.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

from copac.center.job import Delivery, Job
from copac.center.noised_tests import run_tests
from copac.center.sites import Sites
from copac.common import pb
from copac.common.fitting.metrics import Metrics
from copac.common.models.model import Model
from copac.common.stats import bounds
from copac.common.stats.schedule import FAST_TEST_RISK

Errors: TypeAlias = dict[str, float]
"""One model's error at each of some sites."""


async def test(job: Job, sites: Sites, model: Model) -> Sites:
    """Runs TEST. The sites that pass are finished, and the others are returned."""
    job.deliver(model, sites, Delivery.LAST)  # an earlier model was made by more sites
    if job.noised_tests:
        tests = job.noised_tests
        hopeful = [site for site in sites if tests[site].could_pass()]
        await run_tests(tests, sites, dict.fromkeys(hopeful, model))
        passed = [site for site in sites if tests[site].passed(model)]
    else:
        verdicts = await sites.each(pb.Test(model=sites.number(model)), pb.Verdict)
        passed = [site for site, verdict in verdicts.items() if verdict.passed]
    job.passed |= dict.fromkeys(passed, job.sites.round)
    return sites.only(sites.keys() - job.passed.keys())


async def all_pass(job: Job, sites: Sites, model: Model, steering_errors: Errors) -> bool:
    """Runs TEST if every site expects to pass it, and returns whether all did.

    Who passed must not steer later rounds, so that is not returned.
    """
    if job.noised_tests:
        tests = job.noised_tests
        if not all(tests[site].could_pass(steering_errors.get(site, 0)) for site in sites):
            return False
        await run_tests(tests, sites, dict.fromkeys(sites, model))
        return all(tests[site].passed(model) for site in sites)
    for query in (pb.WorthTesting, pb.Test):
        verdicts = await sites.each(query(model=sites.number(model)), pb.Verdict)
        if not all(verdict.passed for verdict in verdicts.values()):
            return False
    return True


async def fast_test(
    job: Job, sites: Sites, models: Sequence[Model], privacy: float, epsilon: float | None = None
) -> list[Errors]:
    """Returns each model's clean steering error, at each site that has the rows to tell.

    It spends the part `privacy` of what the steering rows have left. Given an `epsilon`, a site
    reads as many rows as the paper's FAST-TEST needs for it.
    """
    members = job.members
    numbers = [sites.send(model) for model in models]
    queries = {site: pb.Metrics(models=numbers, max_loss=0) for site in sites}
    if epsilon:
        for site, query in queries.items():
            query.rows = bounds.rows_to_tell(epsilon, members[site].noise, FAST_TEST_RISK)
    # For each model, a subject adds 1 to the count, 0 to the loss, and at most 1 to the errors.
    bound = math.sqrt(2 * len(models))
    share = sites.privacy_left(pb.PART_STEERING) * privacy
    replies = await sites.numbers(queries, len(models), 3, bound=bound, share=share)

    errors: list[Errors] = [{} for _ in models]
    for site, by_model in replies.items():
        member = members[site]
        if sites.noised:  # how many subjects steer is known, and a noised count would only blur it
            by_model[:, 0] = member.subjects(member.rows(queries[site].rows or None, "steering"))
        for model_errors, totals in zip(errors, by_model, strict=True):
            if totals[0] > 0:
                model_errors[site] = bounds.clean(Metrics.of(totals).error, member.noise)
    return errors
