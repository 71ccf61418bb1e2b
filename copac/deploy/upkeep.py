"""Prunes and backs up a state folder, whether or not its daemon is running."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from copac.center.runtime import pruning as center_pruning
from copac.center.runtime.store import FILE as CENTER_FILE
from copac.center.runtime.store import Store
from copac.common.errors import CopacError, InputError
from copac.common.net.expiry import DAY
from copac.common.storage.private import private_folder, write_private
from copac.player.runtime import pruning, recovery
from copac.player.runtime.state import FILE as SITE_FILE
from copac.player.runtime.state import State, explained


def prune(folder: Path, days: float) -> int:
    """Deletes the jobs that ended more than `days` ago, and returns how many."""
    has_center = (folder / CENTER_FILE).exists()
    has_site = (folder / SITE_FILE).exists()
    if not has_center and not has_site:
        raise InputError(
            f"{folder} holds no {CENTER_FILE} or {SITE_FILE}, so there is nothing to prune"
        )
    before = time.time() - days * DAY
    deleted = 0
    if has_center:
        with _explained_at_center(folder):
            deleted += center_pruning.prune(folder, before)
    if has_site:
        with visiting_site(folder) as state:
            deleted += pruning.prune(state, folder, before)
    return deleted


def back_up(folder: Path, out: Path) -> None:
    """Writes a new state folder that holds the center's as it is at one moment."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is in use: give a new folder")
    with _explained_at_center(folder), closing(Store(folder, owner=False)) as store:
        store.copy_to(private_folder(out))
    if (folder / "token").exists():
        write_private(out / "token", (folder / "token").read_bytes())


@contextmanager
def visiting_site(folder: Path) -> Iterator[State]:
    """Opens a player's state, unless it has forgotten what has left the site."""
    with explained(folder), closing(State(folder, owner=False)) as state:
        recovery.check_ledgers(state, folder)
        yield state


@contextmanager
def _explained_at_center(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise CopacError(f"cannot finish with {folder / CENTER_FILE}: {error}") from error
