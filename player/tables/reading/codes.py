"""Tells codes that are written in digits, such as 042 or 999, from quantities."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from copac.common.arrays import Floats, Ints
from copac.player.tables.reading.inference import are_dates
from copac.player.tables.reading.notation import TableHints, compact_dates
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
SEVERAL_DIGITS = re.compile(r"\d{3,}(\.\d+)?|\d\d\.\d+")  # 389, 36.1
LONG = re.compile(r"\d{6,}[1-9]")  # 44054006, but no round number
LEADING_ZERO = re.compile(r"0\d\d+(\.\d+)?")  # 042
LAST_ZERO = re.compile(r"[1-9]\d+\.\d*[1-9]0+")  # 250.10
LETTERED = re.compile(r"[A-Za-z]\d{2,}(\.\d+)?")  # V30.0
LIST = re.compile(r"(?:0|[1-9]\d?)(?:[, ] ?[1-9]\d?)*")  # 1,3
MISSING_CODE = re.compile(r"-?(9+|9+[5-8]|88+|77+|666+|555+)(\.9+)?|-\d")


@dataclass(frozen=True)
class CodeSigns:
    """What it takes for numbers to count as codes."""

    lettered: int = 3  # distinct codes with a letter, which make codes of the numbers beside them
    recurring: int = 3  # values recur if there are more than so many rows for each
    merged_share: float = 0.05  # of values that do not recur, which float32 must fail to tell apart
    long: int = 4  # distinct long numbers, at least
    rounding: float = 1e-3  # the share of a column's range by which float32 may move a value
    ends: int = 4  # the lowest and the highest values that may be codes for missing
    nines: int = 999  # from here up, a code is seldom a measurement's commonest value by chance
    measurement: int = 11  # other values, beside which the only negative ones are codes


SIGNS = CodeSigns()


def are_codes(name: str, cells: Sequence[str], rows: int, hints: TableHints) -> bool:
    """Tells whether the distinct cells of so many rows are codes, though they pass for numbers."""
    words = [cell.strip() for cell in cells if not is_no_number(cell)]
    digits = [word.removesuffix(".0") for word in words if SEVERAL_DIGITS.fullmatch(word)]
    if 2 * len(digits) <= len(words):
        short = {word for word in words if word.isdecimal()}
        padded_twins = any(f"0{word}" in short for word in short - {"0"})  # 01 beside 1
        return padded_twins or are_lists(words, hints)
    if CODE_NAME.search(name):
        return True
    if sum(bool(LETTERED.fullmatch(word)) for word in words) >= SIGNS.lettered:
        return True
    if TIME_NAME.search(name) or are_dates(compact_dates, digits):
        return False
    if TERMS_NAME.search(name) and are_long_and_recur(words, rows):
        return True
    if any(map(LEADING_ZERO.fullmatch, digits)):
        return True
    are_whole = all(word.removesuffix(".0").isdecimal() for word in words)
    return are_whole and differ_in_last_digits(digits, rows)


def differ_in_last_digits(digits: list[str], rows: int) -> bool:
    """Tells whether whole numbers differ only past their seventh digit, as no measurements do.

    Models compare seven digits, and so would take such codes for equal.
    """
    with np.errstate(over="ignore"):
        rounded = np.array(digits, float).astype(np.float32)
    merged = len(set(digits)) - len(np.unique(rounded))
    if SIGNS.recurring * len(digits) < rows:
        return merged > 0
    return merged > SIGNS.merged_share * len(digits)


def are_long_and_recur(words: Sequence[str], rows: int) -> bool:
    """Tells whether distinct cells are mostly long whole numbers that recur, as some codes do."""
    long = sum(bool(LONG.fullmatch(word)) for word in words)
    return long >= SIGNS.long and 2 * long > len(words) and SIGNS.recurring * len(words) < rows


def are_lists(words: list[str], hints: TableHints) -> bool:
    """Tells whether the cells answer a tick-all question: lists such as `1,3` beside `3`."""
    if not all(map(LIST.fullmatch, words)):
        return False
    lists = [[int(item) for item in re.findall(r"\d+", word)] for word in words]
    later = {item for items in lists for item in items[1:]}
    alone = {items[0] for items in lists if len(items) == 1}
    if not later & alone:
        return False
    if hints.has_points:
        return all(len(items) == len(set(items)) for items in lists)
    # The comma may be the decimal mark. So the lists must rise, and be more than halves.
    rising = all(items == [0] or items == sorted(set(items) - {0}) for items in lists)
    return rising and later & alone != {5}


def count_last_zeros(words: Sequence[str], counts: Ints) -> int:
    """Counts the rows such as `250.10` beside `250.1`: one number, but two codes."""
    known = set(words)
    has_twin = [bool(LAST_ZERO.fullmatch(word)) and word.rstrip("0") in known for word in words]
    return int(counts[has_twin].sum())


def count_too_precise(values: Floats) -> int:
    """Counts the values that float32 moves by a whole unit, or by a share of their range."""
    span = np.fmax.reduce(values) - np.fmin.reduce(values)
    tolerated = min(1, SIGNS.rounding * span) if span > 0 else 1
    return int(np.count_nonzero(np.abs(values.astype(np.float32) - values) >= tolerated))


def missing_codes(values: Floats) -> list[str]:
    """Finds the values, such as 999 or -9, that look like codes for a missing value.

    They are written as such codes are, and lie further from the other values than those span,
    or are the only negative ones, or are the largest and by far the commonest.
    """
    rising = np.sort(values[~np.isnan(values)])
    distinct = np.append(rising[:1], rising[1:][rising[1:] > rising[:-1]])
    ends = np.r_[distinct[: SIGNS.ends], distinct[-SIGNS.ends :]]
    spellings = {value: np.format_float_positional(value, trim="-") for value in ends}
    candidates = [value for value in spellings if MISSING_CODE.fullmatch(spellings[value])]
    if not candidates or len(distinct) - len(candidates) < 2:
        return []
    counts = np.diff(rising.searchsorted(distinct), append=len(rising))
    is_candidate = np.isin(distinct, candidates)
    others = distinct[~is_candidate]
    low, high = others[0], others[-1]
    runs_through_zero = np.isin([-2, -1, 0], distinct).all()  # as a scale of -3 to 12 does
    never_negative = low >= 0 and len(others) >= SIGNS.measurement and not runs_through_zero
    commonest_other = counts[~is_candidate].max()
    found = []
    for code, count in zip(distinct[is_candidate], counts[is_candidate], strict=True):
        is_far = max(low - code, code - high) > high - low
        is_heaped = code >= max(high, SIGNS.nines) and count > 2 * (commonest_other + 1)
        if is_far or is_heaped or (code < 0 and never_negative):
            found.append(spellings[code])
    return found
