"""A player's health, which it reports in its state folder, as it listens on no port.

The player holds a lock on one file for as long as it runs, so its end shows at once, however that
came. Its event loop touches the file every second, so a frozen player shows too.
"""

import asyncio
import json
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from copac.common.storage.database import InUseError

FILE = "health"
CONNECTED = "connected"  # an empty file, which exists while the player has a stream
FILE_BYTES = 4096  # one block, which is overwritten in place, so a full disk does not matter
DETAIL_LENGTH = 300
BEAT_SECONDS = 1
SILENCE_SECONDS = 30  # after which a player counts as frozen


@dataclass(frozen=True)
class Health:
    """How a player is: starting, connecting, connected, frozen or stopped."""

    state: str
    detail: str

    @property
    def is_live(self) -> bool:
        """Whether the player works, so that a restart would mend nothing."""
        return self.state not in ("frozen", "stopped")

    @property
    def is_ready(self) -> bool:
        return self.state == "connected"


STARTING = Health("starting", "it is reading its state and its table")


class HealthReporter:
    """Keeps a running player's health on record. One process at a time can."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._handle = os.open(folder / FILE, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            os.lockf(self._handle, os.F_TLOCK, 0)
        except (BlockingIOError, PermissionError):
            os.close(self._handle)
            raise InUseError(folder) from None
        self.report(STARTING)

    def report(self, health: Health) -> None:
        record = asdict(health) | {"detail": health.detail[:DETAIL_LENGTH]}
        os.pwrite(self._handle, json.dumps(record).encode().ljust(FILE_BYTES), 0)
        if health.is_ready:
            (self._folder / CONNECTED).touch(0o600)
        else:
            (self._folder / CONNECTED).unlink(missing_ok=True)

    async def beat(self) -> None:
        """Shows that the event loop runs, until cancelled."""
        while True:
            os.utime(self._handle)
            await asyncio.sleep(BEAT_SECONDS)


def read_health(folder: Path) -> Health:
    """Returns the health of the player on a state folder, which must be another process."""
    stopped = Health("stopped", f"no player is running on {folder}")
    try:
        file = (folder / FILE).open("rb")
    except FileNotFoundError:
        return stopped
    with file:
        if not _is_locked(file.fileno()):
            return stopped
        silence = time.time() - os.fstat(file.fileno()).st_mtime
        if silence > SILENCE_SECONDS:
            return Health("frozen", f"it has given no sign of life for {silence:.0f} s")
        record = file.read()
    return Health(**json.loads(record)) if record else STARTING


def _is_locked(handle: int) -> bool:
    try:
        os.lockf(handle, os.F_TEST, 0)
    except (BlockingIOError, PermissionError):
        return True
    return False
