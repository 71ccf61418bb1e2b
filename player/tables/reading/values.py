"""Parses a cell as a number or a date.

`1,234` and `01/02/2024` each mean two things, so a cell gets a pair of readings, one for each
convention, with NaN where it has none. Its column decides between them.
"""

import math
import re
import unicodedata
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from string import ascii_lowercase
from typing import TypeAlias

from copac.common.data.table import normalize_text

Pair: TypeAlias = tuple[float, float]
NEITHER = (math.nan, math.nan)

EMPTY = {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n", "#n/a", "#null!"}
EMPTY |= {"#div/0!", "#value!", "#ref!", "#name?", "#num!"}
# These are valid categories, and mean a missing value only among numbers or dates.
UNKNOWN = {"unknown", "missing", "-", "--", "–", "—", "ni", "nd", "n/d", "notdone", "notrecorded"}
UNKNOWN |= {"notasked", "notavailable", "notapplicable", "refused", "declined", "don'tknow"}
UNKNOWN |= {"nav", "msk"}
# The null flavors of HL7 and REDCap, and the missing values of SAS and Stata: never a class.
NULL_CODES = {"unk", "nask", "asku", "navu", ".", *map(".".__add__, ascii_lowercase)}
NO_VALUE = EMPTY | UNKNOWN | NULL_CODES
NO_NUMBER = NO_VALUE | {"none"}

PLAIN = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")
GROUPED = re.compile(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*")
DRESSED = re.compile(r"(\(?)([+-]?)[$€£¥₹]? ?(-?)([\d.,' ]+?(?:e[+-]?\d+)?) ?([$€£¥₹%]?)(-?)(\)?)")
DIGITS = [
    re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:[{group}' ]\d{{2,3}})*[{group}' ]\d{{3}})"
               rf"(?:[{mark}](\d*))?(e[+-]?\d+)?")
    for mark, group in (".,", ",.")
]  # fmt: skip
CLOCK = r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?"
TIME = re.compile(CLOCK)
DATE = re.compile(
    rf"(\d{{1,4}}|[a-z]{{3,9}})([-/. ]) ?(\d\d?|[a-z]{{3,9}})[-/., ] ?(\d{{1,4}})(?:,? {CLOCK})?"
)
PACKAGE_DATE = re.compile(r"(\d\d?)([a-z]{3})(\d{4}|\d\d)(?:[: ](.+))?")  # 25mar1945:10:30:00
NAMED_MONTH = re.compile(r"([a-z]{3})(\d\d)|([a-z]{3,9})[- ]?(\d{4})")  # mar45, March 1945
PERIOD = re.compile(r"((?:19|20)\d\d)(?:-?([hqmw])(\d\d?)|-(\d\d))")  # 1945q1, 1945-03
PERIOD_MONTHS = {"h": 6, "q": 3, "m": 1}
ISO = re.compile(r"\d{4}-\d\d-\d\d")
MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    name[:length]: str(month)
    for month, name in enumerate(MONTH_NAMES.split(), 1)
    for length in (3, 4, 9)
}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)
LONGEST = 60
FIRST_YEAR = 1930  # of the hundred that a two-digit year lies in, as spreadsheets have it


def is_empty(word: str) -> bool:
    return normalize_text(word) in EMPTY


def is_no_number(word: str) -> bool:
    """Whether a cell among numbers or dates says that there is none."""
    return not word[-1:].isdecimal() and normalize_text(word) in NO_NUMBER


def is_value(word: str) -> bool:
    return not all(map(math.isnan, numbers(word))) or not all(map(math.isnan, dates(word)))


def spell(value: object) -> str:
    """Formats a typed cell as text that can be parsed in only one way."""
    if isinstance(value, str):
        return value
    word = str(value).removesuffix(".0")
    return word + "0" if GROUPED.fullmatch(word) else word


@lru_cache(1024)  # a column's first cells are read to infer its type, and then again
def numbers(word: str) -> Pair:
    """Parses a cell as a number twice: with a decimal point, and with a decimal comma."""
    if len(word) > LONGEST:
        return NEITHER
    if PLAIN.fullmatch(word):
        whole = "." not in word or GROUPED.fullmatch(word)
        return float(word), float(word.replace(".", "")) if whole else math.nan
    word = tidy(word).replace("−", "-").replace("’", "'")
    if time := TIME.fullmatch(word):
        return (hours(*time.groups()),) * 2
    match = DRESSED.fullmatch(word)
    if not match or bool(match[1]) != bool(match[7]):
        return NEITHER
    sign = -1 if match[1] or "-" in (match[2], match[3], match[6]) else 1
    point, comma = (sign * unsigned(form, match[4]) for form in DIGITS)
    return (point / 100, comma / 100) if match[5] == "%" else (point, comma)


def unsigned(form: re.Pattern[str], digits: str) -> float:
    match = form.fullmatch(digits)
    if not match or not (match[1] or match[2]):
        return math.nan
    return float(f"{re.sub('[^0-9]', '', match[1])}.{match[2] or 0}{match[3] or ''}")


def dates(word: str, first_year: int = FIRST_YEAR) -> Pair:
    """Parses a cell as days since 1970 twice: with the day first, and with the month first."""
    if len(word) > LONGEST:
        return NEITHER
    if ISO.match(word := word.strip()):
        try:
            moment = datetime.fromisoformat(word)
            return ((moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) / DAY,) * 2
        except ValueError:
            pass
    word = tidy(word)
    if packed := PACKAGE_DATE.fullmatch(word):
        word = " ".join(filter(None, packed.groups()))
    elif month := NAMED_MONTH.fullmatch(word):
        word = " ".join(["1", *filter(None, month.groups())])
    elif period := PERIOD.fullmatch(word):
        return (period_start(period[1], period[2] or "m", int(period[3] or period[4])),) * 2
    match = DATE.fullmatch(word)
    if not match:
        return NEITHER
    first, separator, second, third = match.groups()[:4]
    time = hours(*match.groups()[4:]) / 24 if match[5] else 0
    if len(third) == 2 and not (len(first) == 4 and first.isdigit()):
        year = str(first_year + (int(third) - first_year) % 100)
    else:
        year = third
    if len(first) == 4 and first.isdigit():
        return (days(first, second, third) + time,) * 2
    if first in MONTHS:
        return (days(year, first, second) + time,) * 2
    if second in MONTHS or (separator == "." and len(first + second + third) >= 6):
        return (days(year, second, first) + time,) * 2
    if separator in "/-":
        return days(year, second, first) + time, days(year, first, second) + time
    return NEITHER


def period_start(year: str, unit: str, number: int) -> float:
    """Returns the first day of a year's half, quarter, month or week, as Stata counts them."""
    if unit == "w":
        return days(year, "1", "1") + 7 * (number - 1) if 1 <= number <= 53 else math.nan
    return days(year, str(PERIOD_MONTHS[unit] * (number - 1) + 1), "1")


def days(year: str, month: str, day: str) -> float:
    try:
        moment = datetime(int(year), int(MONTHS.get(month, month)), int(day), tzinfo=UTC)
    except ValueError:
        return math.nan
    return (moment - EPOCH) / DAY if len(year) == 4 else math.nan


def hours(hour: str, minute: str, second: str | None, am_pm: str | None) -> float:
    whole = int(hour) % 12 + 12 * (am_pm == "pm") if am_pm else int(hour)
    return whole + int(minute) / 60 + float(second or 0) / 3600


def tidy(word: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", word).lower().split())
