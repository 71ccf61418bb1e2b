"""Standardised mean differences (SMD) between the groups of a baseline table.

They are worked out from the table's published figures alone, and so reveal nothing more.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from copac.reports.baseline import Stratum, value

ROUNDING = 1e-9  # of a share


def largest_difference(groups: Sequence[Stratum], column: str) -> float | None:
    """Returns a column's largest SMD between two groups, of the pairs that have the figures."""
    differences = [difference(one, other, column) for one, other in combinations(groups, 2)]
    known = [each for each in differences if each is not None]
    return max(known) if known and math.isfinite(max(known)) else None


def difference(one: Stratum, other: Stratum, column: str) -> float | None:
    """Returns the SMD of a column between two groups, without its sign."""
    if one["columns"][column]["type"] == "text":
        return _of_categories(one, other, column)
    return _of_numbers(one, other, column)


def _of_numbers(one: Stratum, other: Stratum, column: str) -> float | None:
    """Returns |m₁ − m₂| / √((s₁² + s₂²) / 2), for the groups' means m and SDs s."""
    first, second = one["columns"][column], other["columns"][column]
    m1, s1, m2, s2 = (value(own[key]) for own in (first, second) for key in ("mean", "sd"))
    if m1 is None or s1 is None or m2 is None or s2 is None:
        return None
    pooled_sd = math.hypot(s1, s2) / math.sqrt(2)
    if pooled_sd == 0:
        return 0.0 if m1 == m2 else math.inf
    return abs(m1 - m2) / pooled_sd


def _of_categories(one: Stratum, other: Stratum, column: str) -> float | None:
    """Returns the Mahalanobis distance between the groups' shares of the categories.

    That is √(dᵀ S⁺ d), where d is the difference of the shares p, and S is the mean of the two
    covariances diag(p) − ppᵀ (Yang and Dalton, 2012). Empty cells count as a category, and so do
    all those together whose count either group lacks.
    """
    counts = np.array([_counts(group, column) for group in (one, other)], dtype=float)
    rows = np.array([value(group["rows"]) for group in (one, other)], dtype=float)
    known = counts[:, ~np.isnan(counts).any(axis=0)]
    if not (rows > 0).all() or not known.any():
        return None
    rest = np.maximum(rows - known.sum(axis=1), 0)  # noised counts may add up to more
    shares = np.column_stack([known, rest])
    shares /= shares.sum(axis=1, keepdims=True)
    if not (shares > ROUNDING).all(axis=0).any():  # the groups have no category in common
        return math.inf
    gap = shares[0] - shares[1]
    covariance = (np.diag(shares.sum(axis=0)) - shares.T @ shares) / 2
    inverse = np.linalg.pinv(covariance, ROUNDING, hermitian=True)
    return math.sqrt(max(gap @ inverse @ gap, 0))


def _counts(group: Stratum, column: str) -> list[float | None]:
    figures = group["columns"][column]
    return [value(count) for count in (*figures["categories"].values(), figures["empty"])]
