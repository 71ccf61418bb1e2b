"""Names for the arrays that pass between modules, and seeded random sources."""

import hashlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Random: TypeAlias = np.random.Generator


def random_source(seed: int, *purpose: str | int) -> Random:
    """An independent stream for each purpose, the same in every process."""
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))
