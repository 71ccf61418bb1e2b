"""Reads a file of SPSS, Stata or SAS, with what it declares about its columns."""

import codecs
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from copac.common.errors import InputError
from copac.player.tables.reading.sheet import Raw, Sheet, spelled
from copac.player.tables.reading.statistics_times import as_dates, as_hours
from copac.player.tables.reading.typed import widened
from copac.player.tables.reading.value_labels import ValueLabels
from copac.player.tables.reading.values import spell


def statistics_sheet(file: IO[bytes], package: str, encoding: str | None) -> Sheet:
    """Reads the file whole. Values that it declares missing are empty."""
    columns, metadata = read_whole(file, package, encoding)
    cells: list[Raw] = []
    strings, durations = [], []
    value_labels = {}
    for j, name in enumerate(list(columns)):
        storage = metadata.readstat_variable_types[name]
        column = stored_cells(columns.pop(name), storage)
        if isinstance(column, np.ndarray):
            display = metadata.original_variable_types[name] or ""
            if (hours := as_hours(column, package, display)) is not None:
                durations.append(j)
                cells.append(hours)
                continue
            if (dates := as_dates(column, package, display)) is not None:
                cells.append(dates)
                continue
        else:
            strings.append(j)
        cells.append(column)
        labels = metadata.variable_value_labels.get(name, {})
        # SPSS calls every column of strings nominal, though it may hold dates or measurements.
        nominal = storage != "string" and metadata.variable_measure.get(name) == "nominal"
        if labels or nominal:
            value_labels[j] = labels_in_use(column, labels, nominal)
    rows = range(1, max(map(len, cells), default=0) + 1)
    return Sheet(
        list(metadata.column_names),
        iter([(rows, cells)]),
        strings=strings,
        durations=durations,
        value_labels=value_labels,
    )


def read_whole(file: IO[bytes], package: str, encoding: str | None) -> tuple[dict[str, Any], Any]:
    """Returns each column's cells as they are stored, and the file's metadata."""
    import pyreadstat

    read = getattr(pyreadstat, f"read_{package}")
    charset = iconv_name(encoding) if encoding else None
    try:
        # Its own conversion of times wraps durations at 24 hours, and misses many formats.
        columns, metadata = read(
            file, encoding=charset, output_format="dict", disable_datetime_conversion=True
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as e:
        hint = "; if its text is not UTF-8, give --encoding" if isinstance(e, UnicodeError) else ""
        raise InputError(f"it cannot be read as a file of SPSS, Stata or SAS ({e}){hint}") from None
    return columns, metadata


def iconv_name(encoding: str) -> str:
    """Returns an encoding's name as pyreadstat knows it: `latin-1` is `ISO-8859-1`."""
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not a known text encoding") from None
    return name.upper().replace("ISO8859", "ISO-8859").replace("EUC_", "EUC-")


def stored_cells(cells: list[Any], storage: str) -> Raw:
    if storage == "string":
        return [cell or "" for cell in cells]
    if storage == "float":
        return widened(np.array(cells, np.float32))
    return np.array(cells, float)  # None becomes NaN


def labels_in_use(cells: Raw, labels: Mapping[Any, str], nominal: bool) -> ValueLabels:
    distinct = np.unique(cells) if isinstance(cells, np.ndarray) else cells
    codes = set(spelled(distinct)) - {""}
    named = {spell(code): text for code, text in labels.items() if text.strip()}
    return ValueLabels({code: named[code] for code in named if code in codes}, len(codes), nominal)
