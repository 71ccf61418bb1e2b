"""Finds the sites whose numbers seem to be in other units than the other sites'.

A column in two units falls into two runs of values, which the histograms of all sites' rows show.
Only then is each site asked how many of its own rows lie in each run. A site whose rows nearly all
lie in one run is taken to use that unit.

This is a guess, so no value is ever converted on it. A `scale` in the dictionary settles it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from copac.center.jobs.agreement import AgreedColumn
from copac.center.jobs.distribution import Distribution
from copac.center.sites import Sites
from copac.common import pb
from copac.common.arrays import Floats
from copac.common.data.units import Boundary, boundary_between_units, even_shares, units_advice


@dataclass(frozen=True)
class Verdicts:
    """When a site is taken to use one of two units, and which of the two gives way."""

    # A site's rows lie in one run if its count there is above both this share of its rows and so
    # many standard deviations of the noise.
    one_sided: float = 0.8
    deviations: float = 4
    # A unit with more than this share of all rows is the common one, and its sites get no note.
    common: float = 0.62
    # A unit is odd, and its values are left out, if its share of all rows is under its limit here.
    # The limits add up to 1, so only one unit is odd: near a tie, the one with the larger numbers.
    odd_if_larger: float = 0.6
    odd_if_smaller: float = 0.4
    # The noise is brought down to this share of the smallest site, if the budget allows.
    wanted_noise: float = 1 / 20
    most_share: float = 0.15  # of the privacy budget, for all columns together
    parts_of_the_rest: int = 3  # nor more than one in so many parts of what is left


VERDICTS = Verdicts()


@dataclass(frozen=True)
class OtherUnit:
    """A column that seems to be in another unit at one site than at some others."""

    site: str
    column: str
    larger: bool  # this site's numbers are the larger ones
    odd: bool  # this site's unit is the rarer one, so its values must not be pooled

    def text(self, consequence: str = "") -> str:
        size = "larger" if self.larger else "smaller"
        return (
            f"column {self.column!r} seems to be in other units, with {size} numbers than "
            f"elsewhere{consequence}; {units_advice(self.column)}"
        )


async def find_other_units(
    sites: Sites,
    offers: Mapping[str, pb.Offer],
    columns: Sequence[tuple[AgreedColumn, Distribution]],
) -> list[OtherUnit]:
    """Checks columns whose distributions are known. It asks nothing unless one has two runs."""
    suspects = []
    for agreed, distribution in columns:
        quantiles = distribution.quantiles(even_shares())
        if agreed.whole:
            quantiles = quantiles.round()
        boundary = boundary_between_units(agreed.column, quantiles)
        if boundary:
            suspects.append((agreed, boundary))
    if not suspects:
        return []

    share = share_for_each(sites, offers, len(suspects))
    questions = []
    for agreed, boundary in suspects:
        column = pb.Column(name=agreed.column.name, kind=pb.KIND_NUMBER)
        column.optional = agreed.column.optional
        query = pb.CountSides(column=column, size=boundary.size)
        questions.append(sites.numbers(query, 2, bound=1, share=share))

    noise = sites.own_noise(1, share)
    found = []
    for (agreed, boundary), question in zip(suspects, questions, strict=True):
        found += judge(agreed, boundary, await question, noise)
    return found


def judge(
    agreed: AgreedColumn, boundary: Boundary, counts: Mapping[str, Floats], noise: float
) -> list[OtherUnit]:
    """Names the sites in a unit that is not the common one, given their rows on each side."""
    has_larger = {}
    for site, (below, above) in counts.items():
        enough = max(VERDICTS.one_sided * (below + above), VERDICTS.deviations * noise)
        if max(below, above) > enough:
            has_larger[site] = bool(above > below)
    if len(set(has_larger.values())) < 2:  # the runs do not part the sites, so are not units
        return []

    found = []
    for site, larger in has_larger.items():
        share = 1 - boundary.share_below if larger else boundary.share_below
        declared = site not in agreed.summaries or agreed.summaries[site].unit_declared
        if share <= VERDICTS.common and not declared:
            odd = share < (VERDICTS.odd_if_larger if larger else VERDICTS.odd_if_smaller)
            found.append(OtherUnit(site, agreed.column.name, larger, odd))
    return found


def share_for_each(sites: Sites, offers: Mapping[str, pb.Offer], columns: int) -> float:
    """Returns the share of the privacy budget that the question about one column spends."""
    fewest = min(offer.training_rows / (offer.rows_per_subject or 1) for offer in offers.values())
    wanted = (sites.own_noise(1, 1) / (VERDICTS.wanted_noise * max(fewest, 1))) ** 2
    available = min(VERDICTS.most_share, sites.privacy_left() / VERDICTS.parts_of_the_rest)
    return min(wanted, available / columns)


def left_empty(units: Sequence[OtherUnit]) -> list[pb.LeftEmpty]:
    """Lists, for the sites, the columns that each must take as empty."""
    return [pb.LeftEmpty(site=unit.site, column=unit.column) for unit in units if unit.odd]
