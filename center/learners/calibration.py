"""Calibrates the models that a job ends with, on their sites' steering (validation) rows.

A vote has no probabilities, and a fit to hard rows, or to reweighted sites, has the wrong ones.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from copac.center.job import BudgetSpentError, Goal, Job
from copac.center.learners.blending import Prior, stack
from copac.center.learners.relay_sums import RelaySums
from copac.center.sites import OWN, LastSiteError, SiteLostError, Sites
from copac.common.models.model import Blend, Model, Vote, blend


@dataclass(frozen=True)
class CalibrationParams:
    weight: float = 0.7  # the first guess at what a model's scores should be multiplied by
    vote_weight: float = 3.0  # the same for a vote, whose margins lie between −1 and 1
    spread: float = 2.0  # the prior's standard deviation for the weight, over the first guess
    bias_spread: float = 1.0  # the prior's standard deviation for the bias
    steps: int = 4  # of Newton's method, at most


PARAMS = CalibrationParams()


async def calibrate(job: Job) -> None:
    """Puts a calibrated model in the place of each that the sites are to choose from."""
    models = job.sites.models_by_number()
    numbers = sorted({number for site in job.sites for number in job.finish[site].models})
    for done, number in enumerate(numbers):
        sites = job.sites.only(site for site in job.sites if number in job.finish[site].models)
        if not sites or models[number] is OWN:
            continue
        privacy = 1 / (len(numbers) - done)  # an equal share of what is left
        with suppress(BudgetSpentError, LastSiteError, SiteLostError):
            replacement = sites.send(await calibrated(job, sites, models[number], privacy))
            for site in sites:
                choices = job.finish[site].models
                choices[:] = [replacement if each == number else each for each in choices]


async def calibrated(job: Job, sites: Sites, model: Model, privacy: float) -> Model:
    """Returns a model with its scores rescaled and shifted.

    If a test or the worst site's error chose the model, it keeps its classes, and so gets no bias.
    """
    mixture = sites.mixture({site: job.members[site].rows() or 1 for site in sites})
    sums = RelaySums(job, mixture, Goal(last=True, privacy=privacy), few_numbers=True)
    tested = job.settings.epsilon is not None
    keeps_classes = tested or not all(job.finish[site].choose for site in sites)
    weight = PARAMS.vote_weight if isinstance(model, Vote) else PARAMS.weight
    prior = Prior(
        weights=np.array([weight]),
        spread=PARAMS.spread * weight,
        bias_spread=0.0 if keeps_classes else PARAMS.bias_spread,
        steps=PARAMS.steps,
    )
    weights, bias = await stack(sums, [model], prior)
    if tested:  # a site must still find in it the very model that passed
        return Blend([model], weights, bias)
    return blend([model], weights, bias)
