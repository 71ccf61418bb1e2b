"""Puts a deployed player together from its table and its state folder."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from copac.common.settings.site import SiteOptions
from copac.common.storage.private import private_folder
from copac.player.privacy.audit import AuditLog
from copac.player.privacy.policy import Policy
from copac.player.runtime.player import Player
from copac.player.runtime.recovery import check_ledgers, checked_secret
from copac.player.runtime.state import LARGEST_COUNT, State
from copac.player.runtime.table_file import TableFile
from copac.player.runtime.table_migration import migrate_table
from copac.player.tables.table_source import TableSource


def open_player(
    name: str, data: str | Path, options: SiteOptions, policy: Policy, folder: Path
) -> Player:
    """Opens a player on its state folder. Raises if that may have forgotten what has left."""
    with ExitStack() as on_error:
        state = on_error.enter_context(closing(State(private_folder(folder))))
        check_ledgers(state, folder)
        policy = replace(policy, secret=checked_secret(state, folder, options.secret))
        _store_limits(state, options, policy)
        table = TableFile(name, data, options)
        assert isinstance(table.source, TableSource)
        migrate_table(state, table.source, options, policy.secret)
        audit = AuditLog(folder, lambda: state.totals)
        player = Player(name, table, options, state, audit=audit, policy=policy)
        on_error.pop_all()
    return player


def _store_limits(state: State, options: SiteOptions, policy: Policy) -> None:
    """Stores the player's limits, so that `copac ledger` can say how much is left."""
    allowance = options.share_rows
    if allowance is not None:
        allowance = min(allowance, LARGEST_COUNT)
    state.set_facts(share_rows=allowance, privacy_limit=policy.privacy_limit)
