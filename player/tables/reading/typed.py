"""Turns the arrays of a typed format, such as Parquet or a data frame, into a block's cells."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from copac.common.arrays import Floats, Mask
from copac.player.tables.reading.sheet import Raw
from copac.player.tables.reading.values import spell

BLOCK_CELLS = 2_000_000
SINGLE_DIGITS = 7  # the significant digits that single precision keeps


def as_raw(values: Any, empty: Mask) -> Raw:
    """Returns numbers as an array, durations as hours, and anything else as text."""
    if values.dtype.kind == "m":
        return np.asarray(values / np.timedelta64(1, "h"))
    if values.dtype == np.float32:
        values = widened(values)
    if values.dtype.kind in "iuf" and not empty.any():
        return np.asarray(values)
    if values.dtype.kind == "f":
        return np.where(empty, np.nan, values)
    if values.dtype == object:
        cells: list[str] = np.where(empty, "", values).tolist()
        if set(map(type, cells)) == {str}:
            return cells
    return ["" if gap else spell(value) for value, gap in zip(values, empty, strict=True)]


def widened(single: Floats) -> Floats:
    """Returns single-precision numbers as they were written: 0.1, and not 0.10000000149."""
    exact = single.astype(float)
    with np.errstate(all="ignore"):  # zero and infinity become NaN here, and so stay exact
        shift = 10 ** (SINGLE_DIGITS - 1 - np.floor(np.log10(np.abs(exact)))).clip(0)
        rounded = np.rint(exact * shift) / shift
    return np.where(rounded.astype(np.float32) == single, rounded, exact)


def spans(rows: int, columns: int) -> Iterator[range]:
    """Yields a range of row numbers, counted from 1, for each block."""
    step = max(1, BLOCK_CELLS // max(1, columns))
    return (range(start, min(start + step, rows + 1)) for start in range(1, rows + 1, step))
