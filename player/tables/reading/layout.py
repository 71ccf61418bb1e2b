"""Finds the table in rows of cells: its header, past any titles, and its rows of data."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeAlias

from copac.common.data.cells import normalize_text
from copac.common.errors import InputError
from copac.player.tables.reading.marks import marked
from copac.player.tables.reading.notes import Note, note_on_rows
from copac.player.tables.reading.sheet import Block, Sheet, check_width
from copac.player.tables.reading.values import is_no_number, is_value

Row: TypeAlias = list[str]
NumberedRows: TypeAlias = Iterator[tuple[int, Row]]  # each with its number in the file
# Parses the next rows at once, given how many, their width, and the columns of plain numbers.
BulkParser: TypeAlias = Callable[[int, int, Collection[int]], Block | None]

ID_LIKE = re.compile(r"\S*\d\S*")  # one word with a digit in it, such as P0042


@dataclass(frozen=True)
class LayoutRules:
    """How the header is looked for, and how many rows are read at a time."""

    head: int = 60  # rows in which the header is looked for
    further_headers: int = 3  # the most rows of units, questions or codes under the header
    compared_rows: int = 20  # the last of the head, which show what a column's cells are like
    typing_cells: int = 5  # the last of those, which show whether it holds numbers
    rows_a_category: int = 4  # a column with more rows for each value holds categories
    first_block: int = 300  # rows; mostly enough to tell which columns are numbers
    block_cells: int = 20_000  # few enough to stay in the processor's cache
    smallest_block: int = 100  # rows


LAYOUT = LayoutRules()


def lay_out(
    rows: Iterable[tuple[int, Row]], wanted: Sequence[str], bulk: BulkParser | None = None
) -> Sheet:
    """Builds a sheet from raw rows. The expected names, `wanted`, best identify the header."""
    remaining = ((number, row) for number, row in rows if any(map(str.strip, row)))
    head = []
    for number, row in islice(remaining, LAYOUT.head):
        check_width(len(row) - 1)  # a row may start with its own name
        head.append((number, row))
    if not head:
        raise InputError("it is empty")
    cells = [row for _, row in head]
    start, headed = find_start(cells, wanted)
    notes = [Note("skipped {} above the table", start, "row")] if start else []
    header = []
    if headed:
        header = cells[start]
        start += 1
        further = [number for number, _ in head[start:]][: count_further_headers(cells[start:])]
        if further:
            notes.append(note_on_rows("skipped {} of units or further headers", further))
            start += len(further)
    body = cells[start:]
    if not body:
        raise InputError("it has a header but no rows")
    names = name_columns(header, body)
    data = uniform_rows(chain(head[start:], remaining), header, body, len(names), notes)
    numeric: set[int] = set()
    blocks = in_blocks(data, len(names), bulk, numeric)
    return Sheet(names, blocks, headed, body, notes, may_have_totals=True, numeric=numeric)


def find_start(rows: list[Row], wanted: Sequence[str]) -> tuple[int, bool]:
    """Returns the index of the table's first row, and whether that row is a header.

    The row with the most `wanted` names is the header, unless it is surely data. Failing that, the
    table starts at the first row that is no title, which is a header unless it resembles the data.
    """
    names = {normalize_text(name) for name in wanted if not is_value(name)}
    filled = [count_filled(row) for row in rows]
    hits = [len(names.intersection(map(normalize_text, row))) for row in rows]
    best = max(range(len(rows)), key=lambda i: (hits[i], filled[i]))
    if hits[best] and not is_data(rows[best], rows[best + 1 :], surely=True):
        return best, True
    first = first_full_row(rows)
    row, below = rows[first], rows[first + 1 :]
    if len(row) >= 3 and [cell.strip() for cell in row] == [str(j) for j in range(len(row))]:
        return first, True  # a data frame's default names
    if not below and not any(wanted) and not any(map(is_value, row)):
        return first, True  # an export that found no rows
    if is_data(row, below, surely=bool(names)):
        return first, False
    if below and filled[first + 1] > filled[first] and not is_data(below[0], below[1:]):
        return first + 1, True  # the row above it names groups of columns
    return first, True


def first_full_row(rows: list[Row]) -> int:
    """Returns the index of the first row that is no title."""
    width = commonest(map(len, rows))
    usually_filled = commonest(map(count_filled, rows))
    for i, row in enumerate(rows):
        # R starts each row with the row's name, so its header is one field shorter than the rest.
        heads_named_rows = i + 1 < len(rows) and len(rows[i + 1]) == len(row) + 1
        if len(row) < width and not heads_named_rows:
            continue
        filled = count_filled(row)
        if 2 * filled > usually_filled or (filled > 1 and is_data(row, rows[i + 1 :])):
            return i
    return 0


def is_data(row: Row, below: list[Row], surely: bool = False) -> bool:
    """Tells whether a row resembles the data below it.

    Each cell may vote. In a column of values, a value votes for and a word against. In a column
    of text, a cell that recurs below votes for, and one that is not among its categories against.
    A tie counts as data. With `surely` there must be a vote for, and none against.
    """
    like = unlike = 0
    for j, cell in enumerate(row):
        if is_no_number(cell):
            continue
        column = column_sample(below, j)
        if holds_values(column):
            if is_value(cell):
                like += 1
            else:
                unlike += 1
        elif any(cell == other[j] for other in below if j < len(other)):
            like += len(row)  # this outweighs all: a column's name is never among its own cells
        elif len(column) > LAYOUT.rows_a_category * len(set(column)):
            unlike += 1
    if surely:
        return like > 0 and unlike == 0
    return like >= unlike


def column_sample(rows: Sequence[Row], j: int) -> list[str]:
    """Returns a column's filled cells in the last rows, which are the furthest from any header."""
    return [row[j] for row in rows[-LAYOUT.compared_rows :] if j < len(row) and row[j].strip()]


def holds_values(column: list[str]) -> bool:
    last = column[-LAYOUT.typing_cells :]
    return 2 * sum(map(is_value, last)) > len(last)


def count_further_headers(body: list[Row]) -> int:
    """Counts the rows of units or questions between the header and the first row with a value."""
    count = next((i for i, row in enumerate(body) if any(map(is_value, row))), 0)
    data = body[count:]
    if count > LAYOUT.further_headers or len(data) < 2:
        return 0
    return next((i for i in range(count) if not is_further_header(body[i], data)), count)


def is_further_header(row: Row, data: list[Row]) -> bool:
    """Tells whether a row of words is no subject's.

    It must have a word where the data have numbers, and no cell that a row of data has too.
    """
    words = {j: cell for j, cell in enumerate(row) if not is_no_number(cell)}
    if any(other[j : j + 1] == [cell] for j, cell in words.items() for other in data):
        return False
    return any(
        holds_values(column_sample(data, j)) and not marked(cell).limit for j, cell in words.items()
    )


def name_columns(header: Row, body: list[Row]) -> list[str]:
    if not header:
        return [str(j + 1) for j in range(commonest(map(len, body)))]
    names = [" ".join(cell.split()) for cell in header]
    # R writes each row's name first, and nothing for it in the header.
    longer = len(names) > 1 and all(len(row) == len(names) + 1 for row in body)
    if longer and any(row[-1].strip() for row in body):
        if len({row[0] for row in body}) < len(body):
            raise InputError("its rows have one field more than its header has names")
        return ["", *names]
    return names


def uniform_rows(
    rows: Iterable[tuple[int, Row]], header: Row, head: list[Row], width: int, notes: list[Note]
) -> NumberedRows:
    """Yields the rows of data at one width, and skips repeated headers and lines of plain text."""
    first_cells = {row[0] for row in head if len(row) > 1}
    irregular: dict[str, list[int]] = defaultdict(list)  # row numbers, by the text of their note
    for number, row in rows:
        if row == header:
            irregular["skipped {} repeating the header"].append(number)
            continue
        if len(row) != width:
            if any(map(str.strip, row[width:])):
                raise InputError(
                    f"row {number} has {len(row)} fields where the table has {width}; "
                    "put quotes around a cell that holds the separator"
                )
            if len(row) == 1 and is_plain_text(row[0], first_cells):
                irregular["skipped {} of plain text"].append(number)
                continue
            if len(row) < width:
                irregular["filled up {} that had too few fields"].append(number)
            row = (row + [""] * width)[:width]
        yield number, row
    notes += [note_on_rows(text, numbers) for text, numbers in irregular.items()]


def is_plain_text(line: str, first_cells: Collection[str]) -> bool:
    """Tells a remark from the first cell of a row whose other cells were empty and cut off."""
    return not (line in first_cells or is_value(line) or ID_LIKE.fullmatch(line))


def in_blocks(
    rows: NumberedRows, width: int, bulk: BulkParser | None, numeric: set[int]
) -> Iterator[Block]:
    """Yields the rows in blocks: in bulk, once `numeric` has columns and the rows are regular."""
    size = LAYOUT.first_block
    while block := list(islice(rows, size)):
        numbers, cells = zip(*block, strict=True)
        yield numbers, list(zip(*cells, strict=True))
        size = max(LAYOUT.smallest_block, LAYOUT.block_cells // width)
        while bulk and numeric and (regular := bulk(size, width, numeric)):
            yield regular


def count_filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def commonest(counts: Iterable[int]) -> int:
    """Returns the commonest count, and of several the largest."""
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count))
