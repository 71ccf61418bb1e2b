"""Parses an expression with DuckDB's parser, and keeps only a tree of the parts that are allowed.

The user's text is never run. `terms.py` writes new SQL from the tree.
"""

import difflib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from copac.common import limits
from copac.common.errors import InputError
from copac.common.expressions.database import connect, text_literal
from copac.common.expressions.operations import OPERATIONS, TYPE_NAMES

SELECT = "SELECT "  # makes a statement of an expression
QUOTED_LENGTH = 60  # characters of an expression that a message shows
LONGEST_OPERAND = 30  # tokens between CASE and its first WHEN
TOKEN = re.compile(rb"\w+|.", re.DOTALL)
TOO_DEEP = f"it is nested more than {limits.EXPRESSION_DEPTH} deep"
ONE_ROW = "an expression sees only one row's cells"

# DuckDB's types of node, and the operations that they are.
OPERATORS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_DISTINCT_FROM": "IS DISTINCT FROM",
    "COMPARE_NOT_DISTINCT_FROM": "IS NOT DISTINCT FROM",
    "COMPARE_BETWEEN": "BETWEEN",
    "COMPARE_IN": "IN",
    "COMPARE_NOT_IN": "NOT IN",
    "CONJUNCTION_AND": "AND",
    "CONJUNCTION_OR": "OR",
    "OPERATOR_NOT": "NOT",
    "OPERATOR_IS_NULL": "IS NULL",
    "OPERATOR_IS_NOT_NULL": "IS NOT NULL",
    "OPERATOR_COALESCE": "coalesce",
    "OPERATOR_TRY": "try",
}
LIKES = {"~~": "LIKE", "!~~": "NOT LIKE", "~~*": "ILIKE", "!~~*": "NOT ILIKE"}
LITERALS = {
    "INTEGER": "number",
    "NUMERIC": "number",
    "STRING": "text",
    "BOOLEAN": "boolean",
    "NULL_LITERAL": "null",
}
REFUSED = {
    "SUBQUERY": f"a subquery is not allowed: {ONE_ROW}",
    "WINDOW": f"a window is not allowed: {ONE_ROW}",
}


@dataclass(frozen=True)
class Node:
    """A part of an expression."""

    kind: str  # column, operation, case, cast, or the type of a literal
    text: str  # the column's, operation's or type's name, or the literal
    position: int  # in the expression, in characters from 1
    arguments: tuple["Node", ...] = ()  # of a case: each condition and its result, and then ELSE

    def walk(self) -> Iterator["Node"]:
        yield self
        for argument in self.arguments:
            yield from argument.walk()


@dataclass(frozen=True)
class Expression:
    """An expression as a user wrote it, and its tree."""

    option: str  # where it was given, such as `--where`
    text: str
    tree: Node

    @property
    def columns(self) -> list[Node]:
        return [node for node in self.tree.walk() if node.kind == "column"]

    def mistake(self, position: int, problem: str) -> InputError:
        return mistake(self.option, self.text, position, problem)


def mistake(option: str, text: str, position: int, problem: str) -> InputError:
    """Returns the error for a mistake at a position, and quotes the text around it."""
    start = max(0, min(position - QUOTED_LENGTH // 2, len(text) - QUOTED_LENGTH))
    end = start + QUOTED_LENGTH
    before = "..." if start else ""
    after = "..." if end < len(text) else ""
    quoted = before + text[start:end] + after
    return InputError(f"{option} {quoted!r}, at position {position}: {problem}")


def nearest_name(name: str, names: Iterable[str]) -> str | None:
    """Returns the name that is spelled most like one, or None if there are none."""
    by_folded = {other.casefold(): other for other in sorted(names)}
    folded = name[: limits.NAME_LENGTH].casefold()
    found = difflib.get_close_matches(folded, by_folded, n=1, cutoff=0)
    return by_folded[found[0]] if found else None


@lru_cache(256)
def parse(text: str, option: str) -> Expression:
    """Parses an expression. Raises if it has a mistake, or any part that is not allowed."""
    return Expression(option, text, Parser(text, option).tree())


class Parser:
    """Turns DuckDB's tree of one expression into `Node`s."""

    def __init__(self, text: str, option: str) -> None:
        self._text = text
        self._option = option

    def tree(self) -> Node:
        self._check_characters()
        self._check_nesting()
        try:
            parsed = serialized(SELECT + self._text)
        except RecursionError:
            raise self._mistake(1, TOO_DEEP) from None
        if parsed["error"]:
            problem = parsed["error_message"].splitlines()[0][: 2 * QUOTED_LENGTH]
            if "depth" in problem:
                problem = TOO_DEEP
            raise self._mistake(self._position(int(parsed.get("position", 0)), 1), problem)
        (statement, *others) = parsed["statements"]
        selected = statement["node"].get("select_list", [])
        if others or len(selected) != 1 or clauses(statement) != clauses(bare_statement()):
            raise self._mistake(1, "it should be one expression, with no clause such as FROM")
        if alias := selected[0]["alias"]:
            position = self._text.rfind(alias) + 1 or 1
            raise self._mistake(position, f"an operator is missing before {alias[:40]!r}")
        return self._node(selected[0], 1, depth=1)

    def _check_characters(self) -> None:
        if not self._text.strip():
            raise self._mistake(1, "it is empty")
        if len(self._text) > limits.EXPRESSION_LENGTH:
            problem = f"it has more than {limits.EXPRESSION_LENGTH:,} characters"
            raise self._mistake(limits.EXPRESSION_LENGTH + 1, problem)
        for position, character in enumerate(self._text, 1):
            if not character.isprintable() and character not in "\t\n\r":
                raise self._mistake(position, "this character cannot be seen, and is not allowed")

    def _check_nesting(self) -> None:
        """Refuses what would take the parser itself too long, or too deep.

        It copies the x of `CASE x WHEN` once for each WHEN, so nested ones grow exponentially.
        """
        import duckdb

        statement = SELECT + self._text
        encoded = statement.encode()
        depth = 0
        operand: int | None = None  # the tokens since a CASE that has had no WHEN yet
        for offset, _ in duckdb.tokenize(statement):
            match = TOKEN.match(encoded, offset)
            token = match[0].upper() if match else b""
            if token in (b"(", b"[", b"{", b"CASE"):
                depth += 1
            elif token in (b")", b"]", b"}", b"END"):
                depth = max(depth - 1, 0)
            if depth > limits.EXPRESSION_DEPTH:
                raise self._mistake(self._position(offset, 1), TOO_DEEP)
            if operand is None:
                operand = 0 if token == b"CASE" else None
            elif token == b"WHEN":
                operand = None
            elif token == b"CASE" or operand == LONGEST_OPERAND:
                problem = "too much stands between CASE and WHEN: derive it as a column first"
                raise self._mistake(self._position(offset, 1), problem)
            else:
                operand += 1

    def _node(self, parsed: dict[str, Any], outer_position: int, depth: int) -> Node:
        position = self._position(parsed["query_location"], outer_position)
        if depth > limits.EXPRESSION_DEPTH:
            raise self._mistake(position, TOO_DEEP)
        kind, text, children = self._parts(parsed, position)
        arguments = tuple(self._node(child, position, depth + 1) for child in children)
        return Node(kind, text, position, arguments)

    def _parts(self, parsed: dict[str, Any], position: int) -> tuple[str, str, list[Any]]:
        """Returns a node's kind, its text, and its children as DuckDB has them."""
        match parsed["class"]:
            case "COLUMN_REF":
                # R writes `Sepal.Length`, which SQL would take for a table's column.
                return "column", ".".join(parsed["column_names"]), []
            case "CONSTANT" if parsed["literal"]["kind"] in LITERALS:
                return LITERALS[parsed["literal"]["kind"]], parsed["literal"].get("text", ""), []
            case "CASE":
                checks = parsed["case_checks"]
                pairs = [check[key] for check in checks for key in ("when_expr", "then_expr")]
                return "case", "", [*pairs, parsed["else_expr"]]
            case "CAST":
                return "cast", self._type_name(parsed["type_expr"], position), [parsed["child"]]
            case "FUNCTION":
                children = [argument["expression"] for argument in parsed["arguments"]]
                return "operation", self._function_name(parsed, position), children
            case _ if parsed["type"] in OPERATORS:
                keys = ("left", "right", "input", "lower", "upper")
                children = parsed.get("children") or [parsed[k] for k in keys if k in parsed]
                return "operation", OPERATORS[parsed["type"]], children
        raise self._mistake(position, REFUSED.get(parsed["class"], "this SQL is not allowed"))

    def _function_name(self, parsed: dict[str, Any], position: int) -> str:
        name = parsed["function_name"].lower()
        name = LIKES.get(name, name)
        if name not in OPERATIONS:
            functions = [other for other in OPERATIONS if other.islower()]
            problem = f"{name[:40]!r} is not among the functions of one row's cells"
            if similar := difflib.get_close_matches(name[:40], functions, n=1, cutoff=0.7):
                problem += f"; the nearest is {similar[0]!r}"
            raise self._mistake(position, problem)
        is_named = any(argument.get("name") for argument in parsed["arguments"])
        if is_named or parsed["distinct"] or parsed.get("filter") or parsed["order_bys"]["orders"]:
            raise self._mistake(position, f"{name} takes only a list of values")
        return str(name)

    def _type_name(self, parsed: dict[str, Any], position: int) -> str:
        name = parsed.get("type_name", "").upper()
        if name not in TYPE_NAMES or parsed.get("children"):
            problem = "CAST takes DOUBLE, INTEGER, TEXT, BOOLEAN, DATE or TIMESTAMP"
            raise self._mistake(position, problem)
        return TYPE_NAMES[name]

    def _position(self, offset: int, default: int) -> int:
        """Converts DuckDB's offset in the statement's bytes, which some nodes lack."""
        encoded = self._text.encode()
        offset -= len(SELECT)
        if not 0 <= offset <= len(encoded):
            return default
        return len(encoded[:offset].decode(errors="ignore")) + 1

    def _mistake(self, position: int, problem: str) -> InputError:
        return mistake(self._option, self._text, position, problem)


def serialized(statement: str) -> Any:
    """Returns DuckDB's tree of a statement, which it does not run."""
    with connect() as database:
        query = f"SELECT json_serialize_sql({text_literal(statement)})"
        return json.loads(database.execute(query).fetchall()[0][0])


@lru_cache(1)
def bare_statement() -> Any:
    return serialized(SELECT + "1")["statements"][0]


def clauses(statement: dict[str, Any]) -> dict[str, Any]:
    """Returns all of a statement but what it selects."""
    return {key: value for key, value in statement["node"].items() if key != "select_list"}
