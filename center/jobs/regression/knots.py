"""Places a spline's knots at quantiles of all sites' values, as their histograms show them."""

import math
from dataclasses import replace

import numpy as np

from copac.center.jobs.distribution import Distribution
from copac.common.arrays import Floats
from copac.common.errors import InputError
from copac.common.formula import Variable

ROUNDING = 0.1  # a knot is rounded to a power of ten that is within this share of the least gap
LOWERINGS = 20  # times that the weight of tied values is lowered, to part the knots that they hold


def choose_knots(variable: Variable, distribution: Distribution | None) -> tuple[float, ...]:
    """Returns round knots at Harrell's (2015, section 2.4.6) quantiles, or raises.

    Where so many rows are tied that two knots would coincide, the tied values count for less.
    """
    count = variable.spline_terms + 1
    outer = 0.1 if count == 3 else 0.05 if count < 7 else 0.025
    shares = np.linspace(outer, 1 - outer, count)
    for _ in range(LOWERINGS):
        if distribution is None:
            break
        knots = quantiles(distribution, shares)
        if (np.diff(knots) > 0).all():
            digits = -math.floor(math.log10(ROUNDING * np.diff(knots).min()))
            return tuple(round(knot, digits) + 0.0 for knot in knots.tolist())  # and no -0.0
        counts = distribution.counts
        lowered = np.where(distribution.single_valued, counts.clip(max=counts.max() / 2), counts)
        distribution = replace(distribution, counts=lowered)
    raise InputError(
        f"{variable.option}: {variable.column!r} shows too few different values for a spline of "
        f"{variable.spline_terms} terms: use fewer terms, give knots=[...], or use factor()"
    )


def quantiles(distribution: Distribution, shares: Floats) -> Floats:
    """Returns the quantiles, of which those in a bin of one value are equal."""
    found = distribution.quantiles(shares)
    if distribution.whole:
        return np.rint(found)
    edges = distribution.edges
    bins = (edges.searchsorted(found) - 1).clip(0, len(edges) - 2)
    return np.where(distribution.single_valued[bins], edges[bins + 1], found)
