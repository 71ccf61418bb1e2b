"""Tells whether a column's values fall into two units, or are in another than a model's.

Another unit moves all values by one factor, so their logarithms shift and keep their spread. Other
patients seldom shift so far, and have another spread if they do.
"""

import math
import re
from dataclasses import dataclass

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.data.dictionary import advice

COMPARED = 20_000  # rows, which are plenty to tell a column's unit
QUANTILES = 400  # that stand for all sites' values, so that `FEWEST` of them are 2% of the rows
FEWEST = 8  # distinct values, and cuts, without which nothing is compared
TIME_QUANTILES = 48  # of the times to an event, which a model keeps; equal ones count once
ZERO = 1e-8  # a histogram places zero only so closely
# Children and adults differ in these by any factor, so only those between their units count.
KNOWN_FACTORS: dict[re.Pattern[str], list[float]] = {
    re.compile(r"weight|(?<![a-z])wt(?![a-z])", re.IGNORECASE): [2.2, 454, 1000],
    re.compile(r"(?<![a-z])age(?![a-z])", re.IGNORECASE): [12, 52, 365],
    re.compile(r"height", re.IGNORECASE): [2.54, 10, 30.5, 39.4, 100, 1000],
}


@dataclass(frozen=True)
class UnitSigns:
    """When two runs of values look like one quantity in two units. Distances are in logarithms."""

    least_factor: float = 2.0  # just under that of pounds to kilograms
    apart: float = 2.5  # interquartile ranges between the medians, at least
    spreads: float = 2.5  # the most that the two interquartile ranges differ by, as a factor
    blur: float = 0.25  # the share of the shift to which noise may widen the other run
    tails: float = 0.1  # the share of a site's range that others in its unit may lie beyond it
    near_known: float = 0.3  # how near the shift must be to a known factor
    # The most cuts halfway between two units, for each in the middle of the fuller, at a factor of
    # e. Noise spills more into a wider valley, and a larger factor is surer without one.
    valley: float = 0.07
    fullest_valley: float = 0.6  # the same for the other unit, at any factor, or it is a tail
    window: float = 1 / 8  # the share of the shift, on each side, in which those cuts are counted
    near_zero: float = 0.1  # the share of values of both signs that may be tiny in any unit
    splits_tried: int = 24  # of a column's quantiles into two runs


@dataclass(frozen=True)
class FarSigns:
    """When new rows are plainly in another unit than a model's."""

    beyond: float = 0.9  # the share of the values that must lie beyond the cuts
    factor: float = 3  # by which their median must
    signed_factor: float = 20  # by which values of both signs must be under the cuts' median size
    time_factor: float = 2  # by which times to an event must lie outside the model's quartiles


UNITS = UnitSigns()
FAR = FarSigns()


@dataclass(frozen=True)
class Boundary:
    """Where a column's values part into two units."""

    size: float  # an absolute value between the two
    share_below: float  # of the values that are not zero


def units_advice(name: str) -> str:
    return f"to convert it, {advice(name, 'scale = FACTOR')}, or `scale = 1` if its unit is right"


def even_shares() -> Floats:
    """Returns the shares of the rows at which `boundary_between_units` wants quantiles."""
    return (np.arange(QUANTILES) + 0.5) / QUANTILES


def boundary_between_units(column: pb.Column, even_quantiles: Floats) -> Boundary | None:
    """Returns the widest gap that parts all sites' values into what look like two units."""
    sizes = log_sizes(even_quantiles)
    if column.kind != pb.KIND_NUMBER or len(sizes) < 2 * FEWEST:
        return None
    for count in far_apart_splits(sizes):
        if even_quantiles[0] < 0 and count < UNITS.near_zero * len(sizes):
            continue
        below, above = sizes[:count], sizes[count:]
        commoner = max(below, above, key=len)  # which the histograms show the more sharply
        if has_copy_in_other_unit(commoner, sizes, column.name):
            return Boundary(math.exp((below[-1] + above[0]) / 2), count / len(sizes))
    return None


def far_apart_splits(sizes: Floats) -> list[int]:
    """Returns where to split sorted logarithms into two runs far apart, the widest gap first."""
    total = len(sizes)
    counts = np.arange(FEWEST, total - FEWEST + 1)  # of the lower run
    shifts = sizes[(counts + total) // 2] - sizes[counts // 2]
    lower_spreads = sizes[3 * counts // 4] - sizes[counts // 4]
    upper_spreads = sizes[(counts + 3 * total) // 4] - sizes[(3 * counts + total) // 4]
    spreads = np.where(2 * counts >= total, lower_spreads, upper_spreads)
    counts = counts[shifts >= np.maximum(math.log(UNITS.least_factor), UNITS.apart * spreads)]
    reach = FEWEST // 2  # a gap is measured over several quantiles, as a histogram blurs it
    gaps = sizes[counts + reach - 1] - sizes[counts - reach]
    return [int(count) for count in counts[np.argsort(-gaps, kind="stable")][: UNITS.splits_tried]]


def has_copy_in_other_unit(own: Floats, pooled: Floats, name: str) -> bool:
    """Tells whether some of the `pooled` sorted logarithms look like the `own` ones, shifted."""
    if len(np.unique(own)) < FEWEST:
        return False
    low, high = quantiles(own, 0.01, 0.99)
    margin = UNITS.tails * (high - low)
    others = max(pooled[pooled < low - margin], pooled[pooled > high + margin], key=len)
    if len(others) < FEWEST or not is_shifted_copy(own, others):
        return False

    shift = float(np.median(others) - np.median(own))
    factors = known_factors(name)
    if factors and np.abs(np.log(factors) - abs(shift)).min() > UNITS.near_known:
        return False
    may_overlap = bool(factors) and abs(shift) < 1  # as pounds do with kilograms
    return may_overlap or has_valley(pooled - np.median(own), shift)


def is_shifted_copy(own: Floats, others: Floats) -> bool:
    """Tells whether two runs of logarithms lie far apart, and have about the same spread."""
    shift = abs(float(np.median(others) - np.median(own)))
    spread = interquartile(own)
    # Noise widens a narrow run of quantiles, which matters little if it lies far off.
    widest = max(spread * UNITS.spreads, UNITS.blur * shift)
    if not spread / UNITS.spreads < interquartile(others) < widest:
        return False
    return shift >= max(math.log(UNITS.least_factor), UNITS.apart * spread)


def known_factors(name: str) -> list[float]:
    return next((factors for pattern, factors in KNOWN_FACTORS.items() if pattern.search(name)), [])


def has_valley(offsets: Floats, shift: float) -> bool:
    """Tells whether few of all sites' values lie halfway between this unit, at 0, and the other."""
    window = UNITS.window * abs(shift)
    halfway = np.count_nonzero(np.abs(offsets - shift / 2) < window)
    at_own = np.count_nonzero(np.abs(offsets) < window)
    at_other = np.count_nonzero(np.abs(offsets - shift) < window)
    is_deep = halfway <= UNITS.valley * shift**2 * max(at_own, at_other)
    return bool(is_deep and halfway <= UNITS.fullest_valley * at_other)


def are_far(values: Floats, column: pb.Column) -> bool:
    """Tells whether the values lie beyond a model's cuts: far beyond, or as another unit would."""
    own = log_sizes(values)
    cuts = log_sizes(known_range(column))
    if column.kind != pb.KIND_NUMBER or not len(own) or len(cuts) < FEWEST:
        return False
    low, middle, high = quantiles(own, 1 - FAR.beyond, 0.5, FAR.beyond)
    if column.cuts[0] < 0 < column.cuts[-1] and low <= cuts.max():
        # Values of both signs come near zero in any unit, so being under the cuts says little.
        return bool(high < np.median(cuts) - math.log(FAR.signed_factor))
    if high >= cuts.min() and low <= cuts.max():
        return False
    margin = math.log(FAR.factor)
    if not cuts.min() - margin < middle < cuts.max() + margin:
        return True
    return has_copy_in_other_unit(own, cuts, column.name)


def thinned(values: Floats) -> Floats:
    """Returns the filled cells, or enough of them from all over the table."""
    values = values[~np.isnan(values)]
    return values[:: 1 + len(values) // COMPARED]


def log_sizes(values: Floats) -> Floats:
    """Returns the sorted logarithms of the absolute values; none if most are zero, in any unit."""
    sizes = np.sort(np.abs(values[~np.isnan(values)])).astype(float)
    positive = sizes[sizes > ZERO]
    return np.log(positive) if 2 * len(positive) > len(sizes) else sizes[:0]


def quantiles(rising: Floats, *shares: float) -> Floats:
    """Returns quantiles of sorted values, without sorting them again."""
    places = np.arange(len(rising))
    return np.asarray(np.interp(np.array(shares) * places[-1], places, rising))


def interquartile(rising: Floats) -> float:
    return float(np.ptp(quantiles(rising, 0.25, 0.75)))


def known_range(column: pb.Column) -> Floats:
    """Returns a model's cuts, of which the first reaches down to the values that it set apart.

    A first cut of 1.5 among whole numbers shows that training had values of 1, and maybe mostly so.
    """
    cuts = np.array(list(column.cuts))
    if len(cuts) and cuts[0] > 1 and cuts[0] % 1 == 0.5:
        cuts[0] -= 0.75
    return cuts


def are_beyond(values: Floats, column: pb.Column) -> Mask:
    """Marks the values whose size lies beyond a model's cuts, as `are_far` asks of most."""
    cuts = np.exp(log_sizes(known_range(column)))
    if column.kind != pb.KIND_NUMBER or len(cuts) < FEWEST:
        return np.zeros(len(values), bool)
    least = cuts.min()
    if column.cuts[0] < 0 < column.cuts[-1]:
        least = np.median(cuts) / FAR.signed_factor
    sizes = np.abs(values)
    return np.asarray((sizes > cuts.max()) | ((sizes > ZERO) & (sizes < least)))


def are_odd_times(times: Floats, survival: pb.Survival) -> Mask:
    """Marks the times to an event that lie far outside the middle half of a model's own.

    Each quartile is counted from the far end, so that tied quantiles can only widen that half.
    """
    known, three_quarters = survival.quantiles, 3 * TIME_QUANTILES // 4
    low = known[max(len(known) - 1 - three_quarters, 0)]
    high = known[min(three_quarters, len(known)) - 1]
    is_short = (times > ZERO) & (times < low / FAR.time_factor)
    return np.asarray(is_short | (times > high * FAR.time_factor))
