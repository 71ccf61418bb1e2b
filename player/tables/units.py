"""Compares a column's values with the agreed cuts, to tell whether they are in other units.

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
FEWEST = 8  # distinct values, and cuts, to compare
LEAST_FACTOR = 2.0  # just under that of pounds to kilograms
APART = 2.5  # interquartile ranges of the logarithms, between the medians
SPREADS = 2.5  # the most that those ranges differ by, as a factor
VALLEY = 0.1  # the most cuts halfway between two units, for each in the middle of the other
WEIGHT = re.compile(r"weight|(?<![a-z])wt(?![a-z])", re.IGNORECASE)
AGE = re.compile(r"(?<![a-z])age(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Mismatch:
    factor: float  # that takes the values to the other unit
    share: float  # of all sites' rows that are in the values' own unit


def other_units(values: Floats, column: pb.Column) -> Mismatch | None:
    """Returns a mismatch if the cuts away from the values look like the values times a factor."""
    own, cuts = log_sizes(values), log_sizes(np.array(column.cuts))
    if column.kind != pb.KIND_NUMBER or len(np.unique(own)) < FEWEST:
        return None
    low, high = np.quantile(own, [0.01, 0.99])
    margin = (high - low) / 10  # for the tails of other sites in the same unit
    rest = max(cuts[cuts < low - margin], cuts[cuts > high + margin], key=len)
    if len(rest) < FEWEST:
        return None
    shift, spread = float(np.median(rest) - np.median(own)), interquartile(own)
    # Sites do differ in age, and the next unit of age is 12 times smaller.
    least = math.log(10 if AGE.search(column.name) else LEAST_FACTOR)
    alike = spread / SPREADS < interquartile(rest) < spread * SPREADS
    if not alike or abs(shift) < max(least, APART * spread):
        return None
    # Two units leave a valley between them, but pounds overlap with kilograms.
    valley, peak = (np.abs(cuts - np.median(own) - at * shift) < abs(shift) / 8 for at in (0.5, 1))
    pounds = WEIGHT.search(column.name) and abs(abs(shift) - math.log(2.2)) < 0.2
    if valley.sum() > VALLEY * peak.sum() and not pounds:
        return None
    nearer = np.abs(cuts - np.median(own)) < np.abs(cuts - np.median(own) - shift)
    return Mismatch(math.exp(shift), float(nearer.mean()))  # the cuts are quantiles


def are_far(values: Floats, column: pb.Column) -> bool:
    """Whether the values lie beyond all the cuts: by a factor of 3, or as another unit would."""
    own, cuts = log_sizes(values), log_sizes(np.array(column.cuts))
    if column.kind != pb.KIND_NUMBER or not len(own) or len(cuts) < FEWEST:
        return False
    low, middle, high = np.quantile(own, [0.1, 0.5, 0.9])
    if not cuts.min() - math.log(3) < middle < cuts.max() + math.log(3):
        return True
    return (high < cuts.min() or low > cuts.max()) and bool(other_units(values[:COMPARED], column))


def log_sizes(values: Floats) -> Floats:
    """Returns the logarithms of the absolute values; none if most are zero, in any unit."""
    sizes = np.abs(values[~np.isnan(values)]).astype(float)
    return np.log(sizes[sizes > 0]) if 2 * np.count_nonzero(sizes) > len(sizes) else sizes[:0]


def interquartile(values: Floats) -> float:
    return float(np.ptp(np.quantile(values, [0.25, 0.75])))
