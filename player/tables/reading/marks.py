"""Parses what is written around a measurement: a limit, a unit or a flag; and durations."""

import math
import re
from typing import NamedTuple

from copac.player.tables.reading.values import LONGEST, NEITHER, PLAIN, Pair, either_way, tidy

FLAG_WORDS = r"h|hh|l|ll|hi|lo|high|low|crit|critical"
LIMIT = r"[<>]=?|[≤≥=~]"
# A K multiplies, and a letter before a digit makes a code, as in 1A2.
NO_UNIT = rf"k(?![\w/])|[a-z]\d(?!0[\^*e])|(?:{FLAG_WORDS})$"
# It starts with a letter, a sign or a power of ten, and few units have a second word.
UNIT = r"(?:[^\W\d_]|[%°/]|x? ?10[\^*e])[^ ]*?(?: (?:hg|m2|h2o|feu|creat))?"
FLAG = rf"(?<=[\d ])(?:{FLAG_WORDS})|[(\[](?:{FLAG_WORDS})[)\]]|[*!↑↓]+|\+"
MARKED = re.compile(
    rf"(?P<limit>{LIMIT})? ?(?P<number>[-+−]?[\d.,]*\d(?:e[+-]?\d+)?)"
    rf"(?: ?(?!{NO_UNIT})(?P<unit>{UNIT}))??(?P<flag> ?(?:{FLAG}))?"
)
LIMITS_IN_WORDS = {
    re.compile(r"(?:less than|lt|below|under) (.+)"): r"<\1",
    re.compile(r"(?:greater than|more than|gt|above|over) (.+)"): r">\1",
    re.compile(r"(.+) (?:or|and) (?:less|younger|below|under)"): r"≤\1",
    re.compile(r"(.+) (?:or|and) (?:more|older|above|over)"): r"≥\1",
    re.compile(r"(.*\d\+)"): r"≥\1",  # the plus stays as a flag, since grades have it too
}
HOURS = {
    **dict.fromkeys(["w", "wk", "wks", "week", "weeks"], 168.0),
    **dict.fromkeys(["d", "day", "days"], 24.0),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 1.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 1 / 60),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1 / 3600),
}
PART = re.compile(r"(\d+(?:\.\d+)?) ?([a-z]+),? ?")  # 30 min
DURATION = re.compile(
    r"(?P<minus>-?)(?P<parts>(?:\d+(?:\.\d+)? ?[a-z]+,? ?)*)\+?"
    r"(?:(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>\d\d(?:\.\d+)?))?)?"
)
ISO_DURATION = re.compile(r"p(\d+[wd])?(?:t(\d.*))?")


class Marked(NamedTuple):
    """The parts of a cell such as `<5 mg/dL H`."""

    number: str
    limit: str = ""
    unit: str = ""
    flag: str = ""


def marked(word: str) -> Marked:
    """Splits a cell such as `<5 mg/dL H`. Any other cell is returned whole, as the number."""
    if len(word) > LONGEST or PLAIN.fullmatch(word):
        return Marked(word)
    match = MARKED.fullmatch(with_limit_as_sign(tidy(word)))
    if not match or not any(match.group("limit", "unit", "flag")):
        return Marked(word)
    parts = match.groupdict("")
    return Marked(parts["number"], parts["limit"], unit_key(parts["unit"]), parts["flag"].strip())


def with_limit_as_sign(text: str) -> str:
    """Rewrites `less than 5` as `<5`."""
    for pattern, replacement in LIMITS_IN_WORDS.items():
        if match := pattern.fullmatch(text):
            return match.expand(replacement)
    return text


def unit_key(unit: str) -> str:
    """Returns the form in which units are compared: `Days` is `day`, but `ms` is not `m`."""
    unit = tidy(unit).replace(" ", "").replace("μ", "u")
    return unit.removesuffix("s") if len(unit) > 2 and unit.isalpha() else unit


def durations(word: str) -> Pair:
    """Parses a cell such as `1h 30min`, `2 days 01:30:00` or `PT90M` as hours."""
    word = tidy(word)
    if iso := ISO_DURATION.fullmatch(word):
        word = "".join(iso.groups(""))
    match = DURATION.fullmatch(word) if len(word) <= LONGEST else None
    if not match or not (match["parts"] or match["hours"]):
        return NEITHER
    hours, minutes, seconds = (float(match[part] or 0) for part in ("hours", "minutes", "seconds"))
    clock = hours + minutes / 60 + seconds / 3600
    sign = -1 if match["minus"] else 1
    if not match["parts"]:
        return either_way(sign * clock)
    parts = [float(n) * HOURS.get(unit, math.nan) for n, unit in PART.findall(match["parts"])]
    # In `-1 days +23:00:00`, as Python and pandas write it, the sign is that of the days alone.
    return either_way(sign * sum(parts) + clock)
