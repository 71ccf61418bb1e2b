"""Runs a site's query on its database, read-only, and keeps the password out of every message."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import quote

from copac.common.errors import CopacError, InputError

if TYPE_CHECKING:
    from sqlalchemy import URL, CursorResult, Engine

Records: TypeAlias = Sequence[Sequence[Any]]  # rows of cells, in the driver's own types

PASSWORD_VARIABLE = "COPAC_DATABASE_PASSWORD"
BLOCK_CELLS = 200_000  # each is a Python object until its block is parsed
CONNECT_SECONDS = 10
TAKE_CONNECT_TIMEOUT = ("psycopg", "psycopg2", "pymysql", "mysqldb")  # drivers
READ_ONLY = {
    "sqlite": "PRAGMA query_only = ON",
    **dict.fromkeys(("postgresql", "mysql", "mariadb", "oracle"), "SET TRANSACTION READ ONLY"),
}
# It also matches a mistyped URL, whose password must not be printed as a missing file's name.
SCHEME = re.compile(r"[A-Za-z][\w+:]+:/")
PARAMETER = re.compile(r"\?\w{2,}=")
SECRET_PARAMETER = re.compile("pass|pwd|secret|token|key|odbc_connect", re.IGNORECASE)
NO_URL = (
    "a database's URL has the form postgresql://USER@HOST:PORT/NAME or sqlite:///FILE; "
    f"give a password in {PASSWORD_VARIABLE}, or in the URL with %40 for each @"
)


class UnreachableError(CopacError):
    """The database is down or refuses the connection, which a later try may find otherwise."""


def is_url(table: Any) -> bool:
    """Tells a database's URL, as text or as SQLAlchemy's class, from a path or a data frame."""
    if isinstance(table, str | os.PathLike):
        return bool(SCHEME.match(os.fspath(table)))
    return hasattr(type(table), "render_as_string")


def located(table: Any, query: str | None) -> Any:
    """Returns the `Database` for a URL and its query, and any other table as it is."""
    if is_url(table):
        return Database(table, query)
    if query and not isinstance(table, Database):
        raise InputError(f"--query needs a URL in place of a file: {NO_URL}")
    return table


class Database:
    """A query on a database. As text, it is the URL without its user, password and parameters."""

    def __init__(self, url: Any, query: str | None) -> None:
        self._url = parse_url(url)
        if not query:
            raise InputError(f"{self} is taken for a database, so it needs --query with its SQL")
        self._query = query

    def __str__(self) -> str:
        url = self._url
        return str(url.create(url.drivername, host=url.host, port=url.port, database=url.database))

    @contextmanager
    def results(self) -> Iterator[tuple[list[str], Iterator[Records]]]:
        """Runs the query in one transaction, and gives its columns' names and its blocks of rows.

        The transaction is never committed. The rows come through a cursor on the server, where the
        driver has one, so that only one block is in memory.
        """
        engine = self._engine()
        with self._explained(UnreachableError, "cannot connect"):
            connection = engine.connect()
        try:
            with self._explained(InputError, "the query failed"):
                if statement := READ_ONLY.get(engine.dialect.name):
                    connection.exec_driver_sql(statement)
                # Without parameters, `%` and `:` mean only what they mean in SQL.
                options = {"stream_results": True, "no_parameters": True}
                result = connection.exec_driver_sql(self._query, execution_options=options)
            if not result.returns_rows:
                raise InputError("the query gives no table; it must be one SELECT statement")
            with result:
                yield list(result.keys()), self._blocks(result)
        finally:
            connection.invalidate()  # which closes it with no word to a server that may be gone
            connection.close()

    def _blocks(self, result: "CursorResult[Any]") -> Iterator[Records]:
        size = max(1, BLOCK_CELLS // max(1, len(result.keys())))
        while True:
            with self._explained(InputError, "the query failed"):
                records = result.fetchmany(size)
            if not records:
                return
            yield records

    def _engine(self) -> "Engine":
        from sqlalchemy import NullPool, create_engine

        with self._explained(InputError, "its URL cannot be used"):
            try:
                return create_engine(for_reading(self._url), poolclass=NullPool)
            except ImportError as error:
                raise InputError(f"install its driver, the Python module {error.name}") from None

    @contextmanager
    def _explained(self, kind: type[CopacError], what: str) -> Iterator[None]:
        """Raises any driver's error as one line with no password in it."""
        try:
            yield
        except CopacError:
            raise
        except Exception as error:  # a driver may raise anything
            if getattr(error, "connection_invalidated", False):
                kind, what = UnreachableError, "the connection was lost"
            text = str(getattr(error, "orig", None) or error)
            for secret in sorted(secrets_of(self._url), key=len, reverse=True):
                text = text.replace(secret, "***")
            first_line = text.strip().partition("\n")[0]
            raise kind(f"{what}: {' '.join(first_line.split())}") from None


class WatchedDatabase(Database):
    """A database that can tell whether its rows have changed since they were last read."""

    digest_read = 0  # of the rows that were last read to their end

    def digest(self) -> int:
        """Runs the query, and returns a digest of its result."""
        with self.results() as (_, blocks):
            for _ in blocks:
                pass
        return self.digest_read

    def _blocks(self, result: "CursorResult[Any]") -> Iterator[Records]:
        # A sum does not depend on the order of the rows, which a database may change at will.
        total = hashed(list(result.keys()))
        for records in super()._blocks(result):
            total += sum(map(hashed, records))
            yield records
        self.digest_read = total


def hashed(record: Sequence[Any]) -> int:
    cells = [bytes(cell) if isinstance(cell, memoryview) else cell for cell in record]
    return int.from_bytes(hashlib.blake2b(ascii(cells).encode(), digest_size=16).digest())


def parse_url(given: Any) -> "URL":
    """Parses a URL, and adds the environment's password if it has none. No error quotes it."""
    try:
        from sqlalchemy import exc, make_url
    except ModuleNotFoundError:
        raise InputError("a database needs SQLAlchemy: pip install 'copac[sql]'") from None
    try:
        url = make_url(given)
    except (exc.ArgumentError, ValueError):
        raise InputError(NO_URL) from None
    if url.get_backend_name() == "sqlite":
        return url
    if url.password is not None and isinstance(given, str) and has_stray_at(given):
        raise InputError(NO_URL)
    if url.password is None and os.environ.get(PASSWORD_VARIABLE):
        return url.set(password=os.environ[PASSWORD_VARIABLE])
    return url


def has_stray_at(url: str) -> bool:
    """Tells whether a password or a parameter has a bare @, whose rest would pass for the host."""
    after_user = url.partition("://")[2].partition(":")[2]
    password, _, rest = after_user.partition("@")
    return "@" in rest or bool(PARAMETER.search(password))


def secrets_of(url: "URL") -> set[str]:
    """Returns the passwords in a URL, as they are and as a URL spells them."""
    found = {url.password} if url.password else set()
    for name, values in url.normalized_query.items():
        if SECRET_PARAMETER.search(name):
            found.update(filter(None, values))
    return found | {quote(secret, safe="") for secret in found}


def for_reading(url: "URL") -> "URL":
    """Returns a URL that neither makes nor writes an SQLite file, nor waits long for a server."""
    if url.get_backend_name() == "sqlite":
        if "uri" not in url.query:
            url = url.set(database=Path(url.database or "").expanduser().absolute().as_uri())
        return url.update_query_dict({"mode": "ro", "uri": "true"})
    if url.get_driver_name() in TAKE_CONNECT_TIMEOUT and "connect_timeout" not in url.query:
        return url.update_query_dict({"connect_timeout": str(CONNECT_SECONDS)})
    return url
