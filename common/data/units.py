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
QUANTILES = 99
ZERO = 1e-8  # a histogram places zero only so closely
FEWEST = 8  # distinct values, and cuts, to compare
LEAST_FACTOR = 2.0  # just under that of pounds to kilograms
APART = 2.5  # interquartile ranges of the logarithms, between the medians
SPREADS = 2.5  # the most that those ranges differ by, as a factor
# The most cuts halfway between two units, for each in the middle of the other, at a factor of e.
# Noise spills more into a wider valley, and a larger factor is surer without one.
VALLEY = 0.07
# Children and adults differ in these by any factor, so only those between their units count.
FACTORS: dict[re.Pattern[str], list[float]] = {
    re.compile(r"weight|(?<![a-z])wt(?![a-z])", re.IGNORECASE): [2.2, 454, 1000],
    re.compile(r"(?<![a-z])age(?![a-z])", re.IGNORECASE): [12, 52, 365],
    re.compile(r"height", re.IGNORECASE): [2.54, 10, 30.5, 39.4, 100, 1000],
}
NEAR = 0.3  # to such a factor, in its logarithm


@dataclass(frozen=True)
class Mismatch:
    factor: float  # that takes the values to the other unit
    share: float  # of all sites' rows that are in the values' own unit


def other_units(values: Floats, column: pb.Column) -> Mismatch | None:
    """Returns a mismatch if the other sites' values look like these times a factor.

    They are known by the column's quantiles, or else by its cuts, which come close.
    """
    own, cuts = log_sizes(values), log_sizes(np.array((column.quantiles or column.cuts)[:]))
    if column.kind != pb.KIND_NUMBER or np.count_nonzero(np.diff(own)) < FEWEST - 1:
        return None
    low, high = quantiles(own, 0.01, 0.99)
    margin = (high - low) / 10  # for the tails of other sites in the same unit
    rest = max(cuts[cuts < low - margin], cuts[cuts > high + margin], key=len)
    if len(rest) < FEWEST:
        return None
    shift, spread = float(np.median(rest) - np.median(own)), interquartile(own)
    # Noise widens a narrow run of quantiles, which matters little if it lies far off.
    alike = spread / SPREADS < interquartile(rest) < max(spread * SPREADS, abs(shift) / 4)
    if not alike or abs(shift) < max(math.log(LEAST_FACTOR), APART * spread):
        return None
    factors = next((known for name, known in FACTORS.items() if name.search(column.name)), [])
    if factors and np.abs(np.log(factors) - abs(shift)).min() > NEAR:
        return None
    # Two units leave a valley between them, but pounds overlap with kilograms.
    valley, peak = (np.abs(cuts - np.median(own) - at * shift) < abs(shift) / 8 for at in (0.5, 1))
    if valley.sum() > min(VALLEY * shift**2, 0.6) * peak.sum() and not (factors and abs(shift) < 1):
        return None
    nearer = np.abs(cuts - np.median(own)) < np.abs(cuts - np.median(own) - shift)
    return Mismatch(math.exp(shift), float(nearer.mean()))


def has_two_units(column: pb.Column) -> bool:
    """Whether the quantiles part, at one of their widest gaps, into two runs that might be units.

    Noise blurs the rarer run. So this only asks for a gap, and leaves the verdict to the sites.
    """
    sizes = log_sizes(np.array(column.quantiles))
    if column.kind != pb.KIND_NUMBER or len(np.unique(sizes)) < FEWEST or min(column.quantiles) < 0:
        return False
    for at in np.diff(sizes).argsort()[-3:] + 1:
        few, many = sorted([sizes[:at], sizes[at:]], key=len)
        shift = abs(np.median(few) - np.median(many))
        least = max(0.8 * math.log(LEAST_FACTOR), APART * interquartile(many))
        steps = np.diff(np.unique(few))  # in a mere tail, they are as wide as the gap
        if len(steps) > 1 and shift > least and sizes[at] - sizes[at - 1] > 1.5 * np.median(steps):
            return True
    return False


def are_far(values: Floats, column: pb.Column) -> bool:
    """Whether the values lie beyond the cuts: by a factor of 3, or as another unit would."""
    own, cuts = log_sizes(values), log_sizes(np.array(column.cuts[:]))
    if column.kind != pb.KIND_NUMBER or not len(own) or len(cuts) < FEWEST:
        return False
    low, middle, high = quantiles(own, 0.1, 0.5, 0.9)
    if column.cuts[0] < 0 < column.cuts[-1] and low <= cuts.max():
        # Values of both signs come near zero in any unit, so being under the cuts says little.
        return bool(high < np.median(cuts) - math.log(20))
    far = not cuts.min() - math.log(3) < middle < cuts.max() + math.log(3)
    beyond = high < cuts.min() or low > cuts.max()
    agreed = pb.Column(name=column.name, kind=column.kind, cuts=column.cuts)  # in one unit
    return beyond and (far or bool(other_units(values, agreed)))


def thinned(values: Floats) -> Floats:
    """Returns the filled cells, or enough of them from all over the table."""
    values = values[~np.isnan(values)]
    return values[:: 1 + len(values) // COMPARED]


def log_sizes(values: Floats) -> Floats:
    """Returns the sorted logarithms of the absolute values; none if most are zero, in any unit."""
    sizes = np.sort(np.abs(values[~np.isnan(values)])).astype(float)
    return np.log(sizes[sizes > ZERO]) if 2 * (sizes > ZERO).sum() > len(sizes) else sizes[:0]


def quantiles(rising: Floats, *shares: float) -> Floats:
    places = np.arange(len(rising))
    return np.asarray(np.interp(np.array(shares) * places[-1], places, rising))


def interquartile(rising: Floats) -> float:
    return float(np.ptp(quantiles(rising, 0.25, 0.75)))


def stands_apart(mean: float, deviation: float, pooled_mean: float) -> bool:
    """Whether a site's mean is as far from that of all sites as another unit would put it."""
    ratio = max(abs(mean), abs(pooled_mean)) / max(min(abs(mean), abs(pooled_mean)), 1e-300)
    return ratio > 1.5 and abs(mean - pooled_mean) > 2.5 * deviation > 0
