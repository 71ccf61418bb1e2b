"""States the guarantee of privacy in plain words, for a site's people and for a report's reader."""

import math
from collections.abc import Sequence

from copac.common import pb
from copac.common.protocol import levels
from copac.common.settings.base import PRIVACY_EPSILON

TRUST = (
    "This job is exact: it adds no noise, so whoever knows all other rows can learn about a "
    "subject. It has no differential privacy, and rests on trust in the analyst."
)
ROWS = (
    "This job sends rows, and its figures are exact. It has no differential privacy, and rests on "
    "trust in whoever sees those rows."
)
TWICE = (
    "That is for adding or removing one subject. A changed record counts twice, as one removal and "
    "one addition."
)
OUTSIDE = (
    "Outside it are the table's outline, exact jobs, jobs that send rows, and jobs that ran under "
    "release 0.2.0 or earlier."
)


def guarantee_in_words(
    stages: Sequence[pb.Settings] = (), sends_rows: bool = False, limit: float | None = None
) -> list[str]:
    """Returns sentences that state what a job guarantees, and what a site's whole limit does.

    `stages` has the job's settings, or those of each of its stages; with none, no job is
    described. `limit` is a site's `--privacy-limit`; with none, no limit is described.
    """
    sentences = []
    is_exact = any(stage.privacy not in levels.DELTAS for stage in stages)
    job_is_private = bool(stages) and not sends_rows and not is_exact
    if job_is_private:
        sentences.append(
            "All that this job learns of a site beyond its table's outline has differential "
            f"privacy with {_job_parameters(stages)}."
        )
    elif stages:
        sentences.append(ROWS if sends_rows else TRUST)

    if limit is not None:
        mu = levels.STANDARD_MU * math.sqrt(limit)
        sentences.append(
            f"The site's noised jobs, up to a total of {limit:.3g} standard jobs, together have "
            f"differential privacy with {_parameters_of(mu)}."
        )
    if job_is_private or limit is not None:
        sentences.append(TWICE)
    if limit is not None:
        sentences.append(OUTSIDE)
    return sentences


def _job_parameters(stages: Sequence[pb.Settings]) -> str:
    if len(stages) == 1 and stages[0].privacy == "strict":
        return _parameters(stages[0].privacy_epsilon or PRIVACY_EPSILON, levels.DELTAS["strict"])
    each = [levels.level_mu(s.privacy, s.privacy_epsilon, bool(s.validate)) for s in stages]
    return _parameters_of(math.hypot(*each))


def _parameters_of(mu: float) -> str:
    return _parameters(levels.stated_epsilon(mu), levels.DELTAS["standard"])


def _parameters(epsilon: float, delta: float) -> str:
    return f"ε = {epsilon:.12g} and δ = {delta:.6f}".rstrip("0")
