"""The DuckDB that parses and runs expressions. It has no tables, files, network or extensions."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

CONFIGURATION: dict[str, str | bool | int | float | list[str]] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,  # or else a query could name a Python variable
    # The first could move an operation out of its TRY, and the second makes a list a join.
    "disabled_optimizers": "common_subexpressions,in_clause",
    "threads": 1,
    "lock_configuration": True,
}


def connect() -> "DuckDBPyConnection":
    """Returns a connection of the caller's own, which sees nothing that another registered."""
    return _database().cursor()


@cache
def _database() -> "DuckDBPyConnection":
    import duckdb

    return duckdb.connect(config=CONFIGURATION)


def text_literal(text: str) -> str:
    """Writes text as SQL. Binding it as a parameter would make DuckDB import pandas."""
    return "'" + text.replace("'", "''") + "'"
