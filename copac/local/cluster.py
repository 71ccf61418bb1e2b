"""A center and its players in one process, for one job."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from copac.center.runtime.center import Center
from copac.center.runtime.store import Store
from copac.common.net.channels import dial
from copac.common.settings.base import JobSettings
from copac.common.settings.site import SiteOptions
from copac.common.system import UNIX
from copac.local.hosting import OnStatus, block_on, private_address, run_to_end, with_kept
from copac.local.kept import Kept
from copac.local.memory import join_in_memory
from copac.player.privacy.policy import Policy
from copac.player.runtime.connection import stay_connected
from copac.player.runtime.player import Player
from copac.player.runtime.state import State
from copac.player.tables.source import Source
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource
from copac.result import Result


@dataclass(frozen=True)
class Participant:
    """A site whose player runs in this process."""

    source: Source
    options: SiteOptions


def run_job(
    sites: Mapping[str, Participant],
    settings: JobSettings,
    transport: Literal["memory", "grpc"] = "memory",
    on_status: OnStatus = None,
) -> Result:
    """Runs a job with every player in this process.

    With no Unix sockets it runs in memory, as a port would be open to the machine's other users.
    """

    async def job() -> Result:
        async with AsyncExitStack() as stack:
            center = Center(stack.enter_context(closing(Store())))
            players = []
            for name, site in sites.items():
                state = stack.enter_context(closing(State()))
                policy = Policy.local(site.options, settings)
                players.append(Player(name, site.source, site.options, state, None, policy))
            if transport == "grpc" and UNIX:
                address = await stack.enter_async_context(private_address(center))
                # numpy lets other threads run, so the players share the machine's cores.
                threads = stack.enter_context(ThreadPoolExecutor(os.cpu_count()))
                connect = partial(dial, address)
                streams = [stay_connected(player, connect, worker=threads) for player in players]
            else:
                streams = [join_in_memory(center, player) for player in players]
            result = await run_to_end(center, settings, len(sites), on_status, *streams)
            entries = list(center.store.entries(result.report["job"], with_rows=False))
            return replace(with_kept(result, Kept.by(players)), blackboard=entries)

    return block_on(job())


def run_tables_here(
    tables: Mapping[str, Any],
    sites: Mapping[str, SiteOptions],
    settings: JobSettings,
    transport: Literal["memory", "grpc"],
    on_status: OnStatus,
) -> Result:
    """Reads each site's table, and runs a job on them."""
    participants = {
        name: Participant(TableSource(name, load(tables[name], site), site), site)
        for name, site in sites.items()
    }
    return run_job(participants, settings, transport, on_status)
