"""Tells whether two cohorts are nearly equal, so that their exact figures differ by a patient.

A site compares each exact job's cohort with all earlier ones, so it keeps only a sketch of each:
the subjects' keyed hashes are dealt into buckets, and each bucket has their count and their sum.
"""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from copac.common.arrays import Array

BUCKETS = 512  # of 8 bytes each; stored sketches have so many


def keyed(hashes: Array, key: bytes) -> Array:
    """Encrypts each subject's hash with the site's key, so that the stored ones confirm no guess.

    Each 64-bit hash is padded to one block of AES, and the first half of the result is kept.
    """
    blocks = np.column_stack([hashes, np.zeros_like(hashes)]).astype("<u8").tobytes()
    encrypted = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(blocks)
    return np.frombuffer(encrypted, "<u8")[::2]


def sketch_of(keyed_hashes: Array) -> bytes:
    """Returns each bucket's count of subjects, and then each one's sum of hashes modulo 2³²."""
    buckets = (keyed_hashes % BUCKETS).astype(np.intp)
    sums = np.zeros(BUCKETS, np.uint32)
    np.add.at(sums, buckets, (keyed_hashes >> 32).astype(np.uint32))
    counts = np.bincount(buckets, minlength=BUCKETS)
    return np.array([counts, sums]).astype("<u4").tobytes()


def nearly_equal(before: bytes, now: bytes, min_group: int) -> bool:
    """Returns whether two sketches' cohorts differ in some subjects, but fewer than `min_group`.

    Changes that share a bucket can hide each other. That lowers the count, and so errs on the side
    of asking for approval.
    """
    old_counts, old_sums = _buckets(before)
    new_counts, new_sums = _buckets(now)
    growth = new_counts - old_counts
    replaced = np.count_nonzero((growth == 0) & (new_sums != old_sums))
    added = growth[growth > 0].sum()
    removed = -growth[growth < 0].sum()
    changed = int(replaced + max(added, removed))
    return 0 < changed < min_group


def _buckets(sketch: bytes) -> Array:
    return np.frombuffer(sketch, "<u4").reshape(2, BUCKETS).astype(np.int64)
