"""Finds twins that are equal in some columns, as one patient's visits are in sex and height."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from copac.common.arrays import Floats, Ints
from copac.common.data.cells import Cells
from copac.player.tables.closeness import (
    TWINS,
    RankedRows,
    agreement,
    equal_rows,
    in_parts,
    is_closer,
)
from copac.player.tables.subjects import raw_values


@dataclass(frozen=True)
class TraitSearch:
    """When columns count as a subject's fixed traits."""

    best_pairs: float = 0.25  # the share of the probes, with the best matches, that show the traits
    equal: float = 0.7  # more than this share of those pairs must be equal in a trait
    excess: float = 30  # how many times more often than by chance rows must be equal in all traits
    fine: float = 0.1  # a column is fine-grained if fewer pairs of rows are equal in it
    fine_excess: float = 4  # will do in such columns, since they are seldom recodings of each other


TRAITS = TraitSearch()


def find_traits(sample: RankedRows) -> list[Cells]:
    """Returns the columns in which twins are equal, or none if there are no such twins."""
    probes = sample.probe_order[: TWINS.probes]
    matches, log_chances = best_matches(sample, probes)
    best = log_chances <= np.sort(log_chances)[int(TRAITS.best_pairs * len(probes))]
    equal = sample.ranks[:, probes[best]] == sample.ranks[:, matches[best]]
    traits = list(compress(sample.columns, equal.mean(axis=1) > TRAITS.equal))
    if len(traits) < 2:
        return []
    sampled = [cells[sample.rows] for cells in traits]
    fine = [cells for cells in sampled if agreement(raw_values(cells)) < TRAITS.fine]
    if not coincide(sampled, TRAITS.excess) and not coincide(fine, TRAITS.fine_excess):
        return []
    return traits if share_label(sample, equal_rows(sampled)) else []


def best_matches(sample: RankedRows, probes: Ints) -> tuple[Ints, Floats]:
    """Returns the row that has each probe's rarest values too, and the log chance of that.

    The chance is the product of the shares of the values that the two rows have in common.
    """
    ranks, log_shares = sample.ranks, np.log(sample.shares)
    rows = len(sample.rows)
    is_fine = sample.shares.mean(axis=1) < TRAITS.fine
    # Where few rows share a value, they are looked up in sorted order, and not by comparing all.
    peers = {j: rows_with_same_value(ranks[j], probes) for j in np.flatnonzero(is_fine).tolist()}
    matches, log_chances = [], []
    for part in in_parts(probes, rows):
        sums = np.zeros((len(part), rows), np.float32)
        for j in np.flatnonzero(~is_fine).tolist():
            sums += (ranks[j, part, None] == ranks[j]) * log_shares[j, part, None]
        for line, probe in zip(sums, part.tolist(), strict=True):
            for j, peers_of in peers.items():
                line[peers_of[probe]] += log_shares[j, probe]
            line[probe] = np.inf  # a row is not its own match
        matches.append(sums.argmin(axis=1))
        log_chances.append(sums.min(axis=1))
    return np.concatenate(matches), np.concatenate(log_chances)


def rows_with_same_value(ranks: Floats, probes: Ints) -> dict[int, Ints]:
    order = ranks.argsort()
    starts = ranks[order].searchsorted(ranks[probes], side="left")
    ends = ranks[order].searchsorted(ranks[probes], side="right")
    spans = zip(probes.tolist(), starts.tolist(), ends.tolist(), strict=True)
    return {probe: order[start:end] for probe, start, end in spans}


def coincide(columns: Sequence[Cells], excess: float) -> bool:
    """Tells whether rows are equal so many times more often than with independent columns."""
    if len(columns) < 2:
        return False
    by_chance = math.prod(agreement(raw_values(cells)) for cells in columns)
    return agreement(equal_rows(columns)) > excess * by_chance


def share_label(sample: RankedRows, groups: Ints) -> bool:
    """Tells whether rows are closer in their label to their own group than to their neighbours."""
    order = sample.probe_order
    has_twin = np.bincount(groups)[groups[order]] > 1
    probes = order[has_twin][: TWINS.probes]
    members = groups.argsort(kind="stable")
    first = groups[members].searchsorted(groups[probes])
    # A probe's twin is its group's first member, or the second if it is the first itself.
    twins = members[np.where(members[first] == probes, first + 1, first)]
    near, _ = sample.nearest(sample.ranks, probes, groups)
    return is_closer(sample.label, probes, twins, near[:, 0])
