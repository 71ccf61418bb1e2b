"""The log-rank test that the named groups of `--by` have one curve, from counts by interval.

Each group's score is its events less those that its share of the rows at risk would give it. The
statistic is u'V⁻¹u over all groups but one, and V is the sum of the hypergeometric covariances.
"""

from dataclasses import dataclass

import numpy as np

from copac.center.jobs.describe.contents import Contents
from copac.center.jobs.describe.intervals import (
    CENSORED_INSIDE,
    EVENTS,
    SIMULATIONS,
    by_interval,
    entering,
    follow_up,
)
from copac.center.jobs.exact_sums import exact_counts
from copac.center.jobs.margins import CLEAR, Noise
from copac.common import pb
from copac.common.arrays import Floats, Mask, Random
from copac.common.stats.suppression import is_large, is_small


@dataclass(frozen=True)
class Ordering:
    """How the order of the times is found without noise: by splitting the intervals that matter."""

    passes: int = 6
    pieces_for_a_row: int = 8  # at most, into which a pass splits an interval
    most_intervals: int = 8192
    share_of_room: float = 0.5  # of the intervals that could still be added, which a pass adds
    # The interval past the last edge is split up to so many times that edge.
    reach: float = 8


ORDERING = Ordering()
LARGEST_TIME = float(np.finfo(np.float32).max)
LEAST_VARIANCE = 1e-9  # as a share of the largest, under which a direction has none


def is_testable(contents: Contents) -> bool:
    """Returns whether there are groups to compare. Adds a note if they cannot be."""
    if not contents.by or len(contents.by.categories) < 2:
        return False
    if contents.tables.has_repeats:
        no_test(contents, "it takes the rows to be independent, and some subjects have several")
    return not contents.tables.has_repeats


def no_test(contents: Contents, reason: str) -> None:
    contents.tables.notes.append(f"There is no log-rank test: {reason}.")


def of_named_groups(reply: Floats) -> Floats:
    """Returns a `FollowUp`'s counts by named group, interval and kind."""
    return by_interval(reply)[1:-1]


async def add_exact_test(
    contents: Contents, found: pb.Description, edges: Floats, reply: Floats
) -> None:
    """Adds the test of the pooled rows, starting from the curves' counts."""
    counts, least = of_named_groups(reply), contents.tables.min_group
    events, rows = counts[..., EVENTS].sum(axis=1), counts.sum(axis=(1, 2))
    if not is_large(events.sum(), least) or is_small(np.r_[events, rows], least).any():
        no_test(contents, f"it would describe fewer than {least} subjects (--min-group)")
        return
    for _ in range(ORDERING.passes):
        finer = finer_edges(edges, counts.sum(axis=0), contents.has_whole_times)
        if finer is None:
            break
        edges = finer
        query, shape = follow_up(contents, edges)
        counts = of_named_groups((await exact_counts(contents.tables, query, *shape)).rows)
    scores, covariance = scores_and_covariance(counts[..., EVENTS], entering(counts))
    set_test(contents, found, scores, covariance)


def finer_edges(edges: Floats, counts: Floats, whole: bool) -> Floats | None:
    """Splits each interval that has an event and another row. Returns None if none can be split.

    A fuller one gets more pieces. Those with no event are joined, as their order does not matter.
    """
    has_event = counts[:, EVENTS] > 0
    starts = np.r_[0, edges].astype(float)
    ends = np.r_[edges, min(ORDERING.reach * starts[-1], LARGEST_TIME)]
    rows = counts.sum(axis=1)
    unordered = np.flatnonzero(has_event & (rows > 1) & (ends - starts > (1 if whole else 0)))
    kept = edges[has_event[:-1] | has_event[1:]]
    room = ORDERING.share_of_room * max(ORDERING.most_intervals - len(kept), 0)
    for_a_row = min(room / max(rows[unordered].sum(), 1), ORDERING.pieces_for_a_row)
    pieces = (for_a_row * rows).astype(int)
    split = [np.linspace(starts[i], ends[i], pieces[i] + 1)[1:] for i in unordered]
    between = np.concatenate([[], *split])
    finer = np.union1d(kept, (np.floor(between) if whole else between).astype(np.float32))
    return finer if len(np.setdiff1d(finer, edges)) else None


def add_noised_test(
    contents: Contents, found: pb.Description, reply: Floats, noise: Noise, random: Random
) -> None:
    """Adds a test from the curves' noised counts, of the groups that have a curve."""
    has_curve: Mask = np.array([len(group.survival) > 0 for group in found.groups[:-1]])
    if has_curve.sum() < 2:
        no_test(contents, "fewer than two groups have a curve")
        return
    if not has_curve.all():
        contents.tables.notes.append("The log-rank test is of the groups that have a curve.")
    set_test(contents, found, *noised_scores(of_named_groups(reply)[has_curve], noise, random))


def noised_scores(counts: Floats, noise: Noise, random: Random) -> tuple[Floats, Floats]:
    """Returns the scores, and their covariance from sampling and from noise together.

    A group counts in an interval only while it clearly has rows at risk. The same noise is in the
    events and in the rows at risk, which biases the scores. More noise, simulated, shows how far.
    """
    later_counts = counts.shape[2] * np.arange(counts.shape[1], 0, -1)
    is_clear = entering(counts) > CLEAR.expected * noise.deviation * np.sqrt(later_counts)
    is_clear = np.logical_and.accumulate(is_clear, axis=1)
    is_clear[:, -1] = False  # the interval past the curves' end has no bound

    def of(counts: Floats) -> tuple[Floats, Floats]:
        at_risk = (entering(counts) - counts[..., CENSORED_INSIDE] / 2).clip(1)
        return scores_and_covariance(is_clear * counts[..., EVENTS], is_clear * at_risk)

    scores, covariance = of(counts)
    draws = random.normal(0, noise.deviation, (SIMULATIONS, *counts.shape))
    noisier = np.array([of(counts + draw)[0] for draw in draws])
    variances, directions = np.linalg.eigh(covariance)  # which noise can take below zero
    of_sampling = directions * variances.clip(0) @ directions.T
    return 2 * scores - noisier.mean(axis=0), of_sampling + np.cov(noisier.T)


def scores_and_covariance(events: Floats, at_risk: Floats) -> tuple[Floats, Floats]:
    """Takes the events and the rows at risk, by group and interval.

    An interval's events count as tied.
    """
    all_events, rows = events.sum(axis=0), at_risk.sum(axis=0)
    shares = at_risk / rows.clip(1)
    weighted = shares * (all_events * (rows - all_events) / (rows - 1).clip(1))
    scores = events.sum(axis=1) - shares @ all_events
    return scores, np.diag(weighted.sum(axis=1)) - weighted @ shares.T


def chi_squared(scores: Floats, covariance: Floats) -> tuple[float, int]:
    """Returns the statistic and its degrees of freedom, of which a group never at risk has none."""
    variances, directions = np.linalg.eigh(covariance)
    varies = variances > LEAST_VARIANCE * max(variances.max(), 1)
    return float(((scores @ directions[:, varies]) ** 2 / variances[varies]).sum()), varies.sum()


def set_test(contents: Contents, found: pb.Description, scores: Floats, covariance: Floats) -> None:
    from scipy.special import chdtrc

    chi2, df = chi_squared(scores, covariance)
    if df:
        found.log_rank.CopyFrom(pb.Description.Test(chi2=chi2, df=df, p=chdtrc(df, chi2)))
    else:
        no_test(contents, "no event happened while two groups were at risk")
