"""Runs a term on the cells of its columns."""

import json
from collections import defaultdict
from collections.abc import Mapping
from itertools import count

import numpy as np

from copac.common.arrays import Array
from copac.common.data.cells import Cells, Numbers, Texts
from copac.common.errors import InputError
from copac.common.expressions.database import connect, text_literal
from copac.common.expressions.operations import Type
from copac.common.expressions.terms import Term

TRUTHS = ("false", "true")  # the words of a column of booleans
LARGEST = 1e38  # number that single precision holds; a result past it is empty
DAY = 86_400_000  # milliseconds


def evaluate(term: Term, columns: Mapping[str, Cells], rows: int) -> Cells:
    """Returns a term's value in each row. Text keeps its exact spellings, in no set order."""
    used = {name: columns[name] for name in sorted(term.columns)}
    if not used:
        return run(term, {}, 1)[np.zeros(rows, np.intp)]
    if len(used) == 1:
        ((name, cells),) = used.items()
        if isinstance(cells, Texts) and len(cells.words) < rows:  # each word is worked out once
            each_word = Texts(np.r_[np.arange(len(cells.words)), -1], cells.words)
            return run(term, {name: each_word}, len(each_word))[cells.codes]
    return run(term, used, rows)


def run(term: Term, columns: Mapping[str, Cells], rows: int) -> Cells:
    import duckdb

    if term.type is Type.NULL:
        return Numbers(np.full(rows, np.nan))
    aliases = {name: f"c{j}" for j, name in enumerate(columns)}
    types = column_types(term)
    arrays = {aliases[name]: stored(cells) for name, cells in columns.items()}
    decoded = [f"{read(aliases[n], columns[n], types[n])} AS {aliases[n]}" for n in columns]
    value = term.sql(aliases)
    if term.type is Type.DATE:
        value = f"TRY(epoch_ms({value}) / {DAY})"
    with connect() as database:
        try:
            if arrays:
                database.register("cells", arrays)
            source = f" FROM (SELECT {', '.join(decoded)} FROM cells)" if arrays else ""
            found = database.execute(f"SELECT {value} AS value{source}").fetchnumpy()["value"]
        except duckdb.Error:  # its text could quote a cell
            raise InputError("DuckDB cannot run one of the job's expressions") from None
    return as_cells(np.ma.getdata(found), np.ma.getmaskarray(found), term.type)


def column_types(term: Term) -> dict[str, Type]:
    found = {} if term.column is None else {term.column: term.type}
    for argument in term.arguments:
        found |= column_types(argument)
    return found


def stored(cells: Cells) -> Array:
    """Returns a column as DuckDB is given it. It reads NaN as NULL."""
    if isinstance(cells, Texts):
        return cells.codes.astype(np.int32)
    return np.ascontiguousarray(cells.values, float)


def read(alias: str, cells: Cells, kind: Type) -> str:
    """Returns the SQL that gives a stored column its type."""
    if kind is Type.NULL:
        return "NULL"
    if kind is Type.BOOLEAN:
        return f"CASE WHEN {alias} >= 0 THEN {alias} = 1 END"
    if isinstance(cells, Texts):
        words = text_literal(json.dumps(cells.words))
        return f"""from_json({words}, '["VARCHAR"]')[{alias} + 1]"""
    if kind is Type.DATE:
        return f"TRY(epoch_ms(CAST({alias} * {DAY} AS BIGINT)))"
    return alias


def as_cells(values: Array, is_null: Array, kind: Type) -> Cells:
    if kind is Type.BOOLEAN:
        return Texts(np.where(is_null, -1, values).astype(np.int8), TRUTHS)
    if kind is Type.TEXT:
        code_of: defaultdict[str, int] = defaultdict(count().__next__)
        codes = np.full(len(values), -1, np.int32)
        codes[~is_null] = np.fromiter(map(code_of.__getitem__, values[~is_null]), np.int32)
        return Texts(codes, tuple(code_of))
    is_empty = is_null | ~(np.abs(values) < LARGEST)
    return Numbers(np.where(is_empty, np.nan, values + 0.0), date=kind is Type.DATE)
