"""Reads a Parquet file with DuckDB."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from copac.common.errors import InputError
from copac.player.tables.reading.arrow_schema import duration_ticks
from copac.player.tables.reading.sheet import Block, Sheet
from copac.player.tables.reading.typed import as_raw, spans

NUMBER_TYPES = ("tinyint", "smallint", "integer", "bigint", "float", "double")
TIME_TYPES = ("time", "time_ns", "time with time zone", "interval")
DAMAGED = "it is a damaged Parquet file"
ARROW_SCHEMA = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'ARROW:schema'"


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
        stored = database.execute(ARROW_SCHEMA, [pattern]).fetchall()
        ticks = duration_ticks(stored[0][0]) if stored else {}
    except (duckdb.Error, ValueError):
        raise InputError(DAMAGED) from None
    kinds = table.types
    selected = [f"{selection(j, kind, ticks.get(j))} AS c{j}" for j, kind in enumerate(kinds)]
    cells = table.project(", ".join(selected))

    def blocks() -> Iterator[Block]:
        with database:
            for numbers in spans(rows, len(kinds)):
                try:
                    columns = cells.limit(len(numbers), numbers.start - 1).fetchnumpy().values()
                except duckdb.Error:
                    raise InputError(DAMAGED) from None
                yield numbers, [as_raw(np.ma.getdata(c), np.ma.getmaskarray(c)) for c in columns]

    return Sheet(
        ["" if name.startswith("__index_level_") else name.strip() for name in table.columns],
        blocks(),
        strings=[j for j, kind in enumerate(kinds) if kind.id == "varchar"],
        durations=[j for j, kind in enumerate(kinds) if j in ticks or kind.id in TIME_TYPES],
    )


def selection(j: int, kind: Any, ticks_a_second: int | None) -> str:
    """Returns the SQL for a column: numbers as they are, times as hours, and the rest as text.

    It gives the column's position, as a name could hold anything.
    """
    column = f"#{j + 1}"
    if kind.id in TIME_TYPES:
        return f"epoch({column}) / 3600"
    if ticks_a_second and kind.id == "bigint":
        return f"{column}::DOUBLE / {ticks_a_second} / 3600"
    if kind.id == "decimal" and dict(kind.children)["scale"] > 0:
        return f"{column}::DOUBLE"  # as text, 1.234 could be taken for 1234
    if kind.id.removeprefix("u") in NUMBER_TYPES:
        return column
    return f"{column}::VARCHAR"
