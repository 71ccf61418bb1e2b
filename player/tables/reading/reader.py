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

from copac.common.data.cells import Cells, Numbers, Texts
from copac.common.data.dictionary import Declared, Dictionary, advice, read_dictionary
from copac.common.errors import InputError
from copac.common.settings.site import SiteOptions
from copac.player.tables.database import Database, UnreachableError, located
from copac.player.tables.reading.assumptions import IN_HOURS, notes_on_empty_words
from copac.player.tables.reading.column import ColumnReader
from copac.player.tables.reading.formats import file_sheet
from copac.player.tables.reading.frames import frame_sheet
from copac.player.tables.reading.inference import Want
from copac.player.tables.reading.marks import marked
from copac.player.tables.reading.notation import LARGEST, TableHints
from copac.player.tables.reading.notes import LONGEST_QUOTE, CellError, Note
from copac.player.tables.reading.records import records_sheet
from copac.player.tables.reading.sheet import Sheet
from copac.player.tables.reading.totals import TotalsFilter
from copac.player.tables.reading.values import is_no_number, numbers

log = logging.getLogger(__name__)


@contextmanager
def opened(
    data: Any,
    wanted: Sequence[str],
    encoding: str | None,
    dictionary: Dictionary,
) -> Iterator[Sheet]:
    """Opens a path, a database or a data frame as a sheet.

    Errors inside the block, and the notes that are logged after it, name the table. They may
    quote a cell, so they must stay at the site.
    """
    is_frame = hasattr(data, "iloc") and hasattr(data, "columns")
    if not is_frame and not isinstance(data, str | os.PathLike | Database):
        kind = type(data).__name__
        raise InputError(f"a table is a path, a database's URL or a pandas data frame, not {kind}")
    origin = "the data frame" if is_frame else str(data)
    aliases = [alias for name in wanted if name in dictionary for alias in dictionary[name].names]
    try:
        with ExitStack() as stack:
            if is_frame:
                sheet = frame_sheet(data)
            elif isinstance(data, Database):
                sheet = records_sheet(*stack.enter_context(data.results()))
            else:
                sheet = file_sheet(Path(data), [*wanted, *aliases], encoding, stack)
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
    except UnreachableError as error:
        raise UnreachableError(f"{origin}: {error}") from None
    for note in sheet.notes:
        log.warning("%s: %s", origin, note)


def names_in(data: Any, options: SiteOptions, names: Collection[str]) -> set[str]:
    """Returns those of the names that are columns of the table."""
    dictionary = read_dictionary(options.dictionary)
    data = located(data, options.query)
    with opened(data, [options.label], options.encoding, dictionary) as sheet:
        sheet.notes.clear()  # they are logged when the table is read
        return {name for name in names if sheet.places(name)}


def read(sheet: Sheet, wants: Mapping[int, Want]) -> dict[int, Cells]:
    """Parses the columns at these indices, and adds what was assumed to the sheet's notes."""
    hints, titles = TableHints(sheet.head), sheet.titles()
    readers = {}
    code_readers = {}  # these read columns with value labels (1 = male) again, as bare codes
    for j, want in wants.items():
        declared = sheet.declared.get(j, Declared())
        if j in sheet.value_labels and want is not Want.KEY:
            labels = sheet.value_labels[j]
            code_readers[j] = ColumnReader(titles[j], Want.ANY, declared, hints)
            if want is Want.ANY:
                sheet.notes += labels.notes(titles[j], declared)
            declared = labels.entry(declared, as_text=want is Want.TEXT)
            want = Want.ANY
        readers[j] = ColumnReader(titles[j], want, declared, hints)

    add_rows(sheet, readers, code_readers)
    sheet.codes = {j: reader.finish() for j, reader in code_readers.items()}
    columns = {}
    empty_words = []
    for j in wants:
        reader = readers.pop(j)  # so that its store is freed before the next is finished
        columns[j] = reader.finish()
        if j in sheet.durations:
            sheet.notes.append(Note(f"column {titles[j]!r}: {IN_HOURS}", column=titles[j]))
        sheet.notes += reader.notes.found
        empty_words.append((titles[j], reader.empty_words))
    sheet.notes += notes_on_empty_words(empty_words)
    return columns


def add_rows(
    sheet: Sheet, readers: Mapping[int, ColumnReader], code_readers: Mapping[int, ColumnReader]
) -> None:
    """Hands each block of rows to the readers of its columns."""
    totals = TotalsFilter(sheet, readers)
    rows = 0
    for row_numbers, cells in totals.blocks() if sheet.may_have_totals else sheet.blocks:
        rows += len(row_numbers)
        for j, reader in (*readers.items(), *code_readers.items()):
            reader.add(row_numbers, cells[j])
        # Changed in place: `layout.in_blocks` holds this set, and parses its columns in bulk.
        sheet.numeric.clear()
        sheet.numeric.update(j for j, reader in readers.items() if reader.is_plain)
    if not rows:
        raise InputError("it has no rows")
    sheet.notes += totals.notes()


def as_numbers(name: str, cells: Texts, declared: Declared) -> Numbers:
    """Converts a column that was read as text to numbers. Raises if a word is no number."""
    strays = [word for word in cells.words if not is_no_number(word) and not is_number(word)]
    if strays or (cells.filled.any() and not cells.words):
        problem = f"column {name!r} should hold numbers"
        example = f"has {strays[0][:LONGEST_QUOTE]!r}" if strays else "has too many different codes"
        remedy = f"if that means no value, {advice(name, 'missing = [...]')}"
        raise CellError(f"{problem}, but {example}; {remedy}", f"{problem}, and holds text")
    # The dictionary's other spellings are in the words already.
    reader = ColumnReader(name, Want.NUMBER, replace(declared, values={}), TableHints(()))
    reader.add(range(len(cells.words) + 1), [*cells.words, ""])  # a code of -1 takes the last
    found = reader.finish()
    if isinstance(found, Texts):  # every word says that there is no number
        return Numbers(np.full(len(cells), np.nan))
    return Numbers(found.values[cells.codes])


def is_number(word: str) -> bool:
    return any(abs(reading) < LARGEST for reading in numbers(marked(word).number))
