"""Finds the table in rows of cells: past titles, blank rows, units and footers."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeAlias

from copac.common.data.table import normalize_text
from copac.common.errors import InputError
from copac.player.tables.reading.notes import Note
from copac.player.tables.reading.sheet import Block, Sheet, check_width
from copac.player.tables.reading.values import is_empty, is_no_number, is_value

Row: TypeAlias = list[str]
Bulk: TypeAlias = Callable[[int, int, Collection[int]], Block | None]

HEAD = 60  # rows in which the header is looked for
MORE_HEADERS = 3  # rows of units, questions or codes under the header
TOTAL = re.compile(
    r"[\s,;|\"]*((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|mean|average|median)"
    r"( \(n ?= ?\d+\))?:?\s*([,;|\"\t]|$)",
    re.IGNORECASE,
)
SUBTOTAL = " Total"  # as a spreadsheet writes after a group's name
# These may be names or categories too, so they count only among numbers or under a total.
STATISTIC = re.compile(
    r"(all|overall|count|min(imum)?|max(imum)?|avg|sd|st(d|andard)?\.? ?(dev(iation)?)?\.?):?",
    re.IGNORECASE,
)
FIRST_BLOCK = 300  # rows; mostly enough to tell which columns are numbers
BLOCK_CELLS = 20_000  # small enough to stay in the processor's cache


def lay_out(
    rows: Iterable[tuple[int, Row]], wanted: Sequence[str], bulk: Bulk | None = None
) -> Sheet:
    """Builds a sheet from raw rows. The expected names, `wanted`, best identify the header."""
    numbered = ((number, row) for number, row in rows if any(map(str.strip, row)))
    head = []
    for number, row in islice(numbered, HEAD):
        check_width(len(row) - 1)  # a row may start with its own name
        head.append((number, row))
    if not head:
        raise InputError("it is empty")
    cells = [row for _, row in head]
    start, headed = find_start(cells, wanted)
    notes = [Note("skipped {} above the table", start, "row")] if start else []
    header = cells[start] if headed else []
    start += headed
    if headed and (more := more_headers(cells[start:], MORE_HEADERS)):
        first = f", first at row {head[start][0]}"
        notes.append(Note("skipped {} of units or further headers", more, "row", first))
        start += more
    body = cells[start:]
    if not body:
        raise InputError("it has a header but no rows")
    names = name_columns(header, body)
    rest = uniform_rows(chain(head[start:], numbered), header, len(names), notes)
    rest = without_totals(rest, body, notes)
    numeric: set[int] = set()
    blocks = in_blocks(rest, len(names), bulk, numeric)
    return Sheet(names, blocks, headed, body, notes, numeric=numeric)


def find_start(rows: list[Row], wanted: Sequence[str]) -> tuple[int, bool]:
    """Returns the index of the table's first row, and whether that row is a header."""
    names = {normalize_text(name) for name in wanted if not is_value(name)}
    filled = [sum(map(bool, map(str.strip, row))) for row in rows]
    hits = [len(names.intersection(map(normalize_text, row))) for row in rows]
    best = max(range(len(rows)), key=lambda i: (hits[i], filled[i]))
    if hits[best] and not is_data(rows[best], rows[best + 1 :], surely=True):
        return best, True
    width, usual = commonest(map(len, rows)), commonest(filled)

    def is_full_row(i: int) -> bool:
        # A header lacks one field if the rows have names.
        if len(rows[i]) < width and not (rows[i + 1 :] and len(rows[i + 1]) == len(rows[i]) + 1):
            return False
        return 2 * filled[i] > usual or (filled[i] > 1 and is_data(rows[i], rows))

    first = next(filter(is_full_row, range(len(rows))), 0)
    if [cell.strip() for cell in rows[first]] == [str(j) for j in range(max(width, 3))]:
        return first, True  # a data frame's default names
    if is_data(rows[first], rows[first + 1 :], surely=bool(names)):
        return first, False
    second = first + 1
    fuller = second < len(rows) and filled[second] > filled[first]
    grouped = fuller and not is_data(rows[second], rows[second + 1 :])
    return first + grouped, True


def is_data(row: Row, below: list[Row], surely: bool = False) -> bool:
    """Whether a row resembles the data below it. With no evidence it does, unless `surely`."""
    like = unlike = 0
    for j, cell in enumerate(row):
        if is_no_number(cell):
            continue
        column = [other[j] for other in below[-20:] if j < len(other) and other[j].strip()]
        if 2 * sum(map(is_value, column[-5:])) > len(column[-5:]):
            like, unlike = like + is_value(cell), unlike + (not is_value(cell))
        elif any(cell == other[j] for other in below if j < len(other)):
            like += 1 if surely else len(row)  # a column's name is never among its own cells
        elif len(column) > 4 * len(set(column)):
            unlike += 1
    return like > 0 and not unlike if surely else like >= unlike


def more_headers(body: list[Row], most: int) -> int:
    """Counts the rows of words that lie between the header and the first row with a value."""
    count = next((i for i, row in enumerate(body) if any(map(is_value, row))), 0)
    headers = all(starts_with_units([row, *body[count:]]) for row in body[:count])
    return count if count <= most and headers else 0


def starts_with_units(body: list[Row]) -> bool:
    first, below = body[0], body[1:]
    recurs = any(
        a == b and not is_no_number(a) for row in below for a, b in zip(first, row, strict=False)
    )
    return len(below) > 1 and not recurs and not all(map(is_empty, first))


def name_columns(header: Row, body: list[Row]) -> list[str]:
    width = commonest(map(len, body))
    if not header:
        return [str(j + 1) for j in range(width)]
    names = [" ".join(cell.split()) for cell in header]
    # R writes each row's name first, and nothing for it in the header.
    longer = len(names) > 1 and all(len(row) == len(names) + 1 for row in body)
    if longer and any(row[-1].strip() for row in body):
        if len({row[0] for row in body}) < len(body):
            raise InputError("its rows have one field more than its header has names")
        return ["", *names]
    return names


def uniform_rows(
    rows: Iterable[tuple[int, Row]], header: Row, width: int, notes: list[Note]
) -> Iterator[tuple[int, Row]]:
    """Yields the data rows at one width, skipping repeated headers and lines of plain text."""
    irregular: dict[str, list[int]] = {}
    for number, row in rows:
        if row == header:
            irregular.setdefault("skipped {} repeating the header", []).append(number)
            continue
        if len(row) != width:
            if any(map(str.strip, row[width:])):
                raise InputError(
                    f"row {number} has {len(row)} fields where the table has {width}; "
                    "put quotes around a cell that holds the separator"
                )
            if len(row) == 1 and not is_value(row[0]):
                irregular.setdefault("skipped {} of plain text", []).append(number)
                continue
            if len(row) < width:
                irregular.setdefault("filled up {} that had too few fields", []).append(number)
            row = (row + [""] * width)[:width]
        yield number, row
    for template, found in irregular.items():
        notes.append(Note(template, len(found), "row", f", first at row {found[0]}"))


def without_totals(
    rows: Iterable[tuple[int, Row]], head: list[Row], notes: list[Note]
) -> Iterator[tuple[int, Row]]:
    """Skips the rows that start with a word such as `Total`, unless it is a category there."""
    categorical = [
        j
        for j, cells in enumerate(zip(*head, strict=False))
        if 2 * sum(not is_value(cell) and not is_empty(cell) for cell in cells) > len(cells)
        and 4 * len(set(cells)) < len(cells)
    ]
    skipped: list[int] = []
    previous = head[0]
    for number, row in rows:
        first = next(j for j, cell in enumerate(row) if cell.strip())
        if TOTAL.fullmatch(word := row[first]):
            total = first not in categorical or is_sparse(row)
        elif STATISTIC.fullmatch(word):
            numbers = sum(is_value(cell) for other in head for cell in other[first : first + 1])
            total = 2 * numbers > len(head) or (
                first not in categorical and number - 1 in skipped[-1:]
            )
        else:
            total = word.endswith(SUBTOTAL) and previous[first : first + 1] == [
                word.removesuffix(SUBTOTAL)
            ]
        if total:
            skipped.append(number)
        else:
            previous = row
            yield number, row
    if skipped:
        detail = f", first at row {skipped[0]}"
        notes.append(Note("skipped {} of totals", len(skipped), "row", detail))


def is_sparse(row: Row) -> bool:
    return 2 * sum(not cell.strip() for cell in row) >= len(row)


def in_blocks(
    rows: Iterator[tuple[int, Row]], width: int, bulk: Bulk | None, numeric: set[int]
) -> Iterator[Block]:
    size = FIRST_BLOCK
    while block := list(islice(rows, size)):
        numbers, cells = zip(*block, strict=True)
        yield numbers, list(zip(*cells, strict=True))
        size = max(100, BLOCK_CELLS // width)
        while bulk and numeric and (regular := bulk(size, width, numeric)):
            yield regular


def commonest(counts: Iterable[int]) -> int:
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count))
