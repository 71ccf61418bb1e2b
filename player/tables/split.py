"""Splits a table's rows into training, steering and certificate rows.

A row's hash depends on the seed and its own features. So a row that two sites both hold falls on
the same side at each, and neither certifies on what the other trained on, without their
comparing anything. The label plays no part: correcting one moves no row.
"""

import hashlib
from itertools import accumulate
from operator import mul

import numpy as np

from copac.common.arrays import Array, Ints, random_source
from copac.common.data.table import Cells, Texts, normalize_text
from copac.common.settings.jobs import TrainSettings
from copac.player.tables.closeness import agreement, raw_values
from copac.player.tables.dataset import Dataset

STEERING_SHARE = 0.1
COINCIDENCE = 1e-6  # a chance of two rows being equal, below which equal rows pass for copies


def split(
    data: Dataset,
    seed: int,
    least: int,
    holdout: float = TrainSettings.holdout,
    alone: bool = False,
) -> tuple[Ints, Ints, Ints]:
    """Returns shuffled training, steering and certificate indices. No subject is in two parts.

    If each subject is dealt `alone`, no other has a say in its part, and the parts' sizes vary.
    """
    random = random_source(seed, "split", len(data))
    rows = random.permutation(len(data))
    hashes, subject = row_hashes(data, seed)[rows], np.arange(len(data))
    first = np.ones(len(data), bool)
    if data.subjects is not None and not data.copies:
        _, starts, subject = np.unique(data.subjects[rows], return_index=True, return_inverse=True)
        first, totals = np.isin(np.arange(len(data)), starts), np.zeros(len(starts), np.uint64)
        np.add.at(totals, subject, hashes)
        hashes = scramble(totals)
    if alone:
        part = np.digitize(hashes / 2**64, [holdout, holdout + STEERING_SHARE])[subject]
        return rows[part == 2], rows[part == 1], rows[(part == 0) & first]
    count = len(hashes)
    certified = round(count * holdout)
    held_out = certified + round(count * STEERING_SHARE)
    if count - certified >= 3 * least:  # it can spare enough rows to report a loss on
        held_out = max(held_out, certified + least)
    # The hashes just past the certificate's go to steering: another site's cutoff may be higher.
    # The other steering rows are redrawn, or two jobs' sums would differ by just a new row.
    shuffled = random.permutation(count)
    by_hash = hashes.argsort()[: (certified + held_out) // 2]
    rank = np.empty(count, np.intp)
    rank[np.r_[by_hash, shuffled[~np.isin(shuffled, by_hash)]]] = np.arange(count)
    rank = rank[subject]
    steering = np.flatnonzero((rank >= certified) & (rank < held_out))
    steering = steering[np.argsort(rank[steering] < len(by_hash), kind="stable")]  # redrawn first
    return rows[rank >= held_out], rows[steering], rows[(rank < certified) & first]


def row_hashes(data: Dataset, seed: int) -> Array:
    """Returns a seeded 64-bit hash of each row, or random numbers if rows often coincide."""
    columns = data.features
    chances = accumulate((agreement(raw_values(cells)) for cells in columns.values()), mul)
    if all(chance > COINCIDENCE for chance in chances):
        # Sites have equal rows by chance here, and must not all hold back the same ones.
        return random_source(seed, "lots").integers(2**64, size=len(data), dtype=np.uint64)
    keys = np.zeros(len(data), np.uint64)
    for name, cells in columns.items():
        salt = random_source(seed, "lots", normalize_text(name)).integers(2**64, dtype=np.uint64)
        keys += scramble(bits(cells) ^ salt) * cells.filled
    order = keys.argsort(kind="stable")
    ordered = keys[order]
    # Equal rows of one table each get a different hash.
    keys[order] += (np.arange(len(keys)) - ordered.searchsorted(ordered)).astype(np.uint64)
    return scramble(keys)


def bits(cells: Cells) -> Array:
    """Encodes each filled cell as a 64-bit integer that is the same in any table."""
    if isinstance(cells, Texts):
        digests = b"".join(
            hashlib.sha256(normalize_text(w).encode()).digest()[:8] for w in cells.words
        )
        return np.frombuffer(digests + bytes(8), "<u8").take(cells.codes, mode="clip")
    return (cells.values + 0).view(np.uint32).astype(np.uint64)  # -0 + 0 is 0


def scramble(keys: Array) -> Array:
    """Mixes the keys by SplitMix64's finaliser: each output bit depends on every input bit."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
    return np.asarray(keys ^ keys >> np.uint64(31))
