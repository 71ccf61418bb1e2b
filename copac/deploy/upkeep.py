"""Prunes and backs up a state folder, whether or not its daemon is running."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from copac.center.runtime.store import FILE, Store
from copac.common.errors import CopacError, InputError
from copac.common.net.expiry import DAY
from copac.common.storage.private import private_folder, write_private
from copac.player.runtime import pruning, recovery
from copac.player.runtime import state as site


def prune(state: Path, days: float) -> int:
    """Deletes the jobs that ended more than `days` ago, and returns how many."""
    found = [pruner for name, pruner in PRUNERS.items() if (state / name).exists()]
    if not found:
        raise InputError(f"{state} holds no {' or '.join(PRUNERS)}, so there is nothing to prune")
    return sum(pruner(state, time.time() - days * DAY) for pruner in found)


def back_up(state: Path, out: Path) -> None:
    """Writes a new state folder that holds the center's as it is at one moment."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is in use: give a new folder")
    with _visiting(state) as store:
        store.copy_to(private_folder(out))
    if (state / "token").exists():
        write_private(out / "token", (state / "token").read_bytes())


def _prune_center(state: Path, before: float) -> int:
    with _visiting(state) as store:
        return store.prune(before)


def _prune_site(folder: Path, before: float) -> int:
    with visiting_site(folder) as state:
        return pruning.prune(state, folder, before)


@contextmanager
def visiting_site(folder: Path) -> Iterator[site.State]:
    """Opens a player's state, unless it has forgotten what has left the site."""
    with site.explained(folder), closing(site.State(folder, owner=False)) as state:
        recovery.check_ledgers(state, folder)
        yield state


@contextmanager
def _visiting(state: Path) -> Iterator[Store]:
    try:
        with closing(Store(state, owner=False)) as store:
            yield store
    except sqlite3.Error as error:
        raise CopacError(f"cannot finish with {state / FILE}: {error}") from error


PRUNERS: dict[str, Callable[[Path, float], int]] = {FILE: _prune_center, site.FILE: _prune_site}
"""For each kind of state folder, by the file that marks it: what deletes jobs before a time."""
