"""The options `--derive` and `--where`, parsed; and which derived columns depend on which."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from copac.common import limits
from copac.common.errors import InputError
from copac.common.expressions.syntax import Expression, parse

NAMED = re.compile(r'\s*(?:"(?P<quoted>[^"]+)"|(?P<bare>[^="<>!]*[^="<>!\s]))\s*=', re.DOTALL)


@dataclass(frozen=True)
class Derivation:
    """One `--derive`: a column's name, and the expression that gives its cells."""

    name: str
    expression: Expression
    written: str  # as NAME=EXPR


def parse_derivations(options: Sequence[str]) -> list[Derivation]:
    if len(options) > limits.DERIVED_COLUMNS:
        raise InputError(f"a job takes --derive at most {limits.DERIVED_COLUMNS} times")
    return [parse_derivation(option) for option in options]


def parse_derivation(option: str) -> Derivation:
    match = NAMED.match(option[: 2 * limits.NAME_LENGTH])
    name = (match["quoted"] or match["bare"]).strip() if match else ""
    if match is None or not 0 < len(name) <= limits.NAME_LENGTH or not name.isprintable():
        raise InputError(
            f"--derive takes NAME=EXPR, as in 'adult = age >= 18', with a name of 1 to "
            f"{limits.NAME_LENGTH} characters, and not {option[:60]!r}"
        )
    expression = parse(option[match.end() :].strip(), f"--derive {name} =")
    return Derivation(name, expression, option)


def parse_filters(options: Sequence[str]) -> list[Expression]:
    if len(options) > limits.FILTERS:
        raise InputError(f"a job takes --where at most {limits.FILTERS} times")
    return [parse(option, "--where") for option in options]


def column_names(expressions: Iterable[Expression]) -> list[str]:
    """Returns the names of the columns that some expressions read, as they write them."""
    return [node.text for expression in expressions for node in expression.columns]
