"""Tells codes that are written in digits from quantities."""

import re
from collections.abc import Sequence

import numpy as np

from copac.common.arrays import Floats, Ints
from copac.player.tables.reading.notation import compact_dates, fits
from copac.player.tables.reading.values import is_no_number

CODE_NAME = re.compile(
    r"(?<![a-z])(icd|snomed|loinc|cpt|ndc|drg|rxnorm|rxcui|zip|concept.?id)(?![a-z])|code$|"
    r"^(primary|principal|main|secondary)?[\W_]?(dx|diag|diagnosis|proc|procedure)[\W_]?\d*$",
    re.IGNORECASE,
)
# The names of clinical vocabularies.
TERMS_NAME = re.compile(
    r"diagnos|condition|disease|procedure|drug|medica(tion|ment)|treatment|therapy|ingredient|"
    r"prescription|generic|substance|regimen|cause|problem|finding|analyte|(lab|test).?(code|name)|"
    r"antibiotic|concept|snomed|loinc|rxnorm|(?<![a-z])(icd|dx|rx|atc|ndc|cpt|drg|diag|meds?)(?![a-z])",
    re.IGNORECASE,
)
TIME_NAME = re.compile("time|stamp|epoch|creat", re.IGNORECASE)
DIGITS = re.compile(r"\d{3,}(\.\d+)?|\d\d\.\d+")
LONG = re.compile(r"\d{6,}[1-9]")
PADDED = re.compile(r"0\d\d+(\.\d+)?")
ZEROS = re.compile(r"[1-9]\d+\.\d*[1-9]0+")
LETTERED = re.compile(r"[A-Za-z]\d{2,}(\.\d+)?")
LIST = re.compile(r"(?:0|[1-9]\d?)(?:[, ] ?[1-9]\d?)*")
MISSING_CODE = re.compile(r"-?(9+|9+[5-8]|88+|77+|666+|555+)(\.9+)?|-\d")
NINES = 999  # from here up, a code is seldom a measurement's commonest value by chance


def are_codes(name: str, cells: Sequence[str], rows: int, points: bool) -> bool:
    """Whether the distinct cells of so many rows are codes, though most would pass for numbers.

    `points` says that the table's other numbers have a decimal point.
    """
    words = [cell.strip() for cell in cells if not is_no_number(cell)]
    digits = [word.removesuffix(".0") for word in words if DIGITS.fullmatch(word)]
    if 2 * len(digits) <= len(words):
        short = {word for word in words if word.isdecimal()}
        return are_lists(words, points) or any(f"0{word}" in short for word in short - {"0"})
    if CODE_NAME.search(name) or sum(bool(LETTERED.fullmatch(word)) for word in words) > 2:
        return True
    if TIME_NAME.search(name) or fits(compact_dates, digits[:20]):
        return False
    if TERMS_NAME.search(name) and are_long_and_recur(words, rows):
        return True
    whole = all(word.removesuffix(".0").isdecimal() for word in words)
    return any(map(PADDED.fullmatch, digits)) or (whole and are_long(digits, rows))


def are_long(digits: list[str], rows: int) -> bool:
    """Whether whole numbers differ only past their seventh digit, as codes do and measurements not.

    Models compare seven digits, and so would take such codes for equal.
    """
    with np.errstate(over="ignore"):
        merged = len(set(digits)) - len(np.unique(np.array(digits, float).astype(np.float32)))
    recur = 3 * len(digits) < rows
    return merged > (0 if recur else 0.05 * len(digits))


def are_long_and_recur(words: Sequence[str], rows: int) -> bool:
    """Whether distinct cells are mostly long whole numbers that recur, as some codes do."""
    long = sum(bool(LONG.fullmatch(word)) for word in words)
    return long > max(3, len(words) / 2) and 3 * len(words) < rows


def are_lists(words: list[str], points: bool) -> bool:
    """Whether the cells answer a tick-all question: lists such as `1,3` beside `3`.

    Where a comma may be the decimal mark, the lists must rise, and be more than halves.
    """
    if not all(map(LIST.fullmatch, words)):
        return False
    lists = [[*map(int, re.findall(r"\d+", word))] for word in words]
    later = {item for items in lists for item in items[1:]}
    if points:
        return any([item] in lists for item in later) and all(len(i) == len(set(i)) for i in lists)
    rising = all(i == [0] or i == sorted(set(i) - {0}) for i in lists)
    return rising and any([item] in lists for item in later - {5})


def respelled_rows(words: Sequence[str], counts: Ints) -> int:
    """Counts the rows such as `250.10` beside `250.1`: one number, but two codes."""
    known = set(words)
    twins = [bool(ZEROS.fullmatch(word)) and word.rstrip("0") in known for word in words]
    return int(counts[twins].sum())


def too_precise(values: Floats) -> int:
    """Counts the values that float32 moves by a whole unit, or by a thousandth of their range."""
    span = np.fmax.reduce(values) - np.fmin.reduce(values)
    return int(
        np.count_nonzero(np.abs(values.astype(np.float32) - values) >= min(1, span / 1000 or 1))
    )


def missing_codes(values: Floats) -> list[str]:
    """Finds the values, such as 999 or -9, that look like codes for a missing value.

    They are written as such codes are, and lie further from the other values than those span,
    or are the only negative ones, or are the largest and by far the commonest.
    """
    if len(values) < 2:
        return []
    rising = np.sort(values[~np.isnan(values)])
    distinct = np.append(rising[:1], rising[1:][rising[1:] > rising[:-1]])
    ends = np.r_[distinct[:4], distinct[-4:]]
    spelled = {value: np.format_float_positional(value, trim="-") for value in ends}
    if not (codes := [value for value in spelled if MISSING_CODE.fullmatch(spelled[value])]):
        return []
    like, counts = (
        np.isin(distinct, codes),
        np.diff(rising.searchsorted(distinct), append=len(rising)),
    )
    rest = distinct[~like]
    if len(rest) < 2:
        return []
    low, high = rest[0], rest[-1]
    # A scale that runs through zero, such as -3 to 12, has no gap below it.
    negative = low >= 0 and len(rest) > 10 and not np.isin([-2, -1, 0], distinct).all()
    return [
        spelled[code]
        for code, count in zip(distinct[like], counts[like], strict=True)
        if max(low - code, code - high) > high - low
        or (code < 0 and negative)
        or (code >= max(high, NINES) and count > 2 * counts[~like].max() + 2)
    ]
