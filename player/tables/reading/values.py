"""Parses one cell as a number or a date, and knows the words that stand for no value.

`1,234` and `01/02/2024` each mean two things. So a cell gets a pair of readings, one for each
convention, with NaN where it has none. Its column decides between them.
"""

import math
import re
import unicodedata
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from string import ascii_lowercase
from typing import TypeAlias

from copac.common.data.cells import normalize_text

Pair: TypeAlias = tuple[float, float]
NEITHER = (math.nan, math.nan)

# What programs write for an empty cell. These are empty in any column.
EMPTY = {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "<na>", "\\n"}
EMPTY |= {"#n/a", "#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!"}
# These are valid categories, and mean a missing value only among numbers or dates.
UNKNOWN = {"unknown", "missing", "-", "--", "–", "—", "ni", "nd", "n/d", "nav", "msk"}
UNKNOWN |= {"not done", "not recorded", "not asked", "not available", "not applicable"}
UNKNOWN |= {"refused", "declined", "don't know"}
# The null flavors of HL7 and REDCap, and the missing values of SAS and Stata: never a class.
NULL_CODES = {"unk", "nask", "asku", "navu", ".", *(f".{letter}" for letter in ascii_lowercase)}
NONE = "none"  # among numbers it may mean zero, and as a label it is a class
# Each of the words above, by the form in which cells are compared. A report may name these.
VOCABULARY = {normalize_text(word): word for word in (*EMPTY, *UNKNOWN, *NULL_CODES, NONE)}
NO_NUMBER = set(VOCABULARY)
NO_VALUE = NO_NUMBER - {NONE}

LONGEST = 60  # characters; a longer cell is text
FIRST_YEAR = 1930  # of the hundred that a two-digit year lies in, as spreadsheets have it
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)

PLAIN = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")  # as `float` reads it
GROUPED = re.compile(r"\s*[+-]?[1-9]\d{0,2}\.\d{3}\s*")  # 1.234, whose point may mark thousands
FORMATTED = re.compile(  # as a spreadsheet shows it: ($1,200), 12%, 5-
    r"(?P<opening>\(?)(?P<sign>[+-]?)[$€£¥₹]? ?(?P<inner_sign>-?)"
    r"(?P<digits>[\d.,' ]+?(?:e[+-]?\d+)?) ?(?P<suffix>[$€£¥₹%]?)(?P<last_sign>-?)(?P<closing>\)?)"
)
CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<seconds>\d\d(?:\.\d+)?))? ?(?P<half_day>[ap]m)?"
)
TIME = re.compile(CLOCK)
DATE = re.compile(
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?P<separator>[-/. ]) ?(?P<second>\d\d?|[a-z]{3,9})"
    rf"[-/., ] ?(?P<third>\d{{1,4}})(?:,? {CLOCK})?"
)
PACKAGE_DATE = re.compile(r"(\d\d?)([a-z]{3})(\d{4}|\d\d)(?:[: ](.+))?")  # 25mar1945:10:30:00
NAMED_MONTH = re.compile(r"([a-z]{3})(\d\d)|([a-z]{3,9})[- ]?(\d{4})")  # mar45, March 1945
PERIOD = re.compile(  # 1945q1, 1945-03
    r"(?P<year>(?:19|20)\d\d)(?:-?(?P<unit>[hqmw])(?P<number>\d\d?)|-(?P<month>\d\d))"
)
PERIOD_MONTHS = {"h": 6, "q": 3, "m": 1}
ISO = re.compile(r"\d{4}-\d\d-\d\d")
MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {  # by the whole name, and by its first three or four letters
    name[:length]: str(month)
    for month, name in enumerate(MONTH_NAMES.split(), 1)
    for length in (3, 4, len(name))
}


def digits_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    """Returns the pattern of an unsigned number. India groups all but the last digits in twos."""
    gap = f"[{thousands_mark}' ]"
    grouped = rf"[1-9]\d{{0,2}}(?:{gap}\d{{2,3}})*{gap}\d{{3}}"
    return re.compile(
        rf"(?P<whole>\d*|{grouped})(?:[{decimal_mark}](?P<fraction>\d*))?(?P<exponent>e[+-]?\d+)?"
    )


WITH_POINT = digits_pattern(".", ",")
WITH_COMMA = digits_pattern(",", ".")


def is_empty(word: str) -> bool:
    """Tells whether a cell is empty in a column of any type."""
    return normalize_text(word) in EMPTY


def is_no_number(word: str) -> bool:
    """Tells whether a cell among numbers or dates says that there is none."""
    return not word[-1:].isdecimal() and normalize_text(word) in NO_NUMBER


def is_value(word: str) -> bool:
    """Tells whether a cell can be read as a number or a date."""
    return has_reading(numbers(word)) or has_reading(dates(word))


def has_reading(pair: Pair) -> bool:
    return not (math.isnan(pair[0]) and math.isnan(pair[1]))


def either_way(value: float) -> Pair:
    """Returns the readings of a cell that means the same in both conventions."""
    return value, value


def spell(value: object) -> str:
    """Formats a typed cell as text that can be parsed in only one way."""
    if isinstance(value, str):
        return value
    word = str(value).removesuffix(".0")
    return word + "0" if GROUPED.fullmatch(word) else word


def tidy(word: str) -> str:
    """Returns a cell in lower case, with single spaces and plain forms of its characters."""
    return " ".join(unicodedata.normalize("NFKC", word).lower().split())


@lru_cache(1024)  # a column's first cells are read to infer its type, and then again
def numbers(word: str) -> Pair:
    """Parses a cell as a number twice: with a decimal point, and with a decimal comma."""
    if len(word) > LONGEST:
        return NEITHER
    if PLAIN.fullmatch(word):
        if "." not in word or GROUPED.fullmatch(word):
            return float(word), float(word.replace(".", ""))
        return float(word), math.nan
    word = tidy(word).replace("−", "-").replace("’", "'")
    if time := TIME.fullmatch(word):
        return either_way(clock_hours(time))
    match = FORMATTED.fullmatch(word)
    if not match or bool(match["opening"]) != bool(match["closing"]):
        return NEITHER
    point = unsigned(WITH_POINT, match["digits"])
    comma = unsigned(WITH_COMMA, match["digits"])
    if match["opening"] or "-" in match.group("sign", "inner_sign", "last_sign"):
        point, comma = -point, -comma
    if match["suffix"] == "%":
        return point / 100, comma / 100
    return point, comma


def unsigned(pattern: re.Pattern[str], digits: str) -> float:
    match = pattern.fullmatch(digits)
    if not match or not (match["whole"] or match["fraction"]):
        return math.nan
    whole = re.sub("[^0-9]", "", match["whole"])
    return float(f"{whole}.{match['fraction'] or 0}{match['exponent'] or ''}")


def dates(word: str, first_year: int = FIRST_YEAR) -> Pair:
    """Parses a cell as days since 1970 twice: with the day first, and with the month first."""
    if len(word) > LONGEST:
        return NEITHER
    word = word.strip()
    if ISO.match(word):
        try:
            moment = datetime.fromisoformat(word)
        except ValueError:
            pass  # its time may be in another form, which `DATE` knows
        else:
            return either_way((moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) / DAY)
    word = tidy(word)
    if packed := PACKAGE_DATE.fullmatch(word):
        word = " ".join(filter(None, packed.groups()))
    elif month := NAMED_MONTH.fullmatch(word):
        word = " ".join(["1", *filter(None, month.groups())])
    elif period := PERIOD.fullmatch(word):
        return either_way(period_start(period))
    match = DATE.fullmatch(word)
    if not match:
        return NEITHER
    day_first, month_first = calendar_days(match, first_year)
    time = clock_hours(match) / 24 if match["hour"] else 0
    return day_first + time, month_first + time


def calendar_days(match: re.Match[str], first_year: int) -> Pair:
    """Reads the three parts of a date in each order that they allow."""
    first, second, third = match.group("first", "second", "third")
    if len(first) == 4 and first.isdigit():
        return either_way(days(year=first, month=second, day=third))
    year = third
    if len(third) == 2:
        year = str(first_year + (int(third) - first_year) % 100)
    day_first = days(year, month=second, day=first)
    month_first = days(year, month=first, day=second)
    if first in MONTHS:
        return either_way(month_first)
    # Dots always have the day first. With fewer digits, as in 1.2.10, they number a version.
    dotted = match["separator"] == "." and len(first + second + third) >= 6
    if second in MONTHS or dotted:
        return either_way(day_first)
    if match["separator"] in "/-":
        return day_first, month_first
    return NEITHER


def period_start(match: re.Match[str]) -> float:
    """Returns the first day of a year's half, quarter, month or week, as Stata counts them."""
    number = int(match["number"] or match["month"])
    if match["unit"] == "w":
        return days(match["year"], "1", "1") + 7 * (number - 1) if 1 <= number <= 53 else math.nan
    month = PERIOD_MONTHS[match["unit"] or "m"] * (number - 1) + 1
    return days(match["year"], str(month), "1")


def days(year: str, month: str, day: str) -> float:
    """Returns a date as days since 1970, or NaN if there is no such date."""
    try:
        moment = datetime(int(year), int(MONTHS.get(month, month)), int(day), tzinfo=UTC)
    except ValueError:
        return math.nan
    return (moment - EPOCH) / DAY if len(year) == 4 else math.nan


def clock_hours(match: re.Match[str]) -> float:
    """Returns the hours since midnight of a match of `CLOCK`."""
    hour = int(match["hour"])
    if match["half_day"]:
        hour %= 12
    if match["half_day"] == "pm":
        hour += 12
    return hour + int(match["minute"]) / 60 + float(match["seconds"] or 0) / 3600
