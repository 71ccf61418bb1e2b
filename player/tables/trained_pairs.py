"""Counts how many of a table's subjects may have trained a model, so that noise can hide any one.

A recorded subject can be at most one of the table's, however many have rows like its own. So the
count is the size of a maximum matching between the two, in which a pair shares the hash of some
row. To add or remove a subject of either table, with any number of rows, changes it by at most 1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from copac.common.arrays import Array, Ints, Mask
from copac.common.data.blocks import spans
from copac.player.tables.split import scramble
from copac.player.tables.subjects import first_rows


@dataclass(frozen=True)
class HashedRows:
    subjects: Ints  # of each row, in any numbering
    hashes: Array  # unsigned, with a line for each row and a column for each kind of hash

    def __getitem__(self, rows: Mask) -> "HashedRows":
        return HashedRows(self.subjects[rows], self.hashes[rows])

    @cached_property
    def count(self) -> int:
        """The number of subjects."""
        return int(np.count_nonzero(np.diff(np.sort(self.subjects)))) + bool(len(self.subjects))

    @property
    def has_single_rows(self) -> bool:
        return self.count == len(self.subjects)


def pairs(one: HashedRows, other: HashedRows) -> Ints:
    """Returns for each kind of hash how many subjects can be paired, with none in two pairs."""
    kinds = zip(one.hashes.T, other.hashes.T, strict=True)
    if one.has_single_rows and other.has_single_rows:  # which takes far less memory
        return np.array([_common_count(a, b) for a, b in kinds])
    return np.array([_matching_size(one.subjects, a, other.subjects, b) for a, b in kinds])


def pairs_by_chance(rows: HashedRows) -> Ints:
    """Returns the `pairs` between two halves of one table's subjects.

    A subject's half follows from its own distinct hashes, and its number among those with the same
    ones. So one subject more or fewer leaves what the halves hold of the others as it was, even if
    it decides whether a second record repeats their rows.
    """
    contents = np.empty(len(rows.subjects), np.uint64)
    for span in spans(len(contents)):
        contents[span] = scramble(scramble(rows.hashes[span].astype(np.uint64)).sum(axis=1))
    if rows.has_single_rows:
        is_first = _in_first_half(contents)
    else:
        _, subjects = np.unique(rows.subjects, return_inverse=True)
        totals = np.zeros(rows.count, np.uint64)
        distinct = first_rows(contents + subjects.astype(np.uint64))
        np.add.at(totals, subjects[distinct], contents[distinct])
        is_first = _in_first_half(totals)[subjects]
    del contents
    return pairs(rows[is_first], rows[~is_first])


def _in_first_half(contents: Array) -> Mask:
    """Draws a half by each subject's content, and its number among equals. It sorts them."""
    order = contents.argsort()
    contents.sort()
    is_first = np.empty(len(order), bool)
    for span in spans(len(order)):
        numbered = contents[span] + _among_equals(contents, span).astype(np.uint64)
        is_first[order[span]] = scramble(numbered) % 2 == 0
    return is_first


def _among_equals(in_order: Array, span: slice) -> Ints:
    """Returns how many sorted values before each in a span are equal to it."""
    return np.arange(span.start, span.stop) - in_order.searchsorted(in_order[span])


def _common_count(one: Array, other: Array) -> int:
    """Returns how many values can be paired with an equal one of the others."""
    kind = np.result_type(one, other)
    one, other = (np.sort(each).astype(kind, copy=False) for each in (one, other))
    paired = 0
    for span in spans(len(one)):
        equals = other.searchsorted(one[span], "right") - other.searchsorted(one[span])
        paired += int(np.count_nonzero(_among_equals(one, span) < equals))
    return paired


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
