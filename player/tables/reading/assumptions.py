"""Checks a column once it is read: notes what was assumed, and refuses what cannot be."""

import numpy as np

from copac.common.data.dictionary import Declared, advice
from copac.common.data.table import Cells, Numbers, Texts, normalize_text, same_answers
from copac.common.errors import InputError
from copac.player.tables.reading.codes import missing_codes, too_precise
from copac.player.tables.reading.marks import durations
from copac.player.tables.reading.notation import Notation, serial_dates, units_line
from copac.player.tables.reading.notes import Note

MARKS = {
    "limit": "{} with a limit taken at the limit",
    "unit": "{} with a unit taken as numbers",
    "flag": "{} with a flag taken as numbers",
}
LIKE_CODES = {
    "zeros": "{} taken as equal to others that lack a last zero",
    "long": "long numbers that recur are taken as quantities",
}
CENTURY = 95 * 365  # days; two-digit years that span more have wrapped around


def assumptions(
    name: str, cells: Cells, notation: Notation | None, declared: Declared
) -> list[Note]:
    """Returns a note on each thing that reading the column took for granted."""
    notes = []

    def note(text: str, count: int, line: str = "", doubt: str = "if not") -> None:
        if count:
            detail = f"; {doubt}, {advice(name, line)}" if line else ""
            notes.append(Note(f"column {name!r}: {text}", count, detail=detail, column=name))

    note("{} outside what the dictionary declares", undeclared(cells, declared))
    twins = same_answers(cells.words) if isinstance(cells, Texts) else None
    if twins and not (declared.type or declared.categories):
        line = f'values = {{ "{twins[1]}" = "{twins[0]}" }}'
        note("two words that may both mean yes, or no, are kept apart", 1, line, "if they do")
    if isinstance(cells, Texts) or notation is None:
        return notes
    seen, values = notation.seen, cells.values
    if seen["percent"] and np.count_nonzero(np.abs(values) > 1) > seen["over 100%"]:
        raise InputError(
            f"column {name!r} has numbers with a percent sign and without; if 55% means 55 "
            f"there, {advice(name, units_line({'%': 1}))}, or 0.01 if it means 0.55"
        )
    for mark, text in MARKS.items():
        note(text, seen[mark])
    note("a point is taken as a decimal mark", seen["point"], 'decimal = ","')
    note("a comma is taken as a decimal mark", seen["comma"], 'type = "text"')
    for mark, text in LIKE_CODES.items():
        note(text, seen[mark] * (not declared.type), 'type = "text"', "if they are codes")
    if not (cells.date or declared.type):
        text = "{} with more than the 7 digits that training compares, so near values may merge"
        note(text, too_precise(values), 'type = "text"', "if they are codes")
    if notation.read is serial_dates and not declared.type:
        note("numbers are taken as a spreadsheet's dates", 1, 'type = "number"')
    note("durations are taken in hours", notation.read is durations)
    if seen["year"] and not declared.first_year:
        if np.nanmax(values) - np.nanmin(values) > CENTURY:
            raise InputError(
                f"column {name!r} has two-digit years whose century is unclear; to give the "
                f"earliest year, {advice(name, 'first_year = 1920')}"
            )
        years = f"{notation.first_year} to {notation.first_year + 99}"
        note(f"{{}} with a two-digit year taken as {years}", seen["year"], "first_year = 1920")
    if not cells.date and declared.missing is None and (codes := missing_codes(values)):
        count = int(np.isin(values, np.array(codes, float)).sum())
        text = "{} with a far-off value, like a code for missing, taken as measured"
        note(text, count * (count > 1), f"missing = [{', '.join(codes)}]", "if it is one")
    return notes


def undeclared(cells: Cells, declared: Declared) -> int:
    """Counts the cells outside the column's declared categories or range."""
    if isinstance(cells, Texts) and declared.categories:
        known = set(map(normalize_text, declared.categories))
        others = [i for i, word in enumerate(cells.words) if normalize_text(word) not in known]
        return int(np.isin(cells.codes, others).sum())
    if isinstance(cells, Numbers) and declared.range:
        low, high = declared.range
        values = cells.values * (declared.scale or 1)
        return int(np.count_nonzero((values < low) | (values > high)))
    return 0
