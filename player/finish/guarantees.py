"""Exact guarantees from order statistics: a threshold's sensitivity, and an interval's coverage."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from copac.common import pb
from copac.common.data.rows import Rows
from copac.common.models.model import Model
from copac.common.stats import bounds
from copac.common.stats.scoring import QuantityScoring

COVERAGE = 0.9
DIGITS = 3  # significant ones, in a threshold or a margin


def threshold(
    model: Model, samples: list[Rows], positive: int, sensitivity: float, share: float, least: int
) -> pb.Outcome:
    """Sets a threshold that has this sensitivity, and bounds its specificity.

    Both hold on whichever of the `samples` is independent. `share` is the error bound's of δ.
    """
    event_risks = []
    other_risks = []
    for rows in samples:
        risks = model.proba(rows)[:, positive]
        event_risks.append(np.sort(risks[rows.y == positive]))
        other_risks.append(risks[rows.y != positive])
    needed = max(least, bounds.rows_to_cover(sensitivity, 2 * share))
    if min(map(len, event_risks)) < needed:
        return pb.Outcome(
            reason=f"a threshold for sensitivity {sensitivity:g} needs {needed:,} held-out events, "
            "and the site has fewer"
        )
    lowest = min(
        risks[bounds.tolerance_rank(len(risks), sensitivity, 2 * share) - 1]
        for risks in event_risks
    )
    # Rounding to the safe side also keeps one patient's exact risk at the site.
    outcome = pb.Outcome(threshold=rounded(lowest, ROUND_FLOOR), sensitivity_bound=sensitivity)
    if min(map(len, other_risks)) >= least:
        specificity = min(
            bounds.lower_bound(int((risks < outcome.threshold).sum()), len(risks), share)
            for risks in other_risks
        )
        outcome.specificity_bound = rounded(specificity, ROUND_FLOOR)
    return outcome


def interval(
    model: Model, scoring: QuantityScoring, samples: list[Rows], share: float, least: int
) -> pb.Outcome:
    """Finds a margin around predictions that covers `COVERAGE` of fresh rows, but for `share`."""
    needed = max(least, bounds.rows_to_cover(COVERAGE, share))
    fewest = min(map(len, samples))
    if fewest < needed:
        return pb.Outcome(
            reason=f"`low` and `high` need {needed:,} held-out rows, and the site has {fewest:,}"
        )
    margin = 0.0
    for rows in samples:
        margins = np.sort(scoring.margins_needed(model.predict(rows), rows.y))
        margin = max(margin, margins[-bounds.tolerance_rank(len(rows), COVERAGE, share)])
    return pb.Outcome(
        margin=rounded(margin, ROUND_CEILING), coverage_bound=COVERAGE, delta_share=share
    )


def rounded(value: float, direction: str) -> float:
    """Rounds up or down to a few significant digits."""
    return float(Context(DIGITS, direction).create_decimal(repr(float(value))))
