"""Lets `copac prune` hand its work to a running center, which alone writes the store.

The command needs no more than the state folder, so the two talk through files there. The command
writes ID.asked, the center renames it to ID.taken while it works, and then writes ID.done.
"""

import asyncio
import json
import logging
import secrets
import time
from contextlib import closing
from pathlib import Path

from copac.center.runtime.store import Store, StoreError
from copac.common.errors import CopacError
from copac.common.storage.database import InUseError
from copac.common.storage.private import write_private

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2  # how often each side looks for the other's file
PATIENCE_SECONDS = 60  # how long the command waits for a sign of the center's work


def prune(folder: Path, before: float) -> int:
    """Deletes the jobs that ended before a time, by itself or through the center that runs."""
    try:
        with closing(Store(folder)) as store:
            return store.prune(before)
    except InUseError:
        return _ask_center(folder, before)


def _ask_center(folder: Path, before: float) -> int:
    # The request is all in the name of an empty file, which even a full disk has room for.
    asked = folder / f"prune_{before!r}_{secrets.token_hex(4)}.asked"
    taken = asked.with_suffix(".taken")
    done = asked.with_suffix(".done")
    asked.touch(mode=0o600)
    try:
        while not done.exists():
            if time.time() - _last_touched(asked, taken, done) > PATIENCE_SECONDS:
                raise CopacError(
                    f"the process that uses {folder} has not answered for {PATIENCE_SECONDS} s: "
                    "see the center's log"
                )
            time.sleep(POLL_SECONDS)
        outcome = json.loads(done.read_bytes())
    finally:
        for path in (asked, taken, done):
            path.unlink(missing_ok=True)
    if "error" in outcome:
        raise CopacError(f"the center cannot prune {folder}: {outcome['error']}")
    return int(outcome["deleted"])


def _last_touched(*paths: Path) -> float:
    """Returns when the first of these files that exists was last changed, or 0 if none does."""
    for path in paths:
        try:
            return path.stat().st_mtime
        except FileNotFoundError:
            continue
    return 0


async def answer_requests(store: Store, folder: Path) -> None:
    """Prunes a running center's store whenever `copac prune` asks for it, until cancelled."""
    while True:
        for asked in sorted(folder.glob("prune_*.asked")):
            try:
                await _answer(store, asked)
            except (OSError, ValueError) as error:
                log.error("cannot prune", extra={"reason": error})
        await asyncio.sleep(POLL_SECONDS)


async def _answer(store: Store, asked: Path) -> None:
    taken = asked.rename(asked.with_suffix(".taken"))
    _, before, _ = asked.stem.split("_")
    deleted = 0
    outcome: dict[str, int | str]
    try:
        for _ in store.pruning(float(before)):
            deleted += 1
            taken.touch()
            await asyncio.sleep(0)
        outcome = {"deleted": deleted}
    except StoreError as error:
        outcome = {"error": str(error)}
    log.info("store pruned", extra=outcome)
    write_private(asked.with_suffix(".done"), json.dumps(outcome).encode())
    taken.unlink(missing_ok=True)
