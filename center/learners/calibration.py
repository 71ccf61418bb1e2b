"""Calibrates the models that a job ends with, on the steering rows of their sites.

A vote has no probabilities, and a fit to hard rows, or to reweighted sites, has the wrong ones.
"""

from contextlib import suppress

import numpy as np

from copac.center.job import BudgetSpentError, Goal, Job
from copac.center.learners.blending import Prior, stack
from copac.center.learners.relay_sums import RelaySums
from copac.center.sites import OWN, SiteLostError, Sites
from copac.common.models.model import Blend, Model, Vote, blend

WEIGHT, VOTE_WEIGHT = 0.7, 3.0  # first guesses: a vote's margins lie between −1 and 1
SPREAD, BIAS_SPREAD, STEPS = 2.0, 1.0, 4


async def calibrate(job: Job) -> None:
    """Puts a calibrated model in the place of each that the sites are to choose from."""
    models = job.sites.models_by_number()
    wanted = sorted({number for site in job.sites for number in job.finish[site].models})
    for done, number in enumerate(wanted):
        sites = job.sites.only(site for site in job.sites if number in job.finish[site].models)
        if sites and models[number] is not OWN:
            with suppress(BudgetSpentError, SiteLostError):
                model = await calibrated(job, sites, models[number], 1 / (len(wanted) - done))
                better = sites.send(model)
                for site in sites:
                    chosen = job.finish[site].models
                    chosen[:] = [better if n == number else n for n in chosen]


async def calibrated(job: Job, sites: Sites, model: Model, privacy: float) -> Model:
    """It keeps its classes, and so gets no bias, if a test or the worst site's error chose it."""
    mixture = sites.mixture({site: job.members[site].rows() or 1 for site in sites})
    sums = RelaySums(job, mixture, Goal(last=True, privacy=privacy))
    free = job.settings.epsilon is None and all(job.finish[site].choose for site in sites)
    weight = VOTE_WEIGHT if isinstance(model, Vote) else WEIGHT
    prior = Prior(np.array([weight]), SPREAD * weight, BIAS_SPREAD * free, STEPS)
    weights, bias = await stack(sums, [model], prior)
    return (Blend if job.settings.epsilon else blend)([model], weights, bias)
