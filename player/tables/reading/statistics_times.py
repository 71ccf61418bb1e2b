"""Converts the dates, times and durations of SPSS, Stata and SAS.

Each is stored as a plain number, and only its display format says what that counts, and from when.
"""

import re

import numpy as np

from copac.common.arrays import Array, Floats

SPSS_EPOCH = np.datetime64("1582-10-14", "ms")
EPOCH_1960 = np.datetime64("1960-01-01", "ms")  # of Stata and SAS
SECOND = 1000  # milliseconds, as are the next
HOUR = 3600 * SECOND
DAY = 24 * HOUR
YEAR = 365 * DAY
LARGEST_COUNT = 1e15  # milliseconds; anything larger lies beyond the year 9999

WIDTH = r"[\d.]*"
SPSS_DATE = re.compile(rf"([AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR){WIDTH}")
SPSS_DURATION = re.compile(rf"[DM]?TIME{WIDTH}")
SAS_DATE = re.compile(
    r"(DATE|DAY|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|DOWNAME|JULDAY|JULIAN|PDJUL[GI]"
    r"|MONNAME|MONTH|MONYY|YYMON|QTRR?|YEAR|WEEKDAY|(WEEK|WORD)DAT[EX]|(YY)?WEEK[UVW]"
    r"|(B|E|IS)8601DA|NLDATE[A-Z]*|[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|MINGUO|NENGO|H(EB)?DATE)"
    + WIDTH
)
SAS_DATETIME = re.compile(
    r"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)"
    rf"|NLDATM[A-Z]*|[A-Z]{{3}}DFDT){WIDTH}"
)
SAS_DURATION = re.compile(rf"(TIME|HHMM|HOUR|MMSS|(B|E|IS)8601(T[MXZ]|LZ)|NLTIM(E|AP)){WIDTH}")
SAS_CLOCK = re.compile(rf"(TOD|TIMEAMPM){WIDTH}")  # these show the time of a date, or a time
STATA_DATE = re.compile(r"%-?(?:t(?P<unit>[cCdwmqh])|d).*")  # a year, %ty, is a plain number
STATA_CLOCK = re.compile(r"%-?t[cC](HH|Hh|hH|hh|MM|mm|SS|ss|\.s+|[aA]\.?[mM]\.?|[:._ ])+")
STATA_MONTHS = {"m": 1, "q": 3, "h": 6}
# The months that began after a leap second, which Stata's %tC counts.
LEAP_MONTHS = (
    "1972-07 1973-01 1974-01 1975-01 1976-01 1977-01 1978-01 1979-01 1980-01 1981-07 1982-07 "
    "1983-07 1985-07 1988-01 1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 1997-07 1999-01 "
    "2006-01 2009-01 2012-07 2015-07 2017-01"
)


def as_hours(values: Floats, package: str, display: str) -> Floats | None:
    """Returns a column of durations or times of day as hours, and None for any other column."""
    if package == "dta":
        return clock_hours(values, 1) if STATA_CLOCK.fullmatch(display) else None
    duration = SPSS_DURATION if package == "sav" else SAS_DURATION
    if duration.fullmatch(display.upper()):
        return values / 3600
    if package != "sav" and SAS_CLOCK.fullmatch(display.upper()):
        return clock_hours(values, SECOND)
    return None


def clock_hours(values: Floats, unit: int) -> Floats | None:
    """Returns numbers that are shown as a clock in hours, unless they have dates as well."""
    return None if (np.abs(values) >= YEAR / unit).any() else values / (HOUR / unit)


def as_dates(values: Floats, package: str, display: str) -> list[str] | None:
    """Returns a column of dates as ISO 8601 text, and None for any other column."""
    empty = np.isnan(values)
    counts = np.where(empty, 0, values).clip(-LARGEST_COUNT, LARGEST_COUNT)
    moments = as_moments(counts, package, display)
    if moments is None:
        return None
    words: list[str] = np.where(empty, "", np.datetime_as_string(moments)).tolist()
    return words


def as_moments(counts: Floats, package: str, display: str) -> Array | None:
    if package == "dta":
        match = STATA_DATE.fullmatch(display)
        return stata_moments(counts, match["unit"] or "d") if match else None
    display = display.upper()
    if package == "sav":
        return after(SPSS_EPOCH, counts * SECOND) if SPSS_DATE.fullmatch(display) else None
    if SAS_DATETIME.fullmatch(display) or SAS_CLOCK.fullmatch(display):
        return after(EPOCH_1960, counts * SECOND)
    return after(EPOCH_1960, counts * DAY) if SAS_DATE.fullmatch(display) else None


def stata_moments(counts: Floats, unit: str) -> Array:
    """Converts a count of Stata's units since 1960. A period becomes its first day."""
    if unit == "d":
        return after(EPOCH_1960, counts * DAY)
    if unit == "c":
        return after(EPOCH_1960, counts)
    if unit == "C":
        month_starts = (np.array(LEAP_MONTHS.split(), "datetime64[ms]") - EPOCH_1960).astype(float)
        leaps = month_starts + SECOND * np.arange(len(month_starts))  # as Stata counts them
        return after(EPOCH_1960, counts - SECOND * leaps.searchsorted(counts, side="right"))
    if unit == "w":  # each year has 52, of which the last is longer
        years, weeks = np.divmod(np.floor(counts), 52)
        return after(month_start(12 * years), 7 * DAY * weeks)
    return month_start(STATA_MONTHS[unit] * np.floor(counts))


def month_start(months_since_1960: Floats) -> Array:
    steps = months_since_1960.clip(-LARGEST_COUNT / YEAR * 12, LARGEST_COUNT / YEAR * 12)
    months = np.datetime64("1960-01") + steps.astype("timedelta64[M]")
    return np.asarray(months.astype("datetime64[ms]"))


def after(start: np.datetime64 | Array, milliseconds: Floats) -> Array:
    steps = np.rint(milliseconds).clip(-LARGEST_COUNT, LARGEST_COUNT)
    return np.asarray(start + steps.astype("timedelta64[ms]"))
