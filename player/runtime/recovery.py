"""Notices a state that has forgotten what left the site, and makes it whole once someone answers.

Three witnesses know how far the ledgers had got: each line of the audit logs, a note that outlives
pruned logs, and the center, which knows how many jobs the site has started.
"""

import json
import secrets
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from copac.common.errors import InputError
from copac.common.storage.private import move, write_private
from copac.player.privacy import audit
from copac.player.privacy.audit import Totals
from copac.player.privacy.keystream import derive
from copac.player.privacy.policy import SECRET_BYTES, load_secret
from copac.player.runtime.state import FILE, State, UntrustedStateError

NOTE = "totals.json"
CENTERS_COUNT = "starts_at_center"  # a fact of a state that the center has found to be behind


def check_ledgers(state: State, folder: Path) -> None:
    """Raises if a witness has seen more than the ledgers hold."""
    logged = witnessed(folder, state) or Totals()
    state.refresh()  # after the logs, as a running player writes its ledgers first
    held = state.totals
    if held.at_least(logged) != held:
        raise UntrustedStateError(
            folder, f"{state.path} is older than the audit logs: it holds {held}, and they {logged}"
        )
    if state.fact(CENTERS_COUNT):
        raise _behind_the_center(state)


def check_starts(state: State, starts: int) -> None:
    """Raises if the center has seen a later state of this site, and remembers that it has."""
    if state.folder and starts > state.totals.starts:
        state.note(**{CENTERS_COUNT: min(starts, 2**62)})
        raise _behind_the_center(state)


def _behind_the_center(state: State) -> UntrustedStateError:
    return UntrustedStateError(
        state.folder,
        f"the center has run a job at this site that {state.path} does not know of, so the "
        "folder is new, emptied, or restored to an earlier day",
    )


def checked_secret(state: State, folder: Path, given: str | None) -> bytes:
    """Returns the site's secret. It is made only once, and must be the same at every start."""
    known, own = state.fact("secret"), folder / "secret"
    if known and given is None and not is_whole(own):
        raise UntrustedStateError(folder, f"the secret {own} is deleted or cut short")
    secret = load_secret(given, folder)
    if known not in (None, digest := derive(secret, "digest of the secret")):
        raise UntrustedStateError(
            folder, f"the secret {given or own} is not the one that this site has used so far"
        )
    state.note(secret=digest)
    return secret


def is_whole(secret: Path) -> bool:
    return secret.exists() and secret.stat().st_size >= SECRET_BYTES


def witnessed(folder: Path, state: State | None) -> Totals | None:
    """Returns the highest totals that the folder has a record of, apart from the ledgers."""
    logs = audit.logs(folder)
    found = [totals for path in logs.values() if (totals := audit.last_totals(path))]
    with suppress(FileNotFoundError, ValueError, TypeError):
        found.append(Totals(**json.loads((folder / NOTE).read_bytes())))
    if found or not logs:
        return Totals().at_least(*found) if found else None
    # Release 0.1.0 logged no totals, so count the rows of the jobs that the ledger has not seen.
    known = {job for (job,) in state.db.execute("SELECT id FROM jobs")} if state else set()
    unknown = sum(audit.summarize(path).rows for job, path in logs.items() if job not in known)
    return Totals(rows=unknown + (state.totals.rows if state else 0))


def write_note(folder: Path, totals: Totals) -> None:
    write_private(folder / NOTE, json.dumps(totals._asdict()).encode())


@dataclass(frozen=True)
class Recovery:
    before: Totals | None  # unset if the ledgers could not be read
    after: Totals


def recover(folder: Path, rows: int | None, spent: float | None) -> Recovery:
    """Raises the ledgers to what the witnesses and the caller know, and never lowers them."""
    if not any(folder.glob("player.*")) and not audit.logs(folder):
        raise InputError(f"{folder} is not a player's state folder")
    before, starts = None, 0
    try:
        with closing(State(folder)) as state:
            before, logged = state.totals, witnessed(folder, state)
            starts = state.fact(CENTERS_COUNT) or 0
    except UntrustedStateError:
        logged = witnessed(folder, None)
    known = Totals().at_least(*filter(None, (before, logged)))
    unknown = starts > known.starts or not (before or logged)
    if unknown and (rows is None or spent is None):
        raise InputError(
            f"{folder} has no record of all that has left the site; it shows only {known}. Find "
            "the true totals, in a backup or in the reports of the site's jobs, and give them as "
            "--rows-released N --privacy-spent N"
        )
    after = known.at_least(Totals(0, starts, rows or 0, spent or 0))
    write_note(folder, after)  # first, so that a crash from here on leaves the player held
    if before is None:
        _set_aside(folder)
    if not is_whole(folder / "secret"):
        (folder / "secret").unlink(missing_ok=True)
    with closing(State(folder)) as state, state.writing() as db:
        db.execute("UPDATE totals SET (serial, starts, rows, spent) = (? + 1, ?, ?, ?)", after)
        db.execute("DELETE FROM facts WHERE name IN (?, ?)", ("secret", CENTERS_COUNT))
        # A job may have gone on past what the ledger recalls of it, and an approval been used.
        db.execute("DELETE FROM proposals WHERE ended IS NULL AND rejection IS NULL")
        db.execute("UPDATE accounts SET ended = coalesce(ended, ?)", (time.time(),))
        db.execute("UPDATE accounts SET salt = ?", (secrets.token_bytes(16),))
    return Recovery(before, after)


def _set_aside(folder: Path) -> None:
    for path in list(folder.glob(f"{FILE}*")):
        move(path, folder / f"damaged-{path.name}")
    (folder / FILE).with_suffix(".lock").unlink(missing_ok=True)
