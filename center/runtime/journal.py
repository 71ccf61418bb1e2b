"""A job's log as it is written, or as it is replayed after a restart."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from copac.center.runtime.meter import Account
from copac.center.runtime.pacing import then_pause
from copac.center.runtime.rounding import differs_only_by_rounding
from copac.center.runtime.store import Store, StoreError
from copac.common import pb
from copac.common.errors import CopacError

log = logging.getLogger(__name__)

RETRY_SECONDS = 1  # between tries to write to a disk that refuses


class Journal:
    """Numbers and stores a job's entries. In a replay, it checks them against the stored ones."""

    def __init__(self, job: str, store: Store) -> None:
        self._job = job
        self._store = store
        self._stored = store.last_position(job)
        self._past = store.entries(job, with_rows=True)
        self._unsaved: list[pb.Entry] = []
        self._position = 0
        self.account = Account(store.members(job), store.readings(job))
        self.trouble = ""  # why the store cannot be written just now

    @property
    def replaying(self) -> bool:
        return self._position < self._stored

    def recall(self) -> pb.Entry:
        """Returns the next stored entry of a replay."""
        self._position += 1
        return next(self._past)

    def append(self, entry: pb.Entry) -> int:
        """Adds an entry at the current round and step, and returns its position.

        In a replay the entry becomes the stored one, which is what the sites were sent.
        """
        entry.position = self._position + 1
        entry.round = self.account.round
        entry.step = self.account.step
        if not self.replaying:
            self._position += 1
            self._unsaved.append(entry)
            return entry.position
        stored = self.recall()
        if not differs_only_by_rounding(entry, stored):
            raise CopacError(
                "the job cannot go on, as this center would not have written its log; was copac "
                "or numpy upgraded, or the center moved to another processor? Submit it again"
            )
        entry.CopyFrom(stored)
        return entry.position

    def try_to_save(self) -> None:
        """Saves the log and the traffic, unless the disk refuses."""
        with suppress(StoreError):
            self._write()

    async def save(self, write: Callable[[], None] | None = None) -> None:
        """Saves the log, or makes another write, pausing for as long as the disk refuses."""
        write = write or self._write
        while True:
            try:
                await then_pause(write)
            except StoreError as error:
                if not self.trouble:
                    log.error("cannot write the store", extra={"job": self._job, "reason": error})
                self.trouble = f"paused until the center can write its state folder: {error}"
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self.trouble = ""
                return

    def _write(self) -> None:
        readings = self.account.unsaved()
        if self._unsaved or readings:
            self._store.append(self._job, self._unsaved, readings)
            self._unsaved = []
            self.account.mark_saved()
