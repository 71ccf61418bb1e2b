"""Compares a column's values with all sites', to tell whether they are in other units.

Another unit moves all values by one factor, so their logarithms shift and keep their spread. Other
patients seldom shift so far, and have another spread if they do.
"""

import math
import re
from dataclasses import dataclass

import numpy as np

from copac.common import pb
from copac.common.arrays import Floats

COMPARED = 20_000  # rows, which are plenty to tell a column's unit
QUANTILES = 99  # by which the center tells the sites of a column that may be in two units
FEWEST = 8  # distinct values, and cuts, without which nothing is compared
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
    # The most cuts halfway between two units, for each in the middle of the other, at a factor of
    # e. Noise spills more into a wider valley, and a larger factor is surer without one.
    valley: float = 0.07
    fullest_valley: float = 0.6  # the same, at any factor
    window: float = 1 / 8  # the share of the shift, on each side, in which those cuts are counted


@dataclass(frozen=True)
class GapSigns:
    """When the center asks the sites to check a column's unit."""

    widest: int = 3  # gaps between the quantiles that are tried
    slack: float = 0.8  # the share of the least shift that is enough here
    width: float = 1.5  # how many times wider than the rarer run's own steps the gap must be


@dataclass(frozen=True)
class FarSigns:
    """When new rows are plainly in another unit than a model's."""

    beyond: float = 0.9  # the share of the values that must lie beyond the cuts
    factor: float = 3  # by which their median must
    signed_factor: float = 20  # by which values of both signs must be under the cuts' median size


UNITS = UnitSigns()
GAPS = GapSigns()
FAR = FarSigns()


@dataclass(frozen=True)
class Mismatch:
    factor: float  # that takes the values to the other unit
    share: float  # of all sites' rows that are in the values' own unit


def other_units(values: Floats, column: pb.Column) -> Mismatch | None:
    """Returns a mismatch if the other sites' values look like these times a factor.

    They are known by the column's quantiles, or else by its cuts, which come close.
    """
    own = log_sizes(values)
    pooled = log_sizes(np.array(list(column.quantiles or column.cuts)))
    if column.kind != pb.KIND_NUMBER or len(np.unique(own)) < FEWEST:
        return None
    low, high = quantiles(own, 0.01, 0.99)
    margin = UNITS.tails * (high - low)
    others = max(pooled[pooled < low - margin], pooled[pooled > high + margin], key=len)
    if len(others) < FEWEST or not is_shifted_copy(own, others):
        return None
    shift = float(np.median(others) - np.median(own))
    factors = known_factors(column.name)
    if factors and np.abs(np.log(factors) - abs(shift)).min() > UNITS.near_known:
        return None
    offsets = pooled - np.median(own)
    may_overlap = bool(factors) and abs(shift) < 1  # as pounds do with kilograms
    if not may_overlap and not has_valley(offsets, shift):
        return None
    is_own_unit = np.abs(offsets) < np.abs(offsets - shift)
    return Mismatch(math.exp(shift), float(is_own_unit.mean()))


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
    at_other = np.count_nonzero(np.abs(offsets - shift) < window)
    return bool(halfway <= min(UNITS.valley * shift**2, UNITS.fullest_valley) * at_other)


def has_two_units(column: pb.Column) -> bool:
    """Tells whether the quantiles part, at a wide gap, into two runs that might be units.

    Noise blurs the rarer run. So this only asks for a gap, and leaves the verdict to the sites.
    """
    sizes = log_sizes(np.array(column.quantiles))
    if column.kind != pb.KIND_NUMBER or len(np.unique(sizes)) < FEWEST:
        return False
    if min(column.quantiles) < 0:
        return False
    gaps = np.diff(sizes)
    for at in gaps.argsort()[-GAPS.widest :]:
        rarer, commoner = sorted([sizes[: at + 1], sizes[at + 1 :]], key=len)
        shift = abs(np.median(rarer) - np.median(commoner))
        least_by_factor = GAPS.slack * math.log(UNITS.least_factor)
        is_apart = shift > max(least_by_factor, UNITS.apart * interquartile(commoner))
        steps = np.diff(np.unique(rarer))  # in a mere tail, they are as wide as the gap
        if is_apart and len(steps) > 1 and gaps[at] > GAPS.width * np.median(steps):
            return True
    return False


def are_far(values: Floats, column: pb.Column) -> bool:
    """Tells whether the values lie beyond a model's cuts: far beyond, or as another unit would."""
    own = log_sizes(values)
    cuts = log_sizes(np.array(list(column.cuts)))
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
    in_one_unit = pb.Column(name=column.name, kind=column.kind, cuts=column.cuts)
    return other_units(values, in_one_unit) is not None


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
