"""Tells codes that are written in digits from quantities."""

import re
from collections.abc import Sequence

import numpy as np

from copac.common.arrays import Floats, Ints, Mask
from copac.player.tables.reading.notation import compact_dates, fits
from copac.player.tables.reading.values import is_no_number

CODE_NAME = re.compile(
    r"(?<![a-z])(icd|snomed|loinc|cpt|ndc|drg|rxnorm|rxcui|zip|concept.?id)(?![a-z])|code$|"
    r"^(primary|principal|main|secondary)?[\W_]?(dx|diag|diagnosis|proc|procedure)[\W_]?\d*$",
    re.IGNORECASE,
)
TIME_NAME = re.compile("time|stamp|epoch|creat", re.IGNORECASE)
DIGITS = re.compile(r"\d{3,}(\.\d+)?|\d\d\.\d+")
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
    whole = all(word.removesuffix(".0").isdecimal() for word in words)
    return any(map(PADDED.fullmatch, digits)) or (whole and are_long(digits, rows))


def are_long(digits: list[str], rows: int) -> bool:
    """Whether whole numbers are too long for quantities.

    They are if float32 merges them, or if they are not round and recur or are all as long.
    """
    with np.errstate(over="ignore"):
        merged = len(set(digits)) - len(np.unique(np.array(digits, float).astype(np.float32)))
    recur = 3 * len(digits) < rows
    if merged > (0 if recur else 0.05 * len(digits)):
        return True
    lengths = [len(word) for word in digits]
    if 2 * sum(word.endswith("0") for word in digits) >= len(digits) or np.median(lengths) < 7:
        return False
    return (recur and len(digits) > 3) or (len(digits) >= 10 and len(set(lengths)) == 1)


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


def coarsened(values: Floats, rounded: Floats) -> Mask:
    """Marks the values that float32 moves by a whole unit, or by a thousandth of their range."""
    span = np.fmax.reduce(values) - np.fmin.reduce(values)
    return np.asarray(np.abs(rounded - values) >= min(1, span / 1000 or 1))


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
