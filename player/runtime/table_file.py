"""A player's table as a file that may be edited between jobs."""

import hashlib
import logging
from pathlib import Path

from copac.common.errors import InputError
from copac.common.settings.site import SiteOptions
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource

log = logging.getLogger(__name__)


class TableFile:
    def __init__(self, name: str, path: Path, options: SiteOptions) -> None:
        self._name, self._path, self._options = name, path, options
        self._read()

    def current(self) -> TableSource:
        """Returns the table as it is now, read again if it or its dictionary has changed."""
        try:
            if self._digests() != self._digests_read:
                self._read()
                log.info("table read again", extra={"site": self._name, "rows": self.source.rows})
        except InputError as error:
            # The error may quote a cell, so it stays in the site's own log.
            log.warning("cannot read the table", extra={"site": self._name, "reason": error})
            raise InputError("its table cannot be read just now: see its player's log") from None
        return self.source

    def _read(self) -> None:
        digests, table = self._digests(), load(self._path, self._options)
        if self._digests() != digests:
            raise InputError(f"{self._path} changed while it was being read")
        self.source, self._digests_read = TableSource(self._name, table, self._options), digests

    def _digests(self) -> list[bytes]:
        return [digest(Path(path)) for path in (self._path, self._options.dictionary) if path]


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
