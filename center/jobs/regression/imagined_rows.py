"""Rows that the center makes up from each column's noised histogram, with no real row among them.

They show how large each term is, and which terms go together by their construction, as `age` and
`age:arm` do. So a fit under noise can start from terms that are nearly uncorrelated.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from copac.center.jobs.distribution import Distribution
from copac.center.jobs.regression.coding import ColumnCounts
from copac.center.jobs.regression.terms import ModelTerm
from copac.common import pb
from copac.common.arrays import Floats, Ints, Random
from copac.common.data.terms import Covariate, empty_bin, term_values


@dataclass(frozen=True)
class Imagining:
    rows: int = 4000  # that follow the histograms
    even_rows: int = 4000  # in which all categories are as likely, so that every cell has some
    even_weight: float = 0.01  # of those together
    # Noise can fill a far bin. So numbers stay within so many times the range between their tails.
    tail_share: float = 0.05
    farthest: float = 4
    unseen_share: float = 0.03  # of the rows are given another value, where noise shows only one


IMAGINING = Imagining()


@dataclass(frozen=True)
class ImaginedRows:
    usual: Floats  # the terms' values, with the columns independent of each other
    even: Floats

    @property
    def weighted(self) -> Floats:
        """All rows, scaled so that their cross-products are the terms' mean cross-products."""
        usual = self.usual / np.sqrt(len(self.usual))
        return np.vstack([usual, self.even * np.sqrt(IMAGINING.even_weight / len(self.even))])


def imagine_rows(
    counts: Sequence[ColumnCounts],
    distributions: Mapping[str, Distribution],
    terms: Sequence[ModelTerm],
    intercept_shares: Floats,
    random: Random,
) -> ImaginedRows:
    """Returns the values of the intercepts and then of the terms.

    `counts` are those of each column's bins, with 0 for the bins whose rows are left out.
    """

    def draw(rows: int, evenly: bool) -> Floats:
        def places(weights: Floats) -> Ints:
            chances = 1.0 * (weights > 0) if evenly else weights
            return random.choice(len(chances), rows, p=chances / chances.sum())

        covariates = []
        for found in counts:
            column, bins = found.column, places(found.counts.clip(0))
            if column.kind == pb.KIND_TEXT:
                covariates.append(Covariate(column, bins))
                continue
            numbers = draw_numbers(distributions[column.name], rows, random)
            numbers[bins == empty_bin(column)] = np.nan
            covariates.append(Covariate.of_numbers(column, numbers))
        intercepts = np.eye(len(intercept_shares))[places(intercept_shares)]
        return np.column_stack([intercepts, *(term_values(covariates, t.wire) for t in terms)])

    return ImaginedRows(draw(IMAGINING.rows, False), draw(IMAGINING.even_rows, True))


def draw_numbers(distribution: Distribution, rows: int, random: Random) -> Floats:
    numbers = distribution.quantiles(random.permutation(np.arange(0.5, rows)) / rows)
    if distribution.whole:
        numbers = np.rint(numbers)
    low, high = np.quantile(numbers, [IMAGINING.tail_share, 1 - IMAGINING.tail_share])
    if low < high and not distribution.is_sparse():
        reach = IMAGINING.farthest * (high - low)
        numbers = numbers.clip(low - reach, high + reach)
    if np.count_nonzero(distribution.counts) == 1 and distribution.single_valued.all():
        step = 1 if distribution.whole else max(abs(distribution.mean()), 1)
        numbers += step * (random.random(rows) < IMAGINING.unseen_share)
    return numbers
