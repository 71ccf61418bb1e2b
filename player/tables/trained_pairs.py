"""Counts how many of a table's subjects may have trained a model, so that noise can hide any one.

A recorded subject can be at most one of the table's, however many have rows like its own. So the
count is the size of a maximum matching between the two, in which a pair shares the hash of some
row. To add or remove a subject of either table, with any number of rows, changes it by at most 1.
"""

from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Array, Ints, Mask
from copac.player.tables.split import scramble


@dataclass(frozen=True)
class HashedRows:
    subjects: Ints  # of each row, in any numbering
    hashes: Array  # of 64 bits, with a line for each row and a column for each kind of hash

    def __getitem__(self, rows: Mask) -> "HashedRows":
        return HashedRows(self.subjects[rows], self.hashes[rows])

    @property
    def count(self) -> int:
        """The number of subjects."""
        return len(np.unique(self.subjects))


def pairs(one: HashedRows, other: HashedRows) -> Ints:
    """Returns for each kind of hash how many subjects can be paired, with none in two pairs."""
    kinds = zip(one.hashes.T, other.hashes.T, strict=True)
    return np.array([_matching_size(one.subjects, a, other.subjects, b) for a, b in kinds])


def pairs_by_chance(rows: HashedRows) -> Ints:
    """Returns the `pairs` between two halves of one table's subjects.

    A subject's half follows from its own hashes, and its number among those with the same ones. So
    one subject more or fewer leaves what the halves hold of the others as it was.
    """
    _, subjects = np.unique(rows.subjects, return_inverse=True)
    contents = np.zeros(rows.count, np.uint64)
    np.add.at(contents, subjects, scramble(scramble(rows.hashes).sum(axis=1, dtype=np.uint64)))
    order = contents.argsort()
    in_order = contents[order]
    among_equals = np.arange(len(order)) - np.searchsorted(in_order, in_order)
    contents[order] += among_equals.astype(np.uint64)
    is_first = (scramble(contents) % 2 == 0)[subjects]
    return pairs(rows[is_first], rows[~is_first])


def _matching_size(left: Ints, left_hashes: Array, right: Ints, right_hashes: Array) -> int:
    """Returns the maximum flow from one side's subjects, through their hashes, to the other's."""
    shared = np.intersect1d(left_hashes, right_hashes)
    lefts, left, left_keys = _edges(left, left_hashes, shared)
    rights, right, right_keys = _edges(right, right_hashes, shared)
    if lefts == len(left) and rights == len(right):  # no subject has a choice of hashes
        return int(np.minimum(np.bincount(left_keys), np.bincount(right_keys)).sum())

    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_flow

    # The nodes are the left subjects, the hashes, the right subjects, the source and the sink.
    first_right = lefts + len(shared)
    source = first_right + rights
    sink = source + 1
    tails = np.full(lefts, source), left, lefts + right_keys, np.arange(first_right, source)
    heads = np.arange(lefts), lefts + left_keys, first_right + right, np.full(rights, sink)
    edges = np.concatenate(tails).astype(np.int32), np.concatenate(heads).astype(np.int32)
    graph = csr_array((np.ones(len(edges[0]), np.int32), edges), shape=(sink + 1, sink + 1))
    return int(maximum_flow(graph, source, sink).flow_value)


def _edges(subjects: Ints, hashes: Array, shared: Array) -> tuple[int, Ints, Ints]:
    """Returns how many subjects have a shared hash, and each such row's subject and hash from 0."""
    is_shared = np.isin(hashes, shared)
    distinct, numbers = np.unique(subjects[is_shared], return_inverse=True)
    return len(distinct), numbers, np.searchsorted(shared, hashes[is_shared])
