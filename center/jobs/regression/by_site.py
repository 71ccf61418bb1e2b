"""Each site's own estimates of a regression's terms, and their random-effects summary."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from copac.center.jobs.regression.inference import wald
from copac.center.jobs.regression.terms import Coding, ModelTerm, rests_on
from copac.center.sites import SiteLostError, Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.errors import require
from copac.common.formula import Variable
from copac.common.stats.meta_analysis import random_effects


async def add_sites(
    result: pb.Regression,
    sites: Sites,
    terms: Sequence[ModelTerm],
    units: Floats,
    cells: Sequence[ModelTerm],
    codings: Mapping[Variable, Coding],
) -> None:
    """Adds the sites' estimates of each term that has a pooled one.

    The terms are without the intercept, and `units` take theirs out of standard units.
    """

    def check(site: str, reply: pb.OwnEstimates) -> None:
        require(len(reply.terms) == len(terms), "wrong number of estimates")
        require(all(line.variance >= 0 for line in reply.terms), "a variance is negative")

    query, asked = pb.FitAlone(), len(sites)
    for cell in cells:
        resting = [j for j, term in enumerate(terms) if rests_on(term, cell, codings)]
        query.cells.add(cell=cell.wire, terms=resting)
    replies = await sites.each(query, pb.OwnEstimates, check)
    if len(replies) < asked:
        raise SiteLostError

    pooled = {line.term for line in result.coefficients if line.HasField("estimate")}
    for j, term in enumerate(terms):
        if term.name in pooled:
            lines = {site: replies[site].terms[j] for site in sorted(replies)}
            result.across_sites.append(across_sites(term.name, lines, units[j]))


def across_sites(
    term: str, lines: Mapping[str, pb.OwnEstimates.Line], unit: float
) -> pb.Regression.AcrossSites:
    """Summarises one term.

    The pooled estimate and the other sites' would give away the only site that is withheld. So if
    that is for a small group, the least precise of the others is withheld with it.
    """
    shown = {site: line for site, line in lines.items() if line.variance}
    if len(shown) == len(lines) - 1 > 0 and any(line.is_small for line in lines.values()):
        del shown[max(shown, key=lambda site: shown[site].variance)]
    values = unit * np.array([line.value for line in shown.values()])
    variances = unit**2 * np.array([line.variance for line in shown.values()])
    found = pb.Regression.AcrossSites(term=term)
    for site, value, variance in zip(shown, values, variances, strict=True):
        found.sites.add(name=site, estimate=wald(value, math.sqrt(variance), math.inf))
    if len(shown) > 1:
        found.summary.CopyFrom(pb.RandomEffects(**asdict(random_effects(values, variances))))
    return found
