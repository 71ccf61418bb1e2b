"""A player's table, as a file or a database's query, which may change between jobs."""

import gc
import hashlib
import logging
import os
from pathlib import Path
from typing import NoReturn

from copac.common.errors import InputError
from copac.common.settings.site import SiteOptions
from copac.player.tables.database import UnreachableError, WatchedDatabase, is_url
from copac.player.tables.source import Source
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource

log = logging.getLogger(__name__)

UNREADABLE = "its table cannot be read"


class OutdatedTable:
    """Stands in for a table that has changed, until it is read again. It holds no row."""

    def __init__(self, source: Source) -> None:
        self.rows, self.columns = source.rows, source.columns
        self.fingerprint, self.declarations = source.fingerprint, source.declarations

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise InputError(f"{UNREADABLE} just now: see its player's log")

    offer = rows_to_bin = open = local_terms = _refuse


class TableFile:
    source: TableSource | OutdatedTable

    def __init__(self, name: str, data: str | os.PathLike[str], options: SiteOptions) -> None:
        self._name, self._options = name, options
        self._data = WatchedDatabase(data, options.query) if is_url(data) else Path(data)
        self._read()

    def current(self) -> TableSource:
        """Returns the table as it is now, read again if it or its dictionary has changed."""
        try:
            if isinstance(self.source, TableSource) and not self._has_changed():
                return self.source
            # A site may have no room for two tables. A source's caches refer back to it.
            self.source = OutdatedTable(self.source)
            gc.collect()
            source = self._read()
        except (InputError, UnreachableError) as error:
            # The error may quote a cell or name a host, so it stays in the site's own log.
            log.warning("cannot read the table", extra={"site": self._name, "reason": error})
            is_down = isinstance(error, UnreachableError)
            fault = "its database cannot be reached" if is_down else UNREADABLE
            raise InputError(f"{fault} just now: see its player's log") from None
        log.info("table read again", extra={"site": self._name, "rows": source.rows})
        return source

    def _has_changed(self) -> bool:
        if self._file_digests() != self._files_read:
            return True
        return isinstance(self._data, WatchedDatabase) and self._data.digest() != self._rows_read

    def _read(self) -> TableSource:
        digests = self._file_digests()
        table = load(self._data, self._options, needs_label=False)
        if self._file_digests() != digests:
            raise InputError(f"{self._data} changed while it was being read")
        self.source, self._files_read = TableSource(self._name, table, self._options), digests
        # A query sees one state of its database, so its digest is taken in the same reading.
        self._rows_read = self._data.digest_read if isinstance(self._data, WatchedDatabase) else 0
        return self.source

    def _file_digests(self) -> list[bytes]:
        files = [self._data] if isinstance(self._data, Path) else []
        if self._options.dictionary:
            files.append(Path(self._options.dictionary))
        return [digest(path) for path in files]


def digest(path: Path) -> bytes:
    """Hashes a file's bytes, since a copy can keep its size and date. A pipe is read only once."""
    path = path.expanduser()
    try:
        if path.is_fifo():
            return b"pipe"
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return b""  # reading the table names the cause
