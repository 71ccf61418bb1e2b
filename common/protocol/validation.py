"""The terms of `--validate sites`: how many fits it adds, what they cost, and what they reveal.

A **fold** is one further fit, on all sites but one, and that site's test of its model.
"""

from copac.common import limits
from copac.common.errors import InputError
from copac.common.phrases import counted

FEWEST_SITES = 3  # so that masks cover each fold's sums, and a new site's range can be given
FOLDS_PART = 0.5  # of the job's privacy budget; the delivered model has the rest

OVERLAP = (
    "Their sums are exact and over overlapping sets of sites, so no mask protects a site: by "
    "subtraction the center can work out each site's own sums, even for a category or a leaf with "
    "fewer subjects than --min-group."
)
OWN_BUDGET = (
    "Together they spend a second standard job's privacy budget, so the delivered model has the "
    "noise that it would have without them."
)
SHARED_BUDGET = (
    "Together they spend half of the budget of --privacy-epsilon, so the delivered model has 1.4 "
    "times the noise that it would have without them."
)
PRIVACY_COSTS = {"exact": OVERLAP, "standard": OWN_BUDGET, "strict": SHARED_BUDGET}


def check_site_count(sites: int) -> None:
    """Raises unless a job has a number of sites that can be left out in turn."""
    if sites < FEWEST_SITES:
        raise InputError(
            f"--validate sites needs at least {FEWEST_SITES} sites, and this job has {sites}: "
            "train at some sites, and `copac evaluate` the model at another"
        )
    if sites > limits.VALIDATED_SITES:
        raise InputError(
            f"--validate sites fits a model for each site, and takes at most "
            f"{limits.VALIDATED_SITES} sites, not {sites:,}: train at some sites, and "
            "`copac evaluate` the model at the others"
        )


def validation_in_words(level: str, sites: int) -> list[str]:
    """Returns sentences on what the folds of a job with so many sites ask, cost and reveal."""
    figures = "exact" if level == "exact" else "noised"
    return [
        f"--validate sites adds {counted(sites, 'fit')}, each without one site, and the center "
        f"learns that site's own {figures} figures of the model on all of its rows.",
        f"Each site takes part in {sites - 1} of the fits, and so sends and receives up to about "
        f"{sites} times the bytes of one job.",
        PRIVACY_COSTS.get(level, OVERLAP),
    ]
