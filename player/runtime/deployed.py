"""Puts a deployed player together from its table's file and its state folder."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from copac.common.settings.site import SiteOptions
from copac.common.storage.private import private_folder
from copac.player.privacy.audit import AuditLog
from copac.player.privacy.policy import Policy
from copac.player.runtime.player import Player
from copac.player.runtime.recovery import check_ledgers, checked_secret
from copac.player.runtime.state import State
from copac.player.runtime.table_file import TableFile

CONNECTED = "connected"  # a file for a supervisor's health check, as a player listens on no port


def open_player(
    name: str, data: Path, options: SiteOptions, policy: Policy, folder: Path
) -> Player:
    """Raises if the state may have forgotten what has left the site."""
    with ExitStack() as on_error:
        state = on_error.enter_context(closing(State(private_folder(folder))))
        (folder / CONNECTED).unlink(missing_ok=True)  # left by a player that was killed
        check_ledgers(state, folder)
        policy = replace(policy, secret=checked_secret(state, folder, options.secret))
        allowance = options.share_rows and min(options.share_rows, 2**62)
        state.note(share_rows=allowance, privacy_limit=policy.privacy_limit)  # for `copac ledger`
        table, audit = TableFile(name, data, options), AuditLog(folder, lambda: state.totals)
        player = Player(name, table.source, options, state, audit, policy, table.current)
        on_error.pop_all()
    return player
