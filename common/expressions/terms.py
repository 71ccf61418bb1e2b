"""Gives each part of an expression a type, and writes the SQL that DuckDB runs for it.

All mistakes are found here, from the expression and the types of its columns. So no mistake, and
no type, depends on a row. An operation that fails on a row's cells gives NULL for that row.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from copac.common import limits
from copac.common.expressions.database import connect, text_literal
from copac.common.expressions.operations import (
    CASTS,
    DATE_PARTS,
    DAY_PARTS,
    OPERATIONS,
    SQL_TYPES,
    Signature,
    Type,
    Whole,
)
from copac.common.expressions.syntax import Expression, Node

CELL_LENGTH = 50  # characters that a cell counts for, in the limit on a text's length
MOST_WILDCARDS = 6  # in a pattern of LIKE, whose time can grow with a power of their number
CAST_TO = {Type.NUMBER: "DOUBLE", Type.BOOLEAN: "BOOLEAN", Type.DATE: "TIMESTAMP"}


@dataclass(frozen=True, eq=False)
class Term:
    """A part of an expression with its type: a column, a literal, or an operation on terms."""

    type: Type
    template: str = ""  # an operation's SQL, with {0} for its first argument; or a literal's
    arguments: tuple["Term", ...] = ()
    column: str | None = None
    quoted: str | None = None  # a literal's text, if it stands in quotes
    picks: tuple[int, ...] = ()  # the places of the arguments, if its value is always one of them
    whole: bool = False  # its numbers are whole, or its dates have no time
    length: int = CELL_LENGTH  # the most characters of its text
    size: int = 1  # how many parts its SQL has

    @property
    def columns(self) -> set[str]:
        own = set() if self.column is None else {self.column}
        return own.union(*(argument.columns for argument in self.arguments))

    def sql(self, aliases: Mapping[str, str]) -> str:
        """Writes the term, given the name in the query of each of its columns."""
        if self.column is not None:
            return aliases[self.column]
        if not self.arguments:
            return self.template
        return self.template.format(*(argument.sql(aliases) for argument in self.arguments))


class MismatchError(Exception):
    """The arguments do not fit a signature."""


def typed(expression: Expression, column: Callable[[Node], Term]) -> Term:
    """Returns an expression's term, given a function that finds each of its columns."""
    term = TypeChecker(expression, column).term(expression.tree)
    if term.type is Type.INTERVAL:
        raise expression.mistake(1, "an interval is no value of a column; add it to a date")
    return term


def condition(expression: Expression, column: Callable[[Node], Term]) -> Term:
    """Returns the term of an expression that must be true or false, or a column of flags."""
    term = typed(expression, column)
    is_flag = term.column is not None and term.type is not Type.DATE
    if not is_flag and term.type not in (Type.BOOLEAN, Type.NULL):
        raise expression.mistake(1, f"it should be true or false, and is {term.type}")
    return converted(term, Type.BOOLEAN)


@dataclass(frozen=True)
class TypeChecker:
    expression: Expression
    column: Callable[[Node], Term]

    def term(self, node: Node) -> Term:
        if node.kind == "column":
            return self.column(node)
        if node.kind not in ("operation", "case", "cast"):
            return self._literal(node)
        arguments = [self.term(argument) for argument in node.arguments]
        term = self._operation(node, arguments)
        if term.size > limits.EXPRESSION_PARTS:
            problem = f"it has more than {limits.EXPRESSION_PARTS:,} parts"
            raise self.expression.mistake(node.position, problem)
        if term.length > limits.DERIVED_LENGTH:
            problem = f"its text could have more than {limits.DERIVED_LENGTH:,} characters"
            raise self.expression.mistake(node.position, problem)
        return term

    def _literal(self, node: Node) -> Term:
        if node.kind == "null":
            return Term(Type.NULL, "NULL", whole=True)
        if node.kind == "boolean":
            return Term(Type.BOOLEAN, "true" if node.text.lower() == "true" else "false")
        if node.kind == "text":
            if len(node.text) > limits.DERIVED_LENGTH:
                problem = f"this text has more than {limits.DERIVED_LENGTH:,} characters"
                raise self.expression.mistake(node.position, problem)
            return Term(Type.TEXT, text_literal(node.text), quoted=node.text, length=len(node.text))
        try:
            return number(node.text)
        except MismatchError:
            raise self.expression.mistake(node.position, "this number cannot be held") from None

    def _operation(self, node: Node, arguments: list[Term]) -> Term:
        if node.kind == "case":
            name, signatures = "CASE", [case_signature(len(arguments) // 2)]
        elif node.kind == "cast":
            name = f"CAST to {node.text}"
            source = arguments[0].type
            signatures = [s for s in CASTS[node.text] if source in (s.takes[0], Type.NULL)]
        else:
            name, signatures = node.text, OPERATIONS[node.text]

        problems = []
        for signature in signatures:
            if wanted := wanted_types(signature, len(arguments)):
                try:
                    term = applied(signature, fitted(arguments, wanted))
                except MismatchError as error:
                    problems.append(str(error))
                else:
                    return self._finished(node, term)
            elif not arguments and not signature.takes:
                return Term(signature.gives, signature.sql)
        if problems:
            problem = f"{name} {problems[0]}"
        elif node.kind == "cast":
            problem = f"{name} cannot take {arguments[0].type}"
        else:
            problem = f"{name} does not take {len(arguments)} arguments"
        raise self.expression.mistake(node.position, problem)

    def _finished(self, node: Node, term: Term) -> Term:
        """Checks a literal such as DATE '2020-01-31', and allows for what `replace` can add."""
        quoted = term.arguments[0].quoted
        is_time = term.type in (Type.DATE, Type.INTERVAL)
        if node.kind == "cast" and is_time and quoted is not None and not has_value(term):
            raise self.expression.mistake(node.position, f"{quoted[:40]!r} is not {term.type}")
        if node.text == "replace":
            text, old, new = term.arguments
            growth = math.ceil(new.length / max(old.length, 1))
            return replace(term, length=text.length * max(growth, 1))
        return term


def case_signature(branches: int) -> Signature:
    whens = " ".join(f"WHEN {{{2 * i}}} THEN {{{2 * i + 1}}}" for i in range(branches))
    takes = (*(Type.BOOLEAN, Type.SAME) * branches, Type.SAME)
    sql = f"CASE {whens} ELSE {{{2 * branches}}} END"
    return Signature(takes, Type.SAME, sql, Whole.IF_ARGUMENTS_ARE, picks=True)


def wanted_types(signature: Signature, count: int) -> tuple[Type, ...]:
    """Returns the type that each of so many arguments must have, or none for a wrong count."""
    repeats = count - len(signature.takes)
    if repeats < 0 or (repeats and not signature.separator):
        return ()
    return signature.takes + signature.takes[-1:] * repeats


def fitted(arguments: Sequence[Term], wanted: Sequence[Type]) -> list[Term]:
    """Converts each argument to the type that is wanted of it. Raises if one cannot be."""
    pairs = list(zip(arguments, wanted, strict=True))
    same = common_type([argument for argument, kind in pairs if kind is Type.SAME])
    return [converted(argument, same if kind is Type.SAME else kind) for argument, kind in pairs]


def common_type(terms: Sequence[Term]) -> Type:
    """Returns the type in which some values are compared, or chosen from."""
    types = {term.type for term in terms if term.quoted is None} - {Type.NULL}
    if not types:
        return Type.TEXT if any(term.quoted is not None for term in terms) else Type.NULL
    if types == {Type.BOOLEAN, Type.NUMBER}:
        return Type.NUMBER
    if types == {Type.BOOLEAN, Type.TEXT}:  # a table's column of true and false is read as text
        return Type.BOOLEAN
    if len(types) > 1:
        first, second, *_ = sorted(types)
        raise MismatchError(f"mixes {first} with {second}; use CAST, or put text in single quotes")
    return types.pop()


def converted(term: Term, wanted: Type) -> Term:
    """Returns a term as another type, where SQL converts it unasked. Raises elsewhere."""
    if term.type is wanted:
        return term
    if wanted is Type.WRITTEN:
        return converted(term, Type.TEXT) if term.type is Type.NULL else cast(term, "TEXT")
    if wanted not in SQL_TYPES:
        check_quoted(term, wanted)
        return term
    if term.type is Type.NULL:
        return Term(wanted, f"CAST(NULL AS {SQL_TYPES[wanted]})", whole=True, length=0)
    if term.quoted is not None and wanted in CAST_TO:
        literal = cast(term, CAST_TO[wanted])
        if not has_value(literal):
            raise MismatchError(f"wants {wanted}, and {term.quoted[:40]!r} is not")
        return literal
    to_boolean = wanted is Type.BOOLEAN and term.type in (Type.NUMBER, Type.TEXT)
    if to_boolean or (term.type, wanted) == (Type.BOOLEAN, Type.NUMBER):
        return cast(term, CAST_TO[wanted])
    raise MismatchError(f"wants {wanted}, and is given {term.type}; CAST converts a value")


def check_quoted(term: Term, wanted: Type) -> None:
    """Raises unless a term is a literal of the kind wanted, so that no cell can make it fail."""
    if term.quoted is None:
        raise MismatchError(f"wants {wanted}")
    if wanted is Type.DATE_PART:
        parts = DATE_PARTS + DAY_PARTS
        if term.quoted.lower() not in (*parts, *(f"{part}s" for part in DATE_PARTS)):
            raise MismatchError(f"wants one of {', '.join(parts)}")
    if wanted is Type.LIKE_PATTERN and term.quoted.count("%") > MOST_WILDCARDS:
        raise MismatchError(f"takes a pattern with at most {MOST_WILDCARDS} of %")
    matches = Term(Type.BOOLEAN, "regexp_matches('', {0})", (term,))
    if wanted is Type.REGEX and not has_value(matches):
        raise MismatchError(f"wants a regular expression, and {term.quoted[:40]!r} is not one")


def cast(term: Term, name: str) -> Term:
    for signature in CASTS[name]:
        if signature.takes == (term.type,):
            return applied(signature, [term])
    raise MismatchError(f"cannot take {term.type}")


def applied(signature: Signature, arguments: Sequence[Term]) -> Term:
    """Returns the term of an operation on arguments that fit it.

    Each operation has a TRY of its own. With one around the whole expression, whether a row met a
    failing operation would depend on the order in which DuckDB took the parts of an AND.
    """
    wanted = wanted_types(signature, len(arguments))
    repeated = range(len(signature.takes) - 1, len(arguments))
    rest = signature.separator.join(f"{{{place}}}" for place in repeated)
    template = signature.sql.replace("{rest}", rest)
    same = tuple(place for place, kind in enumerate(wanted) if kind is Type.SAME)
    gives = arguments[same[0]].type if signature.gives is Type.SAME else signature.gives

    numbers = [a for a in arguments if a.type in (Type.NUMBER, Type.DATE)]
    keeps_whole = signature.whole is Whole.IF_ARGUMENTS_ARE and all(a.whole for a in numbers)
    lengths = [a.length if a.type is Type.TEXT else 0 for a in arguments]
    length = sum(lengths) if Type.WRITTEN in wanted else max(lengths)
    is_written = gives is Type.TEXT and not any(a.type is Type.TEXT for a in arguments)
    uses = [template.count(f"{{{place}}}") for place in range(len(arguments))]
    return Term(
        gives,
        f"TRY({template})",
        tuple(arguments),
        picks=same if signature.picks else (),
        whole=keeps_whole or signature.whole is Whole.ALWAYS,
        length=length if gives is Type.TEXT and not is_written else CELL_LENGTH,
        size=1 + sum(count * a.size for count, a in zip(uses, arguments, strict=True)),
    )


def number(text: str) -> Term:
    try:
        value = float(text)
    except ValueError:
        raise MismatchError from None
    if not math.isfinite(value):
        raise MismatchError
    return Term(Type.NUMBER, f"CAST('{value!r}' AS DOUBLE)", whole=value.is_integer())


def has_value(constant: Term) -> bool:
    """Returns whether a term with no column gives a value."""
    import duckdb

    with connect() as database:
        try:
            return database.execute(f"SELECT {constant.sql({})}").fetchall()[0][0] is not None
        except duckdb.Error:
            return False
