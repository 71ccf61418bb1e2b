"""Expressions mean what they mean to DuckDB on the pooled table, and bad ones are refused."""

import re
from functools import cache
from itertools import chain, product

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from copac.common import limits
from copac.common.data.cells import Numbers, Texts, normalize_text
from copac.common.errors import InputError
from copac.common.expressions.database import text_literal
from copac.common.expressions.evaluation import evaluate
from copac.common.expressions.operations import CASTS, DATE_PARTS, DAY_PARTS, OPERATIONS, Type
from copac.common.expressions.terms import Term, applied
from copac.common.settings.describe import DescribeSettings
from tests import harness

ROWS = 40
SECRET = "zebra"  # a cell that no message may quote
CODES = ["250.01", "250.13", "428", "V57", "E885", "38.9", SECRET]


def site_table(seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(-3, 90, ROWS),
            "dose": random.integers(-8, 40, ROWS) / 4,
            "diag": random.choice(CODES, ROWS),
            "ward name": random.choice(["north", "south", "it's"], ROWS),
            "seen": np.datetime64("2020-01-01") + random.integers(0, 900, ROWS),
        }
    )
    return frame.astype({"age": "Int64"}).mask(random.random(frame.shape) < 0.15)


@cache
def sites():
    options = {"label": "", "keep": ["diag", "age"], "exclude": ["hiv"]}
    extra = {"hiv": SECRET, "patient_id": [f"p{n}" for n in range(ROWS)]}
    return [harness.source(site_table(seed).assign(**extra), **options) for seed in range(2)]


@cache
def pooled():
    database = duckdb.connect()
    database.register("frame", pd.concat(map(site_table, range(2)), ignore_index=True))
    database.execute("CREATE TABLE t AS SELECT * REPLACE (seen::DATE AS seen) FROM frame")
    return database


def cohorts(**options):
    return [source.cohort(DescribeSettings(privacy="exact", **options)) for source in sites()]


def plain(cells):
    """A column's values, in the form in which copac compares them."""
    if isinstance(cells, Texts):
        return [None if code < 0 else normalize_text(cells.words[code]) for code in cells.codes]
    return [None if np.isnan(value) else value for value in cells.values]


def as_cell(value):
    """What DuckDB gives, as a table would hold it."""
    if isinstance(value, bool | str):
        return normalize_text(str(value)) or None
    if hasattr(value, "year"):
        return float((np.datetime64(value, "ms") - np.datetime64(0, "ms")) / np.timedelta64(1, "D"))
    return None if value is None or not abs(value) < 1e38 else float(value)


def assert_agrees(expression):
    ours = [v for cohort in cohorts(derive=[f"x={expression}"]) for v in plain(cohort.columns["x"])]
    theirs = [as_cell(v) for (v,) in pooled().execute(f"SELECT {expression} FROM t").fetchall()]
    assert ours == [pytest.approx(v, rel=1e-12) if isinstance(v, float) else v for v in theirs]


# Expressions that cannot fail in DuckDB, by the type of their value.
FORMS = {
    "n": [
        *("({n} + {n})", "({n} - {n})", "({n} * {n})", "({n} / nullif({n}, 0))", "(- {n})"),
        *("abs({n})", "floor({n})", "round({n}::DOUBLE, 1)", "TRY(ln({n}))", "sqrt(abs({n}))"),
        *(
            "coalesce({n}, {n})",
            "least({n}, {n})",
            "greatest({n}, {n})",
            "length({t})",
            "year({d})",
        ),
        *("CASE WHEN {b} THEN {n} WHEN {b} THEN {n} END", "if({b}, {n}, {n})", "({b})::INTEGER"),
        *("TRY_CAST({t} AS DOUBLE)", "({d} - {d})", "date_diff('month', {d}, {d})"),
        *("(age // 10)", "(age % 7)", "({n} ^ 2)"),
    ],
    "t": [
        *("left({t}, 3)", "right({t}, 1)", "upper({t})", "({t} || {t})", "concat({t}, '-', age)"),
        *("substr({t}, 2, 2)", "coalesce({t}, {t})", "nullif({t}, {t})", "split_part({t}, '.', 1)"),
        *("CASE WHEN {b} THEN {t} ELSE {t} END", "CASE diag WHEN '428' THEN {t} END"),
        *("replace({t}, '2', 'two')", "regexp_extract({t}, '(\\d+)\\.', 1)", "CAST(age AS TEXT)"),
    ],
    "b": [
        *("({n} < {n})", "({n} = {n})", "({t} <> {t})", "({t} >= {t})", "({d} > {d})"),
        *("({b} AND {b})", "({b} OR {b})", "(NOT {b})", "({n} IS NULL)", "({t} IS NOT NULL)"),
        *("({n} BETWEEN {n} AND {n})", "({n} NOT IN (1, 2.5, {n}))", "({t} IN ('428', {t}, NULL))"),
        *("({t} LIKE '25_%')", "({t} NOT ILIKE 'v%')", "regexp_matches({t}, '^[EV]')"),
        *("({t} IS DISTINCT FROM {t})", "({b} IS NOT TRUE)", "({d} < '2021-02-03')"),
    ],
    "d": [
        "({d} + 30)",
        "({d} - age::INTEGER)",
        "greatest({d}, {d})",
        "({d} + INTERVAL 1 MONTH)::DATE",
    ],
}
LEAVES = {
    "n": ["age", "dose", "AGE", "0", "3", "50", "25e-1"],
    "t": ["diag", '"ward name"', "'V57'", "'it''s'", "'{0}'"],
    "b": ["true", "(age > 40)", "(dose < 3)"],
    "d": ["seen", "DATE '2020-06-30'"],
}


@st.composite
def expressions(draw, kind, depth=3):
    if not depth or not draw(st.integers(0, 5)):
        return draw(st.sampled_from(LEAVES[kind]))
    form = draw(st.sampled_from(FORMS[kind]))
    return re.sub(r"\{(\w)\}", lambda hole: draw(expressions(hole[1], depth - 1)), form)


def at_two_sizes(quick, slow):
    """Runs a property on a few examples in the quick suite, and on many in the slow one."""
    return pytest.mark.parametrize("examples", [quick, pytest.param(slow, marks=pytest.mark.slow)])


@at_two_sizes(15, 400)
def test_a_derived_column_is_what_duckdb_gives_on_the_pooled_table(examples):
    @settings(max_examples=examples)
    @given(st.sampled_from(sorted(FORMS)).flatmap(expressions))
    def check(expression):
        assert_agrees(expression)

    check()


@at_two_sizes(10, 100)
def test_filters_keep_the_rows_that_duckdb_keeps(examples):
    @settings(max_examples=examples)
    @given(expressions("n", 1), st.lists(expressions("b", 2), min_size=1, max_size=3))
    def check(dose, conditions):
        found = cohorts(derive=[f"dose = {dose}"], where=conditions)
        ours = np.concatenate([cohort.places + i * ROWS for i, cohort in enumerate(found)])
        finite = f"CASE WHEN isfinite(({dose})::DOUBLE) THEN ({dose})::DOUBLE END"
        derived = f"SELECT rowid AS place, * REPLACE ({finite} AS dose) FROM t"
        query = f"SELECT place FROM ({derived}) WHERE {' AND '.join(conditions)} ORDER BY place"
        assert ours.tolist() == [place for (place,) in pooled().execute(query).fetchall()]

    check()


@pytest.mark.slow
def test_every_operation_runs_and_agrees_with_duckdb():
    values = {
        "a number": "age::INTEGER",
        "text": "diag",
        "true or false": "(age > 9)",
        "a date": "seen",
        "a value like the others": "age",
        "any value": "diag",
        "text in quotes": "'.'",
        "a regular expression in quotes": r"'(\d)\d.*'",
        "a part of a date, such as 'day'": "'month'",
    }
    functions = [name for name in OPERATIONS if name.islower() and not name.startswith("to_")]
    for name in set(functions) - {"try", "position"}:  # which SQL writes in other ways
        for signature in OPERATIONS[name]:
            arguments = [values[kind] for kind in signature.takes]
            if name == "regexp_extract":
                arguments[2:] = ["1"] * len(arguments[2:])
            call = f"{name}({', '.join(arguments)})"
            assert_agrees(f"TRY({call})")


def test_an_operation_that_fails_on_a_row_is_null_there_and_nowhere_else():
    expression = "x = coalesce(CAST(diag AS DOUBLE), day(make_date(2020, 1, age)), -1)"
    (cohort, _) = cohorts(derive=[expression])
    table = site_table(0)
    days = table.age.where(table.age.between(1, 31)).astype(float)
    expected = pd.to_numeric(table.diag, errors="coerce").astype(float).fillna(days)
    np.testing.assert_allclose(cohort.columns["x"].values, expected.fillna(-1))


@pytest.mark.parametrize(
    ("expression", "position", "problem"),
    [
        ("age > 1 AND dosee < 3", 13, "'dosee', which is not one of .* the nearest is 'dose'"),
        ("'é' = diag OR ward = 'x'", 15, "the nearest is 'ward name'"),
        ("age > 1 AND (dose <", 19, "syntax error"),
        ("age old", 5, "an operator is missing"),
        ("diag >= 390", 1, "mixes a number with text"),
        ("seen > '2020-13-01'", 1, "wants a date"),
        ("date_trunc('isodows', seen) IS NULL", 1, "wants one of year"),
        ("date_part('dayofweeks', seen) = 1", 1, "wants one of year"),
        ("age + 1", 1, "should be true or false"),
        ("lenght(diag) > 1", 1, "the nearest is 'length'"),
        ("regexp_matches(diag, '(')", 1, "regular expression"),
        ("regexp_matches('a', diag)", 1, "in quotes"),
        ("patient_id = 'p1'", 1, "stays at the site"),
        ("hiv = 'yes'", 1, "not one of the table's columns; the nearest is '(?!hiv)"),
        ("age > avg(age)", 7, "not among the functions"),
        ("age > lag(age) OVER ()", 7, "a window"),
        ("age > (SELECT 1)", 7, "a subquery"),
        ("rowid = 1", 1, "not one of the table's columns"),
        ("random() < 0.5", 1, "not among the functions"),
        ("seen < current_date", 8, "not one of the table's columns"),
        ("seen < now()", 8, "not among the functions"),
        ("getenv('HOME') = ''", 1, "not among the functions"),
        ("true FROM 'table.csv'", 1, "one expression"),
        ("true; SELECT 1", 1, "one expression"),
        ("true UNION SELECT true", 1, "one expression"),
        ("COLUMNS(*) IS NULL", 9, "not allowed"),
        ("#1 > 0", 1, "not allowed"),
        ("age > 1 \u202e", 9, "cannot be seen"),
    ],
)
def test_a_mistake_is_reported_with_its_position(expression, position, problem):
    with pytest.raises(InputError, match=f"--where .* at position {position}: .*{problem}"):
        cohorts(where=[expression])


def nested(form, times, core="age"):
    for _ in range(times):
        core = form.format(core)
    return core


@pytest.mark.parametrize(
    ("derive", "problem"),
    [
        (["x=" + "1" * (limits.EXPRESSION_LENGTH + 1)], "10,000 characters"),
        (["x=" + "(" * 4000 + "1" + ")" * 4000], "64 deep"),
        (["x=" + "NOT " * 2400 + "true"], "64 deep"),
        (["x=" + "- " * 4900 + "age"], "64 deep"),
        (["x=age" + "+1" * 4900], "64 deep"),
        (["x=age" + "::INT" * 1900], "64 deep"),
        (["x=" + nested("CASE {} WHEN 1 THEN 2 WHEN 3 THEN 4 END", 40)], "between CASE and WHEN"),
        (["x=" + nested("nullif({}, 1)", 50)], "5,000 parts"),
        (["x=" + nested("replace({}, 'a', 'aaaaaaaa')", 9, "diag")], "2,000 characters"),
        (["diag = diag || diag"] * 40, "2,000 characters"),
        (["x=diag LIKE '" + "%_" * 30 + "'"], "at most 6"),
        ([f"x{n}=1" for n in range(limits.DERIVED_COLUMNS + 1)], "at most 100 times"),
    ],
    ids=range(12),
)
def test_input_past_a_limit_is_refused(derive, problem):
    with pytest.raises(InputError, match=problem):
        cohorts(derive=derive)


TOKENS = r"""
    age dose diag seen hiv patient_id rowid t cells c0 "ward name" 1 -1 0 1e308 0x1F
    ( ) ( ) , . ; * + - / // % ^ || = < :: [ ] { } : ? $1 -> ' " -- /* E'\' $$ é
    AND OR NOT IN IS NULL CASE WHEN THEN ELSE END AS CAST TEXT INT DATE INTERVAL LIKE
    SELECT FROM OVER FILTER WHERE DISTINCT ORDER BY COLLATE lambda ALL EXISTS
    sum( lag( read_text( repeat( error( left( ln( make_date( 'x' '' '%' '{0}'
"""
PIECES = TOKENS.split()
ANY_LEAF = st.sampled_from([*(leaf for some in LEAVES.values() for leaf in some), "NULL", "1e300"])


@st.composite
def mistyped(draw, depth=2):
    """Well formed, but with anything in each place."""
    if not depth:
        return draw(ANY_LEAF)
    if draw(st.booleans()):
        arguments = draw(st.lists(mistyped(depth - 1) | ANY_LEAF, max_size=3))
        return f"{draw(st.sampled_from(sorted(OPERATIONS)))}({', '.join(arguments)})"
    form = draw(st.sampled_from([form for some in FORMS.values() for form in some]))
    return re.sub(r"\{\w\}", lambda _: draw(mistyped(depth - 1) | ANY_LEAF), form)


@st.composite
def damaged(draw):
    text = draw(st.sampled_from(sorted(FORMS)).flatmap(lambda kind: expressions(kind, 2)))
    start = draw(st.integers(0, len(text)))
    return text[:start] + draw(st.sampled_from(PIECES)) + text[start + draw(st.integers(0, 3)) :]


@cache
def reversed_site():
    """The first site's later rows, in the other order."""
    return harness.source(site_table(0)[:9:-1], label="", keep=["diag", "age"])


@at_two_sizes(40, 1500)
def test_any_text_is_refused_in_plain_words_or_sees_one_row(examples):
    soup = st.lists(st.sampled_from(PIECES), max_size=8).map(" ".join)

    @settings(max_examples=examples)
    @given(soup | damaged() | mistyped() | st.text(st.characters(), max_size=20))
    def check(text):
        try:
            job = DescribeSettings(privacy="exact", derive=[f"x = {text}"])
            whole = plain(sites()[0].cohort(job).columns["x"])
        except InputError as error:
            assert "at position" in str(error) and SECRET not in str(error)
        else:
            assert plain(reversed_site().cohort(job).columns["x"]) == whole[:9:-1]

    check()


@pytest.mark.slow
def test_no_cell_can_make_an_operation_raise():
    """A refusal would tell of that cell."""
    awkward = {
        Type.NUMBER: Numbers(np.array([0, -1, 0.5, 13, 2**31 - 1, -(2**31), 3e9, 1e37, np.nan])),
        Type.DATE: Numbers(np.array([0, 0.5, -8e5, 1e8, -1e8, 1e30, np.nan]), date=True),
        Type.TEXT: Texts(
            np.arange(-1, 7), ("", "a", "é😀\0", "infinity", "1e999", "9 years", "\\")
        ),
        Type.BOOLEAN: Texts(np.arange(-1, 2), ("false", "true")),
    }
    literals = {
        Type.QUOTED: ["", "a"],
        Type.LIKE_PATTERN: ["%\\_"],
        Type.REGEX: ["", "(a)|."],
        Type.DATE_PART: [*DATE_PARTS, *DAY_PARTS],
    }
    for signature in chain(*OPERATIONS.values(), *CASTS.values()):
        kinds = [
            Type.TEXT if kind in (Type.SAME, Type.WRITTEN) else kind for kind in signature.takes
        ]
        kinds = [Type.NUMBER if kind is Type.INTERVAL else kind for kind in kinds]
        varying = [place for place, kind in enumerate(kinds) if kind in awkward]
        if not varying:
            continue
        picks = np.array(list(product(*(range(len(awkward[kinds[p]])) for p in varying))))
        columns = {
            str(p): awkward[kinds[p]][rows] for p, rows in zip(varying, picks.T, strict=True)
        }
        choices = [
            [Term(kind, column=str(place))]
            if kind in awkward
            else [Term(Type.TEXT, text_literal(text)) for text in literals[kind]]
            for place, kind in enumerate(kinds)
        ]
        for arguments in map(list, product(*choices)):
            if Type.INTERVAL in signature.takes:
                arguments[-1] = applied(OPERATIONS["to_months"][0], arguments[-1:])
            term = applied(signature, arguments)
            if term.type is Type.INTERVAL:
                term = applied(OPERATIONS["IS NULL"][0], [term])
            assert len(evaluate(term, columns, len(picks))) == len(picks), signature
