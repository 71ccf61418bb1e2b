"""A site's data dictionary: what it declares about its columns, where the cells cannot tell."""

import json
import math
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from copac.common.errors import InputError
from copac.common.phrases import listed

LARGEST_FACTOR = 1e30  # a larger one, or its inverse, takes any number out of single precision


@dataclass(frozen=True)
class Declared:
    """One column's entry. Each attribute is the key of that name in `--dictionary`."""

    type: str | None = None
    names: tuple[str, ...] = ()  # what else the column may be called
    missing: tuple[str, ...] | None = None  # cells that mean empty; none, if the tuple is empty
    values: Mapping[str, str] = field(default_factory=dict)  # a spelling, and what it stands for
    scale: float | None = None
    units: Mapping[str, float] = field(default_factory=dict)  # a factor for each unit in the cells
    decimal: str | None = None
    first: str | None = None
    first_year: int | None = None  # of the hundred that a two-digit year lies in
    categories: tuple[str, ...] | None = None
    range: tuple[float, float] | None = None  # after `scale`; for dates, in days since 1970
    may_be_empty: bool = False  # a model may go on though it can use none of the column's cells

    @property
    def converts(self) -> bool:
        """Whether the entry multiplies the column's numbers."""
        return bool(self.scale or self.units)

    def entry(self) -> dict[str, Any]:
        """Returns the keys that are set, as plain data that `parse` reads back."""
        unset = vars(Declared())
        return {key: value for key, value in vars(self).items() if value != unset[key]}


Dictionary: TypeAlias = Mapping[str, Declared]


def read_dictionary(path: str | None) -> Dictionary:
    if path is None:
        return {}
    try:
        return parse(tomllib.loads(Path(path).expanduser().read_text("utf-8-sig")))
    except OSError as error:
        raise InputError(f"--dictionary {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"--dictionary {path}: {error}") from None


def parse(content: Mapping[str, Any]) -> Dictionary:
    return {name: parse_entry(name, entry) for name, entry in content.items()}


def parse_entry(name: str, entry: Any) -> Declared:
    if not isinstance(entry, dict):
        raise InputError(f"{name!r} is outside any column; start each with a line such as [age]")
    found = {}
    for key, value in entry.items():
        if key not in KEYS:
            raise InputError(
                f"column {name!r} has the key {key!r}; the keys are {listed(list(KEYS), 20)}, "
                "and a column's name needs quotes if it has a dot"
            )
        try:
            found[key] = KEYS[key].parse(value)
        except (TypeError, ValueError, AttributeError):
            example = KEYS[key].example
            raise InputError(f"column {name!r} needs a line such as {key} = {example}") from None
    return Declared(**found)


def advice(column: str, line: str) -> str:
    """Words the line of a dictionary that settles how a column is read."""
    return f"put `{json.dumps(column, ensure_ascii=False)}.{line}` in --dictionary"


def values_line(values: Mapping[str, str]) -> str:
    """Writes the `values` line of an entry. JSON quotes a string as TOML does."""
    pairs = json.dumps(values, ensure_ascii=False, separators=(", ", " = "))
    return f"values = {{ {pairs[1:-1]} }}"


# The parsers of the keys' values. Each raises `TypeError` or `ValueError` for a wrong one.


def one_of(*choices: str) -> Callable[[Any], str]:
    def choice(value: Any) -> str:
        if value not in choices:
            raise ValueError(value)
        return str(value)

    return choice


def word(value: Any) -> str:
    if not isinstance(value, str | int | float | date):
        raise TypeError(value)
    return str(value)


def words(value: Any) -> tuple[str, ...]:
    """Parses a list of words, or one word alone."""
    return tuple(map(word, value if isinstance(value, list) else [value]))


def distinct_words(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(words(value)))


def spellings(table: Any) -> dict[str, str]:
    return {old: word(new) for old, new in table.items()}


def factor(value: Any) -> float:
    if not 1 / LARGEST_FACTOR < value < LARGEST_FACTOR:
        raise ValueError(value)
    return float(value)


def factors(table: Any) -> dict[str, float]:
    return {unit: factor(value) for unit, value in table.items()}


def year(value: Any) -> int:
    if not 1000 <= value <= 9000:
        raise ValueError(value)
    return int(value)


def interval(ends: Any) -> tuple[float, float]:
    """Parses two rising numbers or dates. A date becomes days since 1970."""
    epoch = date(1970, 1, 1).toordinal()
    low, high = (end.toordinal() - epoch if isinstance(end, date) else end for end in ends)
    if not -math.inf < low < high < math.inf:
        raise ValueError(ends)
    return float(low), float(high)


def switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(value)
    return value


class EntryKey(NamedTuple):
    parse: Callable[[Any], Any]
    example: str  # of a value, for the message on a wrong one


KEYS = {
    "type": EntryKey(one_of("number", "date", "text"), '"number", "date" or "text"'),
    "names": EntryKey(words, '["GLU"]'),
    "missing": EntryKey(words, '[999, "UNK"]'),
    "values": EntryKey(spellings, '{ M = "male" }'),
    "scale": EntryKey(factor, "18.016, between 1e-30 and 1e30"),
    "units": EntryKey(factors, '{ "g/L" = 0.1 }'),
    "decimal": EntryKey(one_of(".", ","), '"." or ","'),
    "first": EntryKey(one_of("day", "month"), '"day" or "month"'),
    "first_year": EntryKey(year, "1920"),
    "categories": EntryKey(distinct_words, '["female", "male"]'),
    "range": EntryKey(interval, "[0, 120]"),
    "may_be_empty": EntryKey(switch, "true"),
}
