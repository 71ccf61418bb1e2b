"""Reads the formats whose cells have types: workbooks, Parquet and data frames."""

import glob
import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from copac.common import limits
from copac.common.errors import InputError
from copac.common.phrases import listed
from copac.player.tables.reading.layout import lay_out
from copac.player.tables.reading.sheet import Block, Raw, Sheet
from copac.player.tables.reading.values import spell

BLOCK_CELLS = 2_000_000
PARQUET_NUMBERS = ("tinyint", "smallint", "integer", "bigint", "float", "double")


def workbook_sheet(file: IO[bytes], wanted: Sequence[str]) -> Sheet:
    """Reads the one visible worksheet that has the most of the wanted columns."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    if unpacked_size(file) > limits.WORKBOOK_BYTES:
        raise InputError(
            f"a workbook may unpack to {limits.WORKBOOK_BYTES >> 20} MiB at most, as it is read "
            "whole; save it as CSV or Parquet"
        )
    sheets: dict[str, Sheet] = {}
    errors = []
    try:
        book = CalamineWorkbook.from_filelike(file)
        for metadata in book.sheets_metadata:
            if metadata.visible == SheetVisibleEnum.Visible:
                worksheet = book.get_sheet_by_name(metadata.name, load_merged_cells=False)
                rows = worksheet.to_python(skip_empty_area=False)
                try:
                    spelled = ([*map(spell, row)] for row in rows)
                    sheets[metadata.name] = lay_out(enumerate(spelled, 1), wanted)
                except InputError as sheet_error:
                    errors.append(sheet_error)
    except CalamineError as error:
        raise InputError(f"it cannot be read as a workbook ({error})") from None
    if not sheets:
        raise errors[0] if errors else InputError("it has no visible sheet")
    hits = {title: sum(bool(s.places(name)) for name in wanted) for title, s in sheets.items()}
    best = [title for title in sheets if hits[title] == max(hits.values())]
    if len(best) > 1 and hits[best[0]]:
        raise InputError(
            f"the sheets {listed(best)} could each be the table; "
            "hide the others, or save the right one as a file of its own"
        )
    title = max(best, key=lambda title: len(sheets[title].head) * len(sheets[title].names))
    if len(sheets) > 1:
        sheets[title].notes.append(f"read the sheet {title!r}")
    return sheets[title]


def unpacked_size(file: IO[bytes]) -> int:
    try:
        with zipfile.ZipFile(file) as archive:
            return sum(part.file_size for part in archive.infolist())
    except zipfile.BadZipFile:  # the older format, which is not packed
        return file.seek(0, os.SEEK_END)
    finally:
        file.seek(0)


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
            rows = frame.iloc[part.start - 1 : part.stop - 1]
            yield part, [raw(c.to_numpy(), c.isna().to_numpy()) for _, c in rows.items()]

    top = frame.head(100).items()
    strings = [j for j, (_, c) in enumerate(top) if any(isinstance(cell, str) for cell in c)]
    return Sheet([str(name).strip() for name in frame.columns], blocks(), strings=strings)


def raw(values: Any, empty: Any) -> Raw:
    if values.dtype.kind in "iuf" and not empty.any():
        return np.asarray(values)
    if values.dtype.kind == "f":
        return np.where(empty, np.nan, values)
    return ["" if gap else spell(value) for value, gap in zip(values, empty, strict=True)]


def spans(rows: int, columns: int) -> Iterator[range]:
    """Yields a range of row numbers, counted from 1, for each block."""
    step = max(1, BLOCK_CELLS // max(1, columns))
    return (range(start, min(start + step, rows + 1)) for start in range(1, rows + 1, step))
