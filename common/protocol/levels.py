"""What each level of `--privacy` promises, in Gaussian differential privacy (Dong et al., 2022).

Noise of standard deviation σ on a sum that one subject moves by at most Δ is (Δ/σ)-GDP, and the
squares of these add up over a job, even if each is chosen in the light of the answers before.
"""

import math
from functools import cache
from statistics import NormalDist

from copac.common.settings.jobs import PRIVACY_EPSILON, JobSettings

STANDARD_MU, STANDARD_EPSILON = 2.0, 10.0
DELTAS = {"standard": 1e-5, "strict": 1e-6}
NAMING = 0.5  # the part of strict's δ that covers naming a category of one subject


def job_mu(settings: JobSettings) -> float:
    """The μ of all of a job's noised answers together; infinite if they are exact."""
    if settings.privacy == "strict":
        return mu_for(settings.privacy_epsilon or PRIVACY_EPSILON, (1 - NAMING) * DELTAS["strict"])
    return math.inf if settings.privacy == "exact" else STANDARD_MU


def deviation(bound: float, share: float, mu: float) -> float:
    """The noise that makes an answer spend this share of the budget μ²."""
    return 0.0 if mu == math.inf else bound / (mu * math.sqrt(share))


def site_part(sites: int) -> float:
    """The share of that deviation that each site adds, so that any k − 1 of them add it all."""
    return 1 / math.sqrt(max(sites - 1, 1))


def naming_threshold(columns: int, deviation: float, epsilon: float) -> float:
    """A noised count that a category of one subject passes only within its part of δ."""
    chance = NAMING * DELTAS["strict"] / (1 + math.exp(epsilon)) / columns
    return 1 - deviation * NormalDist().inv_cdf(chance)


def delta_at(epsilon: float, mu: float) -> float:
    """The least δ for which μ-GDP gives (ε, δ)-differential privacy."""
    tails = (math.erfc((epsilon / mu + side * mu / 2) / math.sqrt(2)) / 2 for side in (-1, 1))
    return next(tails) - math.exp(epsilon) * next(tails)


@cache
def mu_for(epsilon: float, delta: float) -> float:
    low, high = 0.0, 64.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if delta_at(epsilon, middle) <= delta else (low, middle)
    return low
