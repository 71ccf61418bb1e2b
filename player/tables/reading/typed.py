"""Reads the formats whose cells have types: Parquet, statistics packages and data frames."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from copac.common.errors import InputError
from copac.player.tables.reading.sheet import Block, Raw, Sheet
from copac.player.tables.reading.values import spell

BLOCK_CELLS = 2_000_000
PARQUET_NUMBERS = ("tinyint", "smallint", "integer", "bigint", "float", "double")


def statistics_sheet(file: IO[bytes], package: str, encoding: str | None) -> Sheet:
    """Reads a file of SPSS, Stata or SAS. Values that it declares missing are empty."""
    import pyreadstat

    try:
        read = getattr(pyreadstat, f"read_{package}")
        columns, metadata = read(file, encoding=encoding, output_format="dict")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as e:
        raise InputError(f"it cannot be read as a file of SPSS, Stata or SAS ({e})") from None
    cells = [["" if cell is None else spell(cell) for cell in c] for c in columns.values()]
    rows = range(1, max(map(len, cells), default=0) + 1)
    types = metadata.readstat_variable_types
    strings = [j for j, name in enumerate(columns) if types[name] == "string"]
    return Sheet(list(columns), iter([(rows, cells)]), strings=strings)


def parquet_sheet(path: Path) -> Sheet:
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={**offline, "threads": 1})
    database.execute("SET enable_progress_bar = false")
    # DuckDB takes a path as a pattern or an address, unless it is escaped and absolute.
    pattern = glob.escape(str(path.resolve()))
    try:
        table = database.read_parquet(pattern, hive_partitioning=False)
        rows = len(table)
    except duckdb.Error:
        raise InputError("it is a damaged Parquet file") from None
    kinds = [kind.id for kind in table.types]
    cells = table.project(
        ", ".join(
            f"#{j}{'' if kind.removeprefix('u') in PARQUET_NUMBERS else '::VARCHAR'} AS c{j}"
            for j, kind in enumerate(kinds, 1)
        )
    )

    def blocks() -> Iterator[Block]:
        with database:
            for part in spans(rows, len(kinds)):
                try:
                    columns = cells.limit(len(part), part.start - 1).fetchnumpy().values()
                except duckdb.Error:
                    raise InputError("it is a damaged Parquet file") from None
                yield part, [raw(np.ma.getdata(c), np.ma.getmaskarray(c)) for c in columns]

    names = ["" if name.startswith("__index_level_") else name.strip() for name in table.columns]
    return Sheet(names, blocks(), strings=[j for j, kind in enumerate(kinds) if kind == "varchar"])


def frame_sheet(frame: Any) -> Sheet:
    """Reads a pandas data frame through its methods alone, as pandas is not a dependency."""

    def blocks() -> Iterator[Block]:
        for part in spans(*frame.shape):
            rows = slice(part.start - 1, part.stop - 1)
            yield part, [raw(values[rows], empty[rows]) for values, empty in columns]

    columns = list(
        zip((c.to_numpy() for _, c in frame.items()), frame.isna().to_numpy().T, strict=True)
    )
    strings = [j for j, (c, _) in enumerate(columns) if any(isinstance(v, str) for v in c[:100])]
    return Sheet([str(name).strip() for name in frame.columns], blocks(), strings=strings)


def raw(values: Any, empty: Any) -> Raw:
    if values.dtype.kind == "m":
        return np.asarray(values / np.timedelta64(1, "h"))
    if values.dtype.kind in "iuf" and not empty.any():
        return np.asarray(values)
    if values.dtype.kind == "f":
        return np.where(empty, np.nan, values)
    if values.dtype == object:
        cells: list[str] = np.where(empty, "", values).tolist()
        if {*map(type, cells)} == {str}:
            return cells
    return ["" if gap else spell(value) for value, gap in zip(values, empty, strict=True)]


def spans(rows: int, columns: int) -> Iterator[range]:
    """Yields a range of row numbers, counted from 1, for each block."""
    step = max(1, BLOCK_CELLS // max(1, columns))
    return (range(start, min(start + step, rows + 1)) for start in range(1, rows + 1, step))
