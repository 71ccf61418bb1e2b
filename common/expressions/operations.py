"""The operators and functions that an expression may use, with their types and their SQL.

Each sees only its arguments, gives the same result every time, and cannot make a long text from a
short one. Every number is a double and every date a timestamp, so that an expression means the
same at a site whose column happens to hold only whole numbers, or only midnights.
"""

from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto


class Type(StrEnum):
    """The type of a value, in the words of a message."""

    NUMBER = "a number"
    TEXT = "text"
    BOOLEAN = "true or false"
    DATE = "a date"
    INTERVAL = "an interval"
    NULL = "NULL"  # also a column with no value at all; it fits wherever a value does
    # These are only ever wanted of an argument.
    SAME = "a value like the others"
    WRITTEN = "any value"  # which is turned into text
    QUOTED = "text in quotes"
    LIKE_PATTERN = "a pattern in quotes"
    REGEX = "a regular expression in quotes"
    DATE_PART = "a part of a date, such as 'day'"


class Whole(Enum):
    """When an operation's result is a whole number."""

    UNKNOWN = auto()
    ALWAYS = auto()
    IF_ARGUMENTS_ARE = auto()


@dataclass(frozen=True)
class Signature:
    """One use of an operation."""

    takes: tuple[Type, ...]
    gives: Type
    sql: str  # with {0} and {1} for the arguments
    whole: Whole = Whole.UNKNOWN
    separator: str = ""  # if set, the last argument repeats, and {rest} joins the repeats by this
    picks: bool = False  # its result is one of its arguments of the type `SAME`, or NULL


NUMBER, TEXT, BOOLEAN, DATE = Type.NUMBER, Type.TEXT, Type.BOOLEAN, Type.DATE
SAME, INTERVAL = Type.SAME, Type.INTERVAL
KEEPS_WHOLE = Whole.IF_ARGUMENTS_ARE

SQL_TYPES = {
    NUMBER: "DOUBLE",
    TEXT: "VARCHAR",
    BOOLEAN: "BOOLEAN",
    DATE: "TIMESTAMP",
    INTERVAL: "INTERVAL",
}
DATE_PARTS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
DAY_PARTS = ("dayofweek", "dayofyear", "isodow")
OPERATIONS: dict[str, list[Signature]] = {}


def add(names: str, *signatures: Signature) -> None:
    """Enters some operations, whose names stand for NAME in their SQL."""
    for name in names.split(","):
        for each in signatures:
            named = replace(each, sql=each.sql.replace("NAME", name.strip()))
            OPERATIONS.setdefault(name.strip(), []).append(named)


def integer(place: int) -> str:
    """Returns the SQL of an argument that DuckDB wants as an integer."""
    return f"CAST({{{place}}} AS INTEGER)"


def counting(takes: tuple[Type, ...], sql: str) -> Signature:
    """Returns a use whose result DuckDB gives as an integer."""
    return Signature(takes, NUMBER, f"CAST({sql} AS DOUBLE)", Whole.ALWAYS)


# Comparisons and logic.
add(
    "=, <>, <, >, <=, >=, IS DISTINCT FROM, IS NOT DISTINCT FROM",
    Signature((SAME, SAME), BOOLEAN, "{0} NAME {1}"),
)
add("BETWEEN", Signature((SAME, SAME, SAME), BOOLEAN, "{0} >= {1} AND {0} <= {2}"))
add("IN, NOT IN", Signature((SAME, SAME), BOOLEAN, "{0} NAME ({rest})", separator=", "))
add("IS NULL, IS NOT NULL", Signature((SAME,), BOOLEAN, "{0} NAME"))
add("AND", Signature((BOOLEAN,), BOOLEAN, "{rest}", separator=" AND "))
add("OR", Signature((BOOLEAN,), BOOLEAN, "{rest}", separator=" OR "))
add("NOT", Signature((BOOLEAN,), BOOLEAN, "NOT {0}"))

# Choices.
add(
    "coalesce, least, greatest",
    Signature((SAME,), SAME, "NAME({rest})", KEEPS_WHOLE, separator=", ", picks=True),
)
add(
    "if",
    Signature(
        (BOOLEAN, SAME, SAME), SAME, "CASE WHEN {0} THEN {1} ELSE {2} END", KEEPS_WHOLE, picks=True
    ),
)
add(
    "nullif",
    Signature((SAME, SAME), SAME, "CASE WHEN {0} = {1} THEN NULL ELSE {0} END", KEEPS_WHOLE),
)
add("try", Signature((SAME,), SAME, "{0}", KEEPS_WHOLE, picks=True))

# Numbers.
add("+, -", Signature((NUMBER,), NUMBER, "NAME {0}", KEEPS_WHOLE))
add("+, -, *", Signature((NUMBER, NUMBER), NUMBER, "{0} NAME {1}", KEEPS_WHOLE))
add("/", Signature((NUMBER, NUMBER), NUMBER, "{0} / {1}"))
BY_ZERO = "CASE WHEN {1} <> 0 THEN RESULT END"  # is NULL, as it is for DuckDB's integers
add(
    "//",
    Signature(
        (NUMBER, NUMBER), NUMBER, BY_ZERO.replace("RESULT", "trunc({0} / {1})"), Whole.ALWAYS
    ),
)
add(
    "%, mod",
    Signature((NUMBER, NUMBER), NUMBER, BY_ZERO.replace("RESULT", "{0} % {1}"), KEEPS_WHOLE),
)
add("^, **, pow, power", Signature((NUMBER, NUMBER), NUMBER, "pow({0}, {1})"))
add("abs", Signature((NUMBER,), NUMBER, "abs({0})", KEEPS_WHOLE))
add("floor, ceil, ceiling, trunc, round, sign", counting((NUMBER,), "NAME({0})"))
add("round", Signature((NUMBER, NUMBER), NUMBER, f"round({{0}}, {integer(1)})"))
add(
    "sqrt, cbrt, exp, ln, log, log10, log2, sin, cos, tan, atan, tanh",
    Signature((NUMBER,), NUMBER, "NAME({0})"),
)
add("log", Signature((NUMBER, NUMBER), NUMBER, "log({0}, {1})"))
add("pi", Signature((), NUMBER, "pi()"))
add("isnan, isinf, isfinite", Signature((NUMBER,), BOOLEAN, "NAME({0})"))

# Text.
add("||", Signature((Type.WRITTEN, Type.WRITTEN), TEXT, "{0} || {1}"))
add("concat", Signature((Type.WRITTEN,), TEXT, "concat({rest})", separator=", "))
add("lower, upper, lcase, ucase, trim, ltrim, rtrim", Signature((TEXT,), TEXT, "NAME({0})"))
add("trim, ltrim, rtrim", Signature((TEXT, TEXT), TEXT, "NAME({0}, {1})"))
add(
    "left, right, substring, substr",
    Signature((TEXT, NUMBER), TEXT, f'"NAME"({{0}}, {integer(1)})'),
)
add(
    "substring, substr",
    Signature((TEXT, NUMBER, NUMBER), TEXT, f"substr({{0}}, {integer(1)}, {integer(2)})"),
)
add(
    "split_part",
    Signature((TEXT, Type.QUOTED, NUMBER), TEXT, f"split_part({{0}}, {{1}}, {integer(2)})"),
)
add("replace", Signature((TEXT, Type.QUOTED, Type.QUOTED), TEXT, "replace({0}, {1}, {2})"))
add("length, len", counting((TEXT,), "length({0})"))
add("position, strpos, instr", counting((TEXT, TEXT), "instr({0}, {1})"))
add(
    "starts_with, ends_with, prefix, suffix, contains",
    Signature((TEXT, TEXT), BOOLEAN, "NAME({0}, {1})"),
)
add(
    "LIKE, NOT LIKE, ILIKE, NOT ILIKE",
    Signature((TEXT, Type.LIKE_PATTERN), BOOLEAN, "{0} NAME {1}"),
)
add("regexp_matches, regexp_full_match", Signature((TEXT, Type.REGEX), BOOLEAN, "NAME({0}, {1})"))
add(
    "regexp_extract",
    Signature((TEXT, Type.REGEX), TEXT, "regexp_extract({0}, {1})"),
    # DuckDB wants the group as a constant, which is known here only as some number.
    Signature(
        (TEXT, Type.REGEX, NUMBER),
        TEXT,
        "CASE {2} "
        + " ".join(f"WHEN {n} THEN TRY(regexp_extract({{0}}, {{1}}, {n}))" for n in range(4))
        + " END",
    ),
)

# Dates. A number that is added to one, or the difference of two, is in days.
DAYS = "to_milliseconds(CAST({1} * 86400000 AS BIGINT))"
add(
    "+, -",
    Signature((DATE, NUMBER), DATE, f"{{0}} NAME {DAYS}"),
    Signature((DATE, INTERVAL), DATE, "{0} NAME {1}"),
)
add("-", Signature((DATE, DATE), NUMBER, "(epoch_ms({0}) - epoch_ms({1})) / 86400000", KEEPS_WHOLE))
add(", ".join(DATE_PARTS + DAY_PARTS), counting((DATE,), "date_part('NAME', {0})"))
add("date_part, datepart", counting((Type.DATE_PART, DATE), "date_part({0}, {1})"))
add(
    "date_diff, datediff, date_sub, datesub",
    counting((Type.DATE_PART, DATE, DATE), "NAME({0}, {1}, {2})"),
)
add(
    "date_trunc, datetrunc",
    Signature((Type.DATE_PART, DATE), DATE, "CAST(date_trunc({0}, {1}) AS TIMESTAMP)"),
)
add(
    "make_date",
    Signature(
        (NUMBER, NUMBER, NUMBER),
        DATE,
        f"CAST(make_date({integer(0)}, {integer(1)}, {integer(2)}) AS TIMESTAMP)",
        Whole.ALWAYS,
    ),
)
add(  # which is how DuckDB parses INTERVAL 3 DAY
    "to_years, to_months, to_weeks, to_days, to_hours, to_minutes",
    Signature((NUMBER,), INTERVAL, f"NAME({integer(0)})"),
)

# The types that CAST takes, by all their names.
TYPE_NAMES = {
    alias: name
    for name, aliases in {
        "DOUBLE": "DOUBLE FLOAT8 FLOAT FLOAT4 REAL DECIMAL NUMERIC",
        "INTEGER": "INTEGER INT INT4 BIGINT INT8 SMALLINT INT2 TINYINT",
        "TEXT": "TEXT VARCHAR STRING",
        "BOOLEAN": "BOOLEAN BOOL",
        "DATE": "DATE",
        "TIMESTAMP": "TIMESTAMP DATETIME",
        "INTERVAL": "INTERVAL",
    }.items()
    for alias in aliases.split()
}


def cast(source: Type, target: Type, sql: str, whole: Whole = Whole.UNKNOWN) -> Signature:
    return Signature((source,), target, sql, whole)


TO_INTEGER = "CAST(TRY_CAST({0} AS BIGINT) AS DOUBLE)"
TO_DATE = "CAST(TRY_CAST({0} AS DATE) AS TIMESTAMP)"
CASTS = {
    "DOUBLE": [
        cast(NUMBER, NUMBER, "{0}", KEEPS_WHOLE),
        cast(BOOLEAN, NUMBER, "CAST({0} AS DOUBLE)", Whole.ALWAYS),
        cast(TEXT, NUMBER, "TRY_CAST({0} AS DOUBLE)"),
    ],
    "INTEGER": [cast(each, NUMBER, TO_INTEGER, Whole.ALWAYS) for each in (NUMBER, BOOLEAN, TEXT)],
    "TEXT": [
        cast(TEXT, TEXT, "{0}"),
        # A whole number has no `.0`, and midnight no time, as in a column of integers or dates.
        cast(NUMBER, TEXT, r"regexp_replace(CAST({0} + 0 AS VARCHAR), '\.0$', '')"),
        cast(DATE, TEXT, "replace(CAST({0} AS VARCHAR), ' 00:00:00', '')"),
        cast(BOOLEAN, TEXT, "CAST({0} AS VARCHAR)"),
    ],
    "BOOLEAN": [
        cast(each, BOOLEAN, "TRY_CAST({0} AS BOOLEAN)") for each in (BOOLEAN, NUMBER, TEXT)
    ],
    "DATE": [cast(each, DATE, TO_DATE, Whole.ALWAYS) for each in (DATE, TEXT)],
    "TIMESTAMP": [cast(each, DATE, "TRY_CAST({0} AS TIMESTAMP)") for each in (DATE, TEXT)],
    "INTERVAL": [cast(each, INTERVAL, "TRY_CAST({0} AS INTERVAL)") for each in (INTERVAL, TEXT)],
}
