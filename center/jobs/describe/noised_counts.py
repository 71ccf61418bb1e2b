"""Publishes noised counts as the nearest whole numbers that could be true together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.center.jobs.describe.contents import published_counts
from copac.center.jobs.margins import CLEAR, Noise, noised_count
from copac.common import pb
from copac.common.arrays import Floats, Mask

ALTERNATIONS = 20  # between a table's rows and its columns, after which both totals all but hold


@dataclass(frozen=True)
class StratumCounts:
    """One stratum's answer to a noised `CrossTab`."""

    stratum: pb.Description.Stratum
    rows: float
    rows_noise: Noise  # none, where the number of rows is known
    counts: list[Floats]  # of each column
    noise: Noise  # in each of those

    def values(self, column: int) -> tuple[float, Noise]:
        """Returns how many cells of a column have a value, and the noise in that."""
        deviation = math.hypot(self.rows_noise.deviation, self.noise.deviation)
        return self.rows - self.counts[column][-1], Noise(deviation, self.noise.lost_rows)

    def parts(self, column: int) -> Floats:
        """Returns how a column parts the rows: by category, or into values and empty cells."""
        counts = self.counts[column]
        if self.stratum.columns[column].categories:
            return counts
        return np.array([self.rows - counts[-1], counts[-1]])

    def unexpected(self, column: int) -> Mask:
        """Returns which of those parts often have no rows: unnamed categories and empty cells."""
        mask = np.zeros(len(self.parts(column)), bool)
        mask[-2 if self.stratum.columns[column].categories else -1 :] = True
        return mask


class NoisedCounts:
    """Sets the counts of all rows, and then those of groups or sites, which add up to them."""

    def __init__(self, overall: StratumCounts, min_group: int) -> None:
        self._min_group = min_group
        self._rows = overall.stratum.rows.value = overall.rows
        if overall.rows_noise.deviation:
            overall.stratum.rows.margin = math.ceil(overall.rows_noise.margin)
        self._pooled = []  # each column's parts
        for column in range(len(overall.counts)):
            counts = overall.parts(column)
            unexpected = overall.unexpected(column)
            absent = unexpected & (counts < self._thresholds(unexpected, overall.noise))
            self._pooled.append(possible_counts(counts, overall.rows, absent))
            self._set(overall, column, self._pooled[column])

    def set_groups(self, groups: Sequence[StratumCounts]) -> None:
        counts = np.array([group.rows for group in groups])
        noise = groups[0].noise
        unexpected = np.zeros(len(groups), bool)
        unexpected[-1] = len(groups) > 1  # the rows that are in no named group
        thresholds = self._thresholds(unexpected, noise)
        rows = possible_counts(counts, self._rows, unexpected & (counts < thresholds))
        for g, group in enumerate(groups):
            group.stratum.rows.CopyFrom(noised_count(counts[g], noise, rows[g], thresholds[g]))
        self._set_strata(groups, rows)

    def set_sites(self, sites: Sequence[StratumCounts]) -> None:
        if sites:
            self._set_strata(sites, np.array([site.rows for site in sites], float))

    def _set_strata(self, strata: Sequence[StratumCounts], rows: Floats) -> None:
        for column, pooled in enumerate(self._pooled):
            table = possible_table(np.array([own.parts(column) for own in strata]), rows, pooled)
            for own, values in zip(strata, table, strict=True):
                self._set(own, column, values)

    def _set(self, own: StratumCounts, column: int, values: Floats) -> None:
        counts = own.parts(column)
        thresholds = self._thresholds(own.unexpected(column), own.noise)
        for i, statistic in published_counts(own.stratum.columns[column]).items():
            statistic.CopyFrom(noised_count(counts[i], own.noise, values[i], thresholds[i]))
            if statistic.HasField("at_most"):
                statistic.at_most = max(statistic.at_most, self._min_group)

    def _thresholds(self, unexpected: Mask, noise: Noise) -> Floats:
        """Returns what each count must reach to be given as a number."""
        deviations = np.where(unexpected, CLEAR.unexpected, CLEAR.expected)
        return np.asarray(np.maximum(deviations * noise.deviation, self._min_group))


def projected(counts: Floats, totals: Floats) -> Floats:
    """Returns the nearest rows that have no negative count and add up to the totals.

    This is the Euclidean projection on a simplex: a row's counts all move by one amount, but stop
    at 0. So a count of -inf becomes 0.
    """
    largest_first = -np.sort(-counts, axis=1)
    sizes = np.arange(1, counts.shape[1] + 1)
    shifts = (largest_first.cumsum(axis=1) - totals[:, None]) / sizes
    return np.asarray((counts - shifts.max(axis=1, keepdims=True)).clip(0))


def rounded(counts: Floats) -> Floats:
    """Rounds each row's counts so that they keep their total."""
    return np.asarray(np.diff(np.rint(counts.cumsum(axis=1)), prepend=0))


def possible_counts(counts: Floats, total: float, absent: Mask) -> Floats:
    """Returns the parts of a known total, with none in those that are `absent`."""
    candidates = np.where(absent, -np.inf, counts)
    return np.asarray(rounded(projected(candidates[None], np.array([total])))[0])


def possible_table(counts: Floats, row_totals: Floats, column_totals: Floats) -> Floats:
    """Returns a table whose rows and columns add up to their totals, or by rounding to less.

    The rows may leave out some of the whole, as when a site gives no figures.
    """
    whole = column_totals.sum()
    left_out = whole - row_totals.sum()
    table = np.vstack([counts, column_totals * left_out / max(whole, 1)])
    row_totals = np.append(row_totals, left_out)
    for _ in range(ALTERNATIONS):
        table = projected(table.T, column_totals).T
        table = projected(table, row_totals)
    table = rounded(table[:-1])
    excess = (table.sum(axis=0) - column_totals).clip(0)
    table[table.argmax(axis=0), np.arange(table.shape[1])] -= excess
    return table
