"""The exact mean, standard deviation and quartiles of each column of numbers.

Arrays here have a row for each stratum (all rows, and then each group) and a column for each
column of numbers.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from copac.center.jobs.describe.contents import QUARTILES, Contents, figures_of, with_total
from copac.center.jobs.describe.survival import CURVES
from copac.center.jobs.exact_sums import ExactCounts, exact_total
from copac.common import pb
from copac.common.arrays import Floats, Mask
from copac.common.protocol.digits import FOR_ANY_UNITS, from_digits
from copac.common.stats import radix
from copac.common.stats.suppression import hidden_parts, is_large, is_small

# A spread under this share of the mean is only the rounding of the mean itself.
LEAST_SPREAD = 1e-14


class Rank(NamedTuple):
    """Names an order statistic."""

    stratum: int
    column: int
    smaller: int  # how many values come before it


@dataclass
class Search:
    """How far radix selection has come with one order statistic."""

    prefix: int = 0  # the digits of its key that are known
    below: int = 0  # the values whose keys have a smaller prefix
    ties: int = 0  # the values whose keys have this one
    value: float = math.nan  # once the search is over


async def add_numbers(
    contents: Contents, strata: Sequence[pb.Description.Stratum], values: ExactCounts
) -> float:
    """Adds the figures, given how many values each group has. Returns where the curves end."""
    least = contents.tables.min_group
    counts = with_total(values.rows).astype(int)
    subjects = with_total(values.subjects)
    means, deviations = await moments(contents, values.rows)

    described = is_large(subjects, least)
    if not contents.by:
        described[1:] = False  # the one group is all rows
    places = [(stratum, column) for stratum, column in np.argwhere(described).tolist()]
    ranks: set[Rank] = set()
    for stratum, column in places:
        for share in QUARTILES.values():
            ranks.update(neighbours(stratum, column, share * (counts[stratum, column] - 1)))
    last_time = None
    if contents.time:
        column = contents.numbers.index(contents.time)
        times = int(counts[0, column])
        beyond = max(least, math.ceil(CURVES.share_beyond * times))
        last_time = Rank(0, column, max(times - beyond, 0))
        ranks.add(last_time)
    found = await select(contents, ranks, digits_needed(means[described], deviations[described]))

    # A mean describes only the rows that differ, where most have the median's value.
    behind_mean = subjects.copy()
    for stratum, column in places:
        count = counts[stratum, column]
        unusual = 1 - found[Rank(stratum, column, (count - 1) // 2)].ties / count
        if 0 < unusual < 1 / 2:
            behind_mean[stratum, column] *= unusual
    hidden = hidden_means(behind_mean, least)

    for stratum, column in places:
        figures = figures_of(strata[stratum], contents.numbers[column].name)
        count = counts[stratum, column]
        if not hidden[stratum, column]:
            figures.mean.value = means[stratum, column]
            if count > 1:
                figures.sd.value = deviations[stratum, column]
        for name, share in QUARTILES.items():
            # With fewer subjects beyond it, the quartiles and moments would spell out the values.
            if is_large(min(share, 1 - share) * subjects[stratum, column], least):
                position = share * (count - 1)
                low, high = (found[rank].value for rank in neighbours(stratum, column, position))
                getattr(figures, name).value = low + (position % 1) * (high - low)
    return found[last_time].value if last_time else 0


def neighbours(stratum: int, column: int, position: float) -> tuple[Rank, Rank]:
    """Returns the order statistics that a quantile is interpolated between, as pandas does."""
    return Rank(stratum, column, math.floor(position)), Rank(stratum, column, math.ceil(position))


def hidden_means(subjects: Floats, least: int) -> Mask:
    """Returns which means to withhold, given how many subjects each describes."""
    of_groups = np.column_stack([hidden_parts(sizes, least) for sizes in subjects[1:].T])
    return np.vstack([is_small(subjects[0], least), of_groups])


async def moments(contents: Contents, counts: Floats) -> tuple[Floats, Floats]:
    """Returns the means and standard deviations, by the corrected two-pass algorithm.

    The second pass squares each value's distance from its group's mean. The squares of the values
    themselves would lose a small spread around a large mean.
    """
    divisors = counts.clip(1)
    sums, _ = await sums_around(contents, np.zeros(0))
    centers = sums / divisors
    distances, squares = await sums_around(contents, centers)
    means = centers + distances / divisors
    squares = squares - distances**2 / divisors

    overall = (counts * means).sum(axis=0) / counts.sum(axis=0).clip(1)
    overall_squares = (squares + counts * (means - overall) ** 2).sum(axis=0)
    means = np.vstack([overall, means])
    variances = np.vstack([overall_squares, squares]).clip(0) / (with_total(counts) - 1).clip(1)
    deviations = np.sqrt(variances)
    return means, np.where(deviations > LEAST_SPREAD * np.abs(means), deviations, 0)


async def sums_around(contents: Contents, centers: Floats) -> tuple[Floats, Floats]:
    """Asks for each group's sums of distances from a center, and of their squares."""
    query = pb.ExactMoments(columns=contents.numbers, by=contents.by)
    query.centers.extend(centers.ravel().tolist())
    shape = (len(contents.groups), len(contents.numbers), 2, FOR_ANY_UNITS)
    sums = from_digits(await exact_total(contents.sites, query, *shape))
    return sums[..., 0], sums[..., 1]


def digits_needed(means: Floats, deviations: Floats) -> int:
    """Returns how many digits of a key place a value to about a millionth of its spread."""
    varying = deviations > 0
    size_to_spread = np.max(np.abs(means[varying]) / deviations[varying], initial=1)
    return min(radix.SINGLE_PRECISION + int(math.log(size_to_spread, radix.RADIX)), radix.DIGITS)


async def select(contents: Contents, ranks: Iterable[Rank], digits: int) -> dict[Rank, Search]:
    """Finds order statistics by radix selection: each round trip gives a digit of every key."""
    searches = {rank: Search() for rank in sorted(ranks)}
    if not searches:
        return {}
    for known in range(digits):
        contents.sites.next_step()
        counts = await count_next_digits(contents, searches, known)
        for rank, search in searches.items():
            by_digit = counts[rank.stratum, rank.column, search.prefix]
            digit = int(by_digit.cumsum().searchsorted(rank.smaller - search.below, "right"))
            digit = min(digit, radix.RADIX - 1)
            search.prefix = search.prefix * radix.RADIX + digit
            search.below += int(by_digit[:digit].sum())
            search.ties = int(by_digit[digit])
    for search in searches.values():
        search.value = radix.from_prefix(search.prefix, digits)
    return searches


async def count_next_digits(
    contents: Contents, searches: dict[Rank, Search], known: int
) -> dict[tuple[int, int, int], Floats]:
    """Asks how many keys have each next digit. Returns that by stratum, column and prefix."""
    asked = sorted({(rank.stratum, rank.column, s.prefix) for rank, s in searches.items()})
    prefixes = defaultdict(list)
    for stratum, column, prefix in asked:
        prefixes[stratum, column].append(prefix)
    query = pb.NextDigits(by=contents.by, known=known)
    for (stratum, column), own in prefixes.items():
        group = stratum - 1 if stratum else None
        query.searches.add(column=contents.numbers[column], group=group, prefixes=own)
    counts = await exact_total(contents.sites, query, len(asked), radix.RADIX)
    return dict(zip(asked, counts, strict=True))
