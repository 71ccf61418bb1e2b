"""Tells codes that are written in digits from quantities."""

import re
from collections.abc import Sequence

import numpy as np

from copac.common.arrays import Floats
from copac.common.data.table import normalize_text
from copac.player.tables.reading.notation import compact_dates, fits
from copac.player.tables.reading.values import NO_NUMBER

CODE_NAME = re.compile(
    r"(?<![a-z])(icd|snomed|loinc|cpt|ndc|drg|rxnorm|rxcui|zip|concept.?id)(?![a-z])|code$",
    re.IGNORECASE,
)
TIME_NAME = re.compile("time|stamp|epoch|creat", re.IGNORECASE)
DIGITS = re.compile(r"\d{3,}(\.\d+)?")
PADDED = re.compile(r"0\d\d+(\.\d+)?")
LETTERED = re.compile(r"[A-Za-z]\d{2,}(\.\d+)?")
LIST = re.compile(r"[1-9]\d?(?:[, ] ?[1-9]\d?)*")
MISSING_CODE = re.compile(r"-?(9+|9+[5-8]|88+|77+)(\.9+)?|-[1678]")


def are_codes(name: str, cells: Sequence[str]) -> bool:
    """Whether a column's distinct cells are codes, though most would pass for numbers."""
    words = [cell.strip() for cell in cells if normalize_text(cell) not in NO_NUMBER]
    digits = [word.removesuffix(".0") for word in words if DIGITS.fullmatch(word)]
    if 2 * len(digits) <= len(words):
        return are_lists(words)
    if CODE_NAME.search(name) or sum(bool(LETTERED.fullmatch(word)) for word in words) > 2:
        return True
    if TIME_NAME.search(name) or fits(compact_dates, digits[:20]):
        return False
    return any(map(PADDED.fullmatch, digits)) or (len(digits) == len(words) and are_long(digits))


def are_long(digits: list[str]) -> bool:
    """Whether whole numbers are too long for quantities: all as long, or merged by float32."""
    if not all(map(str.isdecimal, digits)) or 2 * sum(w.endswith("0") for w in digits) >= len(
        digits
    ):
        return False
    if len(digits) >= 10 and all(len(word) == len(digits[0]) > 6 for word in digits):
        return True
    with np.errstate(over="ignore"):
        return len(np.unique(np.array(digits, float).astype(np.float32))) < 0.95 * len(set(digits))


def are_lists(words: list[str]) -> bool:
    """Whether the cells answer a tick-all question: rising lists such as `1,3` beside `3`."""
    if not all(LIST.fullmatch(word) for word in words if word != "0"):
        return False
    lists = [[*map(int, re.findall(r"\d+", word))] for word in words]
    later = {item for items in lists for item in items[1:]} - {5}  # 1,5 and 2,5 are halves
    return any([item] in lists for item in later) and all(i == sorted(set(i)) for i in lists)


def missing_codes(values: Floats) -> list[str]:
    """Finds the values, such as 999 or -9, that look like codes for a missing value.

    They are written as such codes are, and lie further from the other values than those span,
    or are the only negative ones.
    """
    distinct = np.unique(values[~np.isnan(values)])
    ends = np.unique(np.r_[distinct[:4], distinct[-4:]])
    spelled = {value: np.format_float_positional(value, trim="-") for value in ends}
    codes = [value for value in ends if MISSING_CODE.fullmatch(spelled[value])]
    rest = distinct[~np.isin(distinct, codes)]
    if len(rest) < 2:
        return []
    low, high = rest[0], rest[-1]
    return [
        spelled[code]
        for code in codes
        if max(low - code, code - high) > high - low or (code < 0 <= low and len(rest) > 10)
    ]
