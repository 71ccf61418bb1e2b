"""A site's data dictionary: what it declares about its columns, where the cells cannot tell."""

import json
import math
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import date
from pathlib import Path
from typing import Any, TypeAlias

from copac.common.errors import InputError
from copac.common.phrases import listed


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

    @property
    def converts(self) -> bool:
        """Whether the entry multiplies the column's numbers."""
        return bool(self.scale or self.units)

    def entry(self) -> dict[str, Any]:
        """Returns the keys that are set, as plain data that `parse` reads back."""
        names = (key.name for key in fields(self))
        return {n: getattr(self, n) for n in names if getattr(self, n) != getattr(Declared(), n)}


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
        convert, example = KEYS[key]
        try:
            found[key] = convert(value)
        except (TypeError, ValueError, AttributeError):
            raise InputError(f"column {name!r} needs a line such as {key} = {example}") from None
    return Declared(**found)


def advice(column: str, line: str) -> str:
    """Words the line of a dictionary that settles a doubt about a column."""
    return f"put `{json.dumps(column, ensure_ascii=False)}.{line}` in --dictionary"


def checked(value: Any, valid: bool) -> Any:
    if not valid:
        raise ValueError(value)
    return value


def one_of(*choices: str) -> Callable[[Any], Any]:
    return lambda value: checked(value, value in choices)


def word(value: Any) -> str:
    return str(checked(value, isinstance(value, str | int | float | date)))


def words(value: Any) -> tuple[str, ...]:
    return tuple(map(word, value if isinstance(value, list) else [value]))


def factor(value: Any) -> float:
    return float(checked(value, 0 < value < math.inf))


def interval(ends: Any) -> tuple[float, float]:
    epoch = date(1970, 1, 1).toordinal()
    low, high = (end.toordinal() - epoch if isinstance(end, date) else end for end in ends)
    checked(ends, -math.inf < low < high < math.inf)
    return float(low), float(high)


# Each key's parser, and an example of its value.
KEYS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "type": (one_of("number", "date", "text"), '"number", "date" or "text"'),
    "names": (words, '["GLU"]'),
    "missing": (words, '[999, "UNK"]'),
    "values": (lambda table: {k: word(v) for k, v in table.items()}, '{ M = "male" }'),
    "scale": (factor, "18.016"),
    "units": (lambda table: {k: factor(v) for k, v in table.items()}, '{ "g/L" = 0.1 }'),
    "decimal": (one_of(".", ","), '"." or ","'),
    "first": (one_of("day", "month"), '"day" or "month"'),
    "first_year": (lambda year: int(checked(year, 1000 <= year <= 9000)), "1920"),
    "categories": (lambda value: tuple(dict.fromkeys(words(value))), '["female", "male"]'),
    "range": (interval, "[0, 120]"),
}
