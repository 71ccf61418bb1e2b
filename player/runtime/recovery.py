"""Notices a state that has forgotten what left the site, and makes it whole once someone answers.

Three witnesses know how far the ledgers had got: each line of the audit logs, a note that outlives
pruned logs, and the center, which knows how many jobs the site has started.
"""

import json
import secrets
import time
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

from copac.common.errors import InputError
from copac.common.storage.private import move, write_private
from copac.player.privacy import audit
from copac.player.privacy.keystream import derive
from copac.player.privacy.secret import SECRET_BYTES, SECRET_FILE, load_secret
from copac.player.privacy.totals import LedgerTotals, highest
from copac.player.runtime import migrations
from copac.player.runtime.state import (
    FILE,
    LARGEST_COUNT,
    SALT_BYTES,
    State,
    UntrustedStateError,
)

NOTE = "totals.json"


def check_ledgers(state: State, folder: Path) -> None:
    """Raises if a witness has seen more than the ledgers hold."""
    logged = _witnessed(folder, state) or LedgerTotals()
    state.refresh()  # after the logs, as a running player writes its ledgers first
    held = state.totals
    if highest([held, logged]) != held:
        raise UntrustedStateError(
            folder, f"{state.path} is older than the audit logs: it holds {held}, and they {logged}"
        )
    if state.fact("starts_at_center"):
        raise _behind_the_center(state)


def check_starts(state: State, starts: int) -> None:
    """Raises if the center has seen a later state of this site, and remembers that it has."""
    if state.folder and starts > state.totals.starts:
        state.set_facts(starts_at_center=min(starts, LARGEST_COUNT))
        raise _behind_the_center(state)


def _behind_the_center(state: State) -> UntrustedStateError:
    return UntrustedStateError(
        state.folder,
        f"the center has run a job at this site that {state.path} does not know of, so the "
        "folder is new, emptied, or restored to an earlier day",
    )


def checked_secret(state: State, folder: Path, given: str | None) -> bytes:
    """Returns the site's secret. It is made only once, and must be the same at every start."""
    known_digest = state.fact("secret")
    own_path = folder / SECRET_FILE
    if known_digest and given is None and not _is_whole(own_path):
        raise UntrustedStateError(folder, f"the secret {own_path} is deleted or cut short")
    secret = load_secret(given, folder)
    digest = derive(secret, "digest of the secret")
    if known_digest is not None and known_digest != digest:
        raise UntrustedStateError(
            folder, f"the secret {given or own_path} is not the one that this site has used so far"
        )
    state.set_facts(secret=digest)
    return secret


def _is_whole(secret: Path) -> bool:
    return secret.exists() and secret.stat().st_size >= SECRET_BYTES


def _witnessed(folder: Path, state: State | None) -> LedgerTotals | None:
    """Returns the highest totals that the folder has a record of, apart from the ledgers."""
    logs = audit.logs(folder)
    records = [audit.last_totals(path) for path in logs.values()]
    records.append(_read_note(folder))
    found = [totals for totals in records if totals is not None]
    if found:
        return highest(found)
    if not logs:
        return None
    if state is None:
        return LedgerTotals(rows=migrations.rows_in_unknown_logs(logs, None))
    return LedgerTotals(rows=state.totals.rows + migrations.rows_in_unknown_logs(logs, state.db))


def write_note(folder: Path, totals: LedgerTotals) -> None:
    write_private(folder / NOTE, json.dumps(asdict(totals)).encode())


def _read_note(folder: Path) -> LedgerTotals | None:
    try:
        return LedgerTotals(**json.loads((folder / NOTE).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None


@dataclass(frozen=True)
class Recovery:
    before: LedgerTotals | None  # None if the ledgers could not be read
    after: LedgerTotals


def recover(folder: Path, rows: int | None, spent: float | None) -> Recovery:
    """Raises the ledgers to what the witnesses and the caller know, and never lowers them."""
    if not any(folder.glob("player.*")) and not audit.logs(folder):
        raise InputError(f"{folder} is not a player's state folder")
    held = None
    starts_at_center = 0
    try:
        with closing(State(folder)) as state:
            held = state.totals
            logged = _witnessed(folder, state)
            starts_at_center = state.fact("starts_at_center") or 0
    except UntrustedStateError:
        logged = _witnessed(folder, None)

    records = [totals for totals in (held, logged) if totals is not None]
    known = highest(records)
    has_gap = not records or starts_at_center > known.starts
    if has_gap and (rows is None or spent is None):
        raise InputError(
            f"{folder} has no record of all that has left the site; it shows only {known}. Find "
            "the true totals, in a backup or in the reports of the site's jobs, and give them as "
            "--rows-released N --privacy-spent N"
        )
    stated = LedgerTotals(starts=starts_at_center, rows=rows or 0, spent=spent or 0)
    recovered = highest([known, stated])

    write_note(folder, recovered)  # first, so that a crash from here on leaves the player held
    if held is None:
        _set_aside_ledgers(folder)
    if not _is_whole(folder / SECRET_FILE):
        (folder / SECRET_FILE).unlink(missing_ok=True)
    _restart_ledgers(folder, recovered)
    return Recovery(before=held, after=recovered)


def _set_aside_ledgers(folder: Path) -> None:
    for path in list(folder.glob(f"{FILE}*")):
        move(path, folder / f"damaged-{path.name}")
    (folder / FILE).with_suffix(".lock").unlink(missing_ok=True)


def _restart_ledgers(folder: Path, totals: LedgerTotals) -> None:
    """Sets the ledgers' totals, lets the secret change, and leaves every unfinished job."""
    with closing(State(folder)) as state, state.writing() as db:
        db.execute(
            """UPDATE totals
                SET serial = :serial + 1, starts = :starts, rows = :rows, spent = :spent""",
            asdict(totals),
        )
        db.execute("DELETE FROM facts WHERE name IN ('secret', 'starts_at_center')")
        # A job may have gone on past what the ledger recalls of it, and an approval been used.
        db.execute("DELETE FROM proposals WHERE ended IS NULL AND rejection IS NULL")
        db.execute("UPDATE accounts SET ended = coalesce(ended, ?)", (time.time(),))
        db.execute("UPDATE accounts SET salt = ?", (secrets.token_bytes(SALT_BYTES),))
