"""How an option is declared, and how a value is checked against its declaration."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from numbers import Real
from types import NoneType, UnionType
from typing import Annotated, Any, get_args, get_origin

from copac.common.errors import InputError


@dataclass(frozen=True)
class Option:
    """Annotates a field of a settings class."""

    metavar: str  # the word that stands for the value in `--help`
    help: str
    number: int = 0  # of a job option's field on the wire; a number is never used twice
    choices: tuple[str, ...] = ()
    between: tuple[float, float] | None = None  # a range without its ends
    within: tuple[float, float] | None = None  # a range with its ends
    hint: str = ""  # ends the message about a value that is not `between`
    is_file: bool = False  # the user gives a file's path


@dataclass(frozen=True)
class Field:
    """An option with the name, type and default of the field that it annotates."""

    name: str
    type: type
    optional: bool
    default: Any
    option: Option

    def checked(self, value: Any) -> Any:
        """Converts a value to the field's type. Raises if the option does not allow it."""
        if self.type is tuple:
            return as_names(value)
        if self.type is bool:
            return bool(value)
        if value is None and self.optional:
            return None
        if self.type is str:
            value = str(value)
        elif self.type in (int, float):
            value = self._number(value)
        option = self.option
        if option.choices:
            one_of(flag(self.name), value, option.choices)
        if option.between:
            between(flag(self.name), value, *option.between, option.hint)
        if option.within:
            within(flag(self.name), value, *option.within)
        return value

    def _number(self, value: Any) -> Any:
        """Accepts numpy's numbers too, and 1e6 for a count."""
        if not isinstance(value, Real) or (self.type is int and value % 1):
            wanted = "a whole number" if self.type is int else "a number"
            raise InputError(f"{flag(self.name)} must be {wanted}, not {value!r}")
        return self.type(value)


@dataclass(frozen=True)
class Options:
    """The base of the settings classes. It checks each field against its `Option`."""

    def __post_init__(self) -> None:
        for name, field in fields_of(type(self)).items():
            object.__setattr__(self, name, field.checked(getattr(self, name)))


def fields_of(settings: type[Options]) -> dict[str, Field]:
    """Returns the options of a settings class by name, which are its fields with an `Option`."""
    found = {}
    for field in fields(settings):
        if get_origin(field.type) is not Annotated:
            continue
        hint, option = get_args(field.type)
        types = get_args(hint) if isinstance(hint, UnionType) else (get_origin(hint) or hint,)
        found[field.name] = Field(field.name, types[0], NoneType in types, field.default, option)
    return found


def changed_options(
    values: Mapping[str, Any], settings: type[Options]
) -> Iterator[tuple[str, Any]]:
    """Yields each option that differs from its default, once for each of its values."""
    for name, field in fields_of(settings).items():
        value = values.get(name, field.default)
        if field.type is tuple:
            yield from ((name, each) for each in value)
        elif value != field.default:
            yield name, value


def flag(name: str) -> str:
    """Spells an option's name as the command line does."""
    return f"--{name.replace('_', '-')}"


def as_names(given: object) -> tuple[str, ...]:
    """Accepts one name, several, or None for none."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(map(str, given))
    return () if given is None else (str(given),)


def one_of(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{option} must be one of {', '.join(choices)}, not {value!r}")


def between(option: str, value: float | None, low: float, high: float, hint: str = "") -> None:
    if value is not None and not low < value < high:
        raise InputError(f"{option} must be above {low} and below {high}{hint}, not {value}")


def within(option: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise InputError(f"{option} must be from {low} to {high:,.12g}, not {value}")


def split_options(options: Mapping[str, Any], *groups: Container[str]) -> list[dict[str, Any]]:
    """Returns the options that each group names. Raises for one that is in none."""
    for name in sorted(options):
        if not any(name in group for group in groups):
            raise InputError(f"there is no option {name!r}")
    return [{name: options[name] for name in options if name in group} for group in groups]
