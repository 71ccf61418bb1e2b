"""The guard on nearly equal tables: exact figures from two of them differ by a patient."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from copac.common.arrays import Array


def keyed(hashes: Array, key: bytes) -> bytes:
    """Each subject's hash under the site's key, so that the stored ones confirm no guess."""
    blocks = np.column_stack([hashes, np.zeros_like(hashes)]).astype("<u8").tobytes()
    encrypted = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(blocks)
    return np.sort(np.frombuffer(encrypted, "<u8")[::2]).tobytes()


def nearly_equal(before: bytes, now: bytes, min_group: int) -> bool:
    """Whether two tables differ in some subjects, but in fewer than `min_group`."""
    old, new = (np.frombuffer(hashes, "<u8") for hashes in (before, now))
    _, which = np.unique(np.concatenate([old, new]), return_inverse=True)
    gained = np.bincount(which, np.repeat([-1, 1], [len(old), len(new)]))
    changed = int(max(gained.clip(0).sum(), -gained.clip(max=0).sum()))
    return bool(len(old)) and 0 < changed < min_group
