"""Tells a value far beyond its column's others from separation, and from collinearity.

Newton's method cannot. Beside such a value the others all look alike, so the term seems not to
vary, or the loss flattens while the steps go on.
"""

import math
from collections.abc import Mapping

import numpy as np

from copac.center.jobs.distribution import Distribution
from copac.center.jobs.regression.specification import Specification
from copac.center.jobs.regression.terms import ModelTerm
from copac.center.jobs.whole_tables import WholeTables
from copac.common.data.dictionary import advice
from copac.common.errors import InputError

FAR = 1e4  # times its usual size, from which a term's standard deviation shows a far value


async def check_far_values(
    tables: WholeTables, model: Specification, deviations: Mapping[ModelTerm, float]
) -> None:
    """Raises if a term with no estimate has a far value, given each one's standard deviation."""
    columns = model.post.columns
    numbers = {part.column for term in deviations for part in term.parts if not part.bins}
    ranges = await tables.share_ranges([columns[place] for place in sorted(numbers)])
    for term, deviation in deviations.items():
        parts = {columns[part.column].name: part for part in term.parts if not part.bins}
        # A category's values, and a spline's between its knots, are about 1 at most.
        plain = [name for name, part in parts.items() if name in ranges and not part.knots]
        if parts and deviation > FAR * math.prod(usual_spread(ranges[name]) for name in plain):
            raise InputError(
                f"some value of {' or '.join(map(repr, parts))} lies so far beyond the usual ones "
                "that a fit in double precision cannot tell those apart. If it is a code "
                f"for no value, {advice(next(iter(parts)), 'missing = [...]')}; or else take a "
                "logarithm with --derive"
            )


def usual_spread(values: Distribution) -> float:
    """Returns the median distance from the median, of the values outside the median's bin."""
    median = values.quantiles(np.array([0.5]))[0]
    distances = np.maximum(np.abs(values.edges[1:] - median), np.abs(values.edges[:-1] - median))
    counts = np.where(
        (values.edges[:-1] <= median) & (median <= values.edges[1:]), 0, values.counts
    )
    if not counts.any():  # the few others lie beyond the edges, at an unknown distance
        return max(abs(median), 1)
    order = distances.argsort()
    return float(distances[order][counts[order].cumsum().searchsorted(counts.sum() / 2)])
