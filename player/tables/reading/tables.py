"""Opens a table of any format, and reads its columns."""

import gzip
import logging
import os
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from copac.common.data.dictionary import Declared, Dictionary, advice, read_dictionary
from copac.common.data.table import Cells, Numbers, Texts
from copac.common.errors import InputError
from copac.common.settings.site import SiteOptions
from copac.player.tables.reading.column import LARGEST, Column, Want
from copac.player.tables.reading.formats import file_sheet
from copac.player.tables.reading.marks import marked
from copac.player.tables.reading.notation import Context
from copac.player.tables.reading.notes import CellError, Note
from copac.player.tables.reading.sheet import Sheet
from copac.player.tables.reading.typed import frame_sheet
from copac.player.tables.reading.values import is_no_number, numbers

log = logging.getLogger(__name__)


@contextmanager
def opened(
    data: Any,
    wanted: Sequence[str],
    encoding: str | None,
    dictionary: Dictionary,
) -> Iterator[Sheet]:
    """Opens a path or a data frame as a sheet.

    Errors inside the block, and the notes that are logged after it, name the table. They may
    quote a cell, so they must stay at the site.
    """
    is_path = isinstance(data, str | os.PathLike)
    if not is_path and not (hasattr(data, "iloc") and hasattr(data, "columns")):
        raise InputError(f"a table is a path or a pandas data frame, not {type(data).__name__}")
    origin = str(data) if is_path else "the data frame"
    wanted = [*wanted, *(alias for n in wanted if n in dictionary for alias in dictionary[n].names)]
    try:
        with ExitStack() as stack:
            if is_path:
                sheet = file_sheet(Path(data), wanted, encoding, stack)
            else:
                sheet = frame_sheet(data)
            sheet.declare(dictionary)
            yield sheet
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{origin}: it is a damaged gzip file") from None
    except zipfile.BadZipFile:
        raise InputError(f"{origin}: it is a damaged workbook or zip archive") from None
    except OSError as error:
        raise InputError(f"{origin}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    for note in sheet.notes:
        log.warning("%s: %s", origin, note)


def names_in(data: Any, options: SiteOptions, names: Collection[str]) -> set[str]:
    """Returns those of the names that are columns of the table."""
    dictionary = read_dictionary(options.dictionary)
    with opened(data, [options.label], options.encoding, dictionary) as sheet:
        sheet.notes.clear()  # they are logged when the table is read
        return {name for name in names if sheet.places(name)}


def read(sheet: Sheet, wants: Mapping[int, Want]) -> dict[int, Cells]:
    """Parses the columns at these indices, and adds any warnings to the sheet's notes."""
    context, titles = Context(sheet.head), sheet.titles()
    columns = {j: Column(titles[j], w, sheet.declared.get(j), context) for j, w in wants.items()}
    rows = 0
    for block, cells in sheet.blocks:
        rows += len(block)
        for j, column in columns.items():
            column.add(block, cells[j])
        sheet.numeric.clear()
        sheet.numeric.update(j for j, column in columns.items() if column.is_plain)
    if not rows:
        raise InputError("it has no rows")
    found = {j: columns.pop(j).finish(sheet.notes) for j in wants}
    if ends_with_sums(found.values()):
        sheet.notes.append(Note("skipped the last row, which holds the sums of the others"))
        for j in found:
            found[j] = rest.compact() if isinstance(rest := found[j][:-1], Texts) else rest
    return found


def ends_with_sums(columns: Collection[Cells]) -> bool:
    """Whether at least half of the last row's numbers are the sums of their columns."""
    sums = [
        np.count_nonzero(cells.values > 0) > 10
        and np.isclose(np.nansum(cells.values, dtype=float), 2 * cells.values[-1], rtol=1e-4)
        for cells in columns
        if isinstance(cells, Numbers) and abs(cells.values[-1]) > 0
    ]
    return any(sums) and 2 * sum(map(bool, sums)) >= len(sums)


def as_numbers(name: str, cells: Texts, declared: Declared) -> Numbers:
    """Converts a column that was read as text to numbers. Raises if a word is no number."""
    strays = [word for word in cells.words if not is_no_number(word) and not is_number(word)]
    if strays or (cells.filled.any() and not cells.words):
        problem = f"column {name!r} should hold numbers"
        example = f"has {strays[0][:40]!r}" if strays else "has too many different codes"
        remedy = f"if that means no value, {advice(name, 'missing = [...]')}"
        raise CellError(f"{problem}, but {example}; {remedy}", f"{problem}, and holds text")
    # The dictionary's other spellings are in the words already.
    column = Column(name, Want.NUMBER, replace(declared, values={}), Context(()))
    column.add(range(len(cells.words) + 1), [*cells.words, ""])  # a code of -1 takes the last
    found = column.finish([])
    if isinstance(found, Texts):  # every word says that there is no number
        return Numbers(np.full(len(cells), np.nan))
    return Numbers(found.values[cells.codes])


def is_number(word: str) -> bool:
    return any(abs(reading) < LARGEST for reading in numbers(marked(word).number))
