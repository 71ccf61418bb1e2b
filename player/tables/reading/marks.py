"""Parses what is written around a measurement: a limit, a unit or a flag; and durations."""

import math
import re
from typing import NamedTuple

from copac.player.tables.reading.values import LONGEST, NEITHER, PLAIN, Pair, tidy

FLAG = r"h|hh|l|ll|hi|lo|high|low|crit|critical"
MARKED = re.compile(
    r"(?P<limit>[<>]=?|[≤≥=~])? ?(?P<number>[-+−]?[\d.,]*\d(?:e[+-]?\d+)?)"
    # A K multiplies, and a letter before a digit makes a code, as in 1A2.
    rf"(?: ?(?!k(?![\w/])|[a-z]\d(?!0[\^*e])|(?:{FLAG})$)"
    r"(?P<unit>(?:[^\W\d_]|[%°/]|x? ?10[\^*e])[^ ]*?(?: (?:hg|m2|h2o|feu|creat))?))??"
    rf"(?P<flag> ?(?:(?<=[\d ])(?:{FLAG})|[(\[](?:{FLAG})[)\]]|[*!↑↓]+|\+))?"
)
IN_WORDS = {
    re.compile(r"(?:less than|lt|below|under) (.+)"): r"<\1",
    re.compile(r"(?:greater than|more than|gt|above|over) (.+)"): r">\1",
    re.compile(r"(.+) (?:or|and) (?:less|younger|below|under)"): r"≤\1",
    re.compile(r"(.+) (?:or|and) (?:more|older|above|over)"): r"≥\1",
    re.compile(r"(.*\d\+)"): r"≥\1",  # the plus stays as a flag, since grades have it too
}
HOURS = {
    name: hours
    for names, hours in (
        ("w wk week", 168),
        ("d day", 24),
        ("h hr hour", 1),
        ("m min minute", 1 / 60),
        ("s sec second", 1 / 3600),
    )
    for stem in names.split()
    for name in (stem, stem + "s" * (len(stem) > 1))
}
PART = re.compile(r"(\d+(?:\.\d+)?) ?([a-z]+),? ?")
DURATION = re.compile(
    r"(-?)((?:\d+(?:\.\d+)? ?[a-z]+,? ?)*)\+?(?:(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))?)?"
)
ISO_DURATION = re.compile(r"p(\d+[wd])?(?:t(\d.*))?")


class Marked(NamedTuple):
    number: str
    limit: str = ""
    unit: str = ""
    flag: str = ""


def marked(word: str) -> Marked:
    """Splits a cell such as `<5 mg/dL H`. Any other cell is returned whole, as the number."""
    if len(word) > LONGEST or PLAIN.fullmatch(word):
        return Marked(word)
    text = tidy(word)
    signed = (
        found.expand(sign) for form, sign in IN_WORDS.items() if (found := form.fullmatch(text))
    )
    match = MARKED.fullmatch(next(signed, text))
    if not match or not any(match.group("limit", "unit", "flag")):
        return Marked(word)
    parts = match.groupdict("")
    return Marked(parts["number"], parts["limit"], unit_key(parts["unit"]), parts["flag"].strip())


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
    if not match or not (match[2] or match[3]):
        return NEITHER
    sign = -1 if match[1] else 1
    parts = sum(float(count) * HOURS.get(unit, math.nan) for count, unit in PART.findall(match[2]))
    clock = sum(float(part) / 60**i for i, part in enumerate(match.groups("0")[2:]))
    # In `-1 days +23:00:00`, as Python and pandas write it, the sign is that of the days alone.
    return (sign * parts + clock if match[2] else sign * clock,) * 2
