"""The guard on nearly equal tables: exact figures from two of them differ by a patient."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from copac.common.arrays import Array


def keyed(hashes: Array, key: bytes) -> bytes:
    """Encrypts each subject's hash with the site's key, so that the stored ones confirm no guess.

    Each 64-bit hash is padded to one block of AES, and the first half of the result is kept.
    """
    blocks = np.column_stack([hashes, np.zeros_like(hashes)]).astype("<u8").tobytes()
    encrypted = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(blocks)
    first_halves = np.frombuffer(encrypted, "<u8")[::2]
    return np.sort(first_halves).tobytes()


def nearly_equal(before: bytes, now: bytes, min_group: int) -> bool:
    """Returns whether two tables differ in some subjects, but in fewer than `min_group`."""
    old = np.frombuffer(before, "<u8")
    new = np.frombuffer(now, "<u8")
    if len(old) == 0:
        return False
    # Several subjects can have the same cells, so count how often each hash occurs.
    hashes, index = np.unique(np.concatenate([old, new]), return_inverse=True)
    old_counts = np.bincount(index[: len(old)], minlength=len(hashes))
    new_counts = np.bincount(index[len(old) :], minlength=len(hashes))
    kept = int(np.minimum(old_counts, new_counts).sum())
    changed = max(len(old), len(new)) - kept
    return 0 < changed < min_group
