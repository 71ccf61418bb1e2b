"""Exact guarantees from order statistics: a threshold's sensitivity, and an interval's coverage."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.models.model import Model
from copac.common.stats import bounds

COVERAGE = 0.9
# With --sensitivity, the error bound keeps this part of a look's share of δ, and specificity gets
# as much. Sensitivity gets the other half, as events are the scarcest rows.
ERROR_PART = 0.25


def threshold(
    model: Model, samples: list[Rows], positive: int, wanted: float, share: float, least: int
) -> pb.Outcome:
    """Sets a threshold that flags the `wanted` share of events, and bounds its specificity.

    Both hold on whichever of the `samples` is independent. `share` is the error bound's of δ.
    """
    risks = [model.proba(rows)[:, positive] for rows in samples]
    events = [np.sort(p[rows.y == positive]) for p, rows in zip(risks, samples, strict=True)]
    others = [p[rows.y != positive] for p, rows in zip(risks, samples, strict=True)]
    needed = max(least, bounds.rows_to_cover(wanted, 2 * share))
    if min(map(len, events)) < needed:
        lack = f"a threshold for sensitivity {wanted:g} needs {needed:,} held-out events"
        return pb.Outcome(reason=f"{lack}, and the site has fewer")
    lowest = min(p[bounds.tolerance_rank(len(p), wanted, 2 * share) - 1] for p in events)
    # Rounding to the safe side also keeps one patient's exact risk at the site.
    outcome = pb.Outcome(threshold=rounded(lowest, ROUND_FLOOR), sensitivity_bound=wanted)
    if min(map(len, others)) >= least:
        spared = ((int((p < outcome.threshold).sum()), len(p)) for p in others)
        bound = min(bounds.lower_bound(*counts, share) for counts in spared)
        outcome.specificity_bound = rounded(bound, ROUND_FLOOR)
    return outcome


def interval(model: Model, samples: list[Rows], share: float, least: int) -> pb.Outcome:
    """Finds a margin around predictions that covers `COVERAGE` of fresh rows, but for `share`."""
    needed = max(least, bounds.rows_to_cover(COVERAGE, share))
    if min(map(len, samples)) < needed:
        lack = f"`low` and `high` need {needed:,} held-out rows"
        return pb.Outcome(reason=f"{lack}, and the site has {min(map(len, samples)):,}")
    misses = (np.sort(np.abs(model.predict(rows) - rows.y)) for rows in samples)
    margin = max(m[-bounds.tolerance_rank(len(m), COVERAGE, share)] for m in misses)
    return pb.Outcome(
        margin=rounded(margin, ROUND_CEILING), coverage_bound=COVERAGE, delta_share=share
    )


def rounded(value: float, way: str) -> float:
    """To three significant digits."""
    return float(Context(3, way).create_decimal(repr(float(value))))
