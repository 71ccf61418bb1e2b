"""Names for the arrays that pass between modules, and seeded random sources."""

import hashlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = Any  # Floats, or a sparse array of scipy's with the same arithmetic
Random: TypeAlias = np.random.Generator

# Once glibc has freed so large a block, it keeps smaller ones for reuse: see M_MMAP_THRESHOLD in
# mallopt(3). Otherwise a fit spends a sixth of its time on fresh pages for temporary arrays.
np.empty(30_000_000, np.uint8)


def random_source(seed: int, *purpose: str | int) -> Random:
    """Returns an independent stream for each purpose, the same in every process."""
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest))


def group_sums(terms: Floats, groups: Ints, size: int) -> Floats:
    """Adds up the rows of `terms` by their groups, into an array of `size` rows."""
    width = terms.shape[1]
    if width <= 2:  # a pass for each column is then the faster way
        sums = np.column_stack([np.bincount(groups, column, size) for column in terms.T])
    else:
        cells = (groups[:, None].astype(np.intp) * width + np.arange(width)).ravel()
        sums = np.bincount(cells, terms.ravel(), size * width).reshape(size, width)
    return np.asarray(sums, float)  # of no rows, `bincount` gives integers


def dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def row_squares(matrix: Matrix) -> Floats:
    """Returns each row's squared length."""
    if isinstance(matrix, np.ndarray):
        return np.asarray(np.einsum("ij,ij->i", matrix, matrix))
    return np.asarray((matrix * matrix).sum(axis=1))


def logistic(scores: Floats) -> Floats:
    """Returns 1 / (1 + e^−score), in a form that cannot overflow."""
    return np.asarray(0.5 + 0.5 * np.tanh(scores / 2))
