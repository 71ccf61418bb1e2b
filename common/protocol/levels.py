"""What each level of `--privacy` promises, in Gaussian differential privacy (Dong et al., 2022).

Noise of standard deviation σ on a sum that one subject moves by at most Δ is (Δ/σ)-GDP, and the
squares of these add up over a job, even if each is chosen in the light of the answers before.
"""

import math
from functools import cache
from statistics import NormalDist

from copac.common.protocol.validation import FOLDS_PART
from copac.common.settings.base import PRIVACY_EPSILON, JobSettings
from copac.common.settings.train import has_folds

STANDARD_MU = 2.0
PRIVACY_LIMIT = 2  # a player's default, in standard jobs; `make audit` shows what more give away
DELTAS = {"standard": 1e-5, "strict": 1e-6}
NAMING_PART = 0.5  # the part of strict's δ that covers naming a category of one subject
LARGEST_MU = 64.0  # above the μ of any ε that a job can ask for
BISECTIONS = 60  # which find μ or ε to double precision
LARGEST_EXPONENT = 700  # that double precision holds


def job_mu(settings: JobSettings) -> float:
    """Returns the μ of all of a job's noised answers together; infinite if they are exact."""
    return level_mu(settings.privacy, settings.privacy_epsilon, has_folds(settings))


def level_mu(level: str | None, epsilon: float | None, with_folds: bool = False) -> float:
    """Returns the μ of a job with this `--privacy` and `--privacy-epsilon`.

    A standard job's folds have a budget beside its own. A strict job's are within its ε.
    """
    if level == "exact":
        return math.inf
    if level == "strict":
        return mu_for(epsilon or PRIVACY_EPSILON, (1 - NAMING_PART) * DELTAS["strict"])
    return STANDARD_MU / math.sqrt(1 - FOLDS_PART) if with_folds else STANDARD_MU


def stated_epsilon(mu: float) -> float:
    """Returns the ε that a μ gives at the standard level's δ, rounded up to a tenth."""
    return math.ceil(10 * epsilon_for(mu, DELTAS["standard"])) / 10


def deviation(bound: float, share: float, mu: float) -> float:
    """Returns the standard deviation of noise at which an answer spends this share of μ²."""
    if mu == math.inf:
        return 0.0
    return bound / (mu * math.sqrt(share))


def site_part(sites: int) -> float:
    """Returns the part of that deviation that each site adds, so that all but one add it all."""
    return 1 / math.sqrt(max(sites - 1, 1))


def naming_threshold(columns: int, deviation: float, epsilon: float) -> float:
    """Returns a noised count that a category of one subject passes only within its part of δ."""
    chance = NAMING_PART * DELTAS["strict"] / (1 + math.exp(epsilon)) / columns
    return 1 - deviation * NormalDist().inv_cdf(chance)


def delta_at(epsilon: float, mu: float) -> float:
    """Returns the least δ for which μ-GDP gives (ε, δ)-differential privacy.

    δ = Φ(-ε/μ + μ/2) - exp(ε) Φ(-ε/μ - μ/2).
    """
    first = _upper_tail(epsilon / mu - mu / 2)
    second = _upper_tail(epsilon / mu + mu / 2)
    return first - math.exp(min(epsilon, LARGEST_EXPONENT)) * second  # which can only raise δ


def _upper_tail(z: float) -> float:
    """Returns Φ(-z). Far out in the tail, `NormalDist.cdf` would round it to 0."""
    return math.erfc(z / math.sqrt(2)) / 2


@cache
def mu_for(epsilon: float, delta: float) -> float:
    """Returns the largest μ that gives (ε, δ)-differential privacy.

    It bisects, and so never errs on the high side. SciPy's root finders are slow to import.
    """
    low, high = 0.0, LARGEST_MU
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if delta_at(epsilon, middle) <= delta:
            low = middle
        else:
            high = middle
    return low


def epsilon_for(mu: float, delta: float) -> float:
    """Returns the least ε for which μ-GDP gives (ε, δ)-differential privacy. It errs high."""
    if mu == 0:
        return 0.0
    low = 0.0
    high = mu * (mu / 2 - NormalDist().inv_cdf(delta))  # where the first term alone is δ
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if delta_at(middle, mu) <= delta:
            high = middle
        else:
            low = middle
    return high
