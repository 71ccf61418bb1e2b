"""A process that holds some of `copac train`'s players. `copac.local.workers` starts it."""

import asyncio
import gc
import json
import os
import sys
import threading
from functools import partial
from typing import NoReturn

from threadpoolctl import threadpool_limits

from copac.common.errors import CopacError, InputError
from copac.common.net.channels import dial
from copac.common.net.tasks import until_first
from copac.common.settings.base import JobSettings
from copac.common.settings.site import SiteOptions
from copac.local.kept import Kept
from copac.local.workers import BAD_INPUT, FAILED, SiteFile
from copac.player.privacy.policy import Policy
from copac.player.runtime.connection import stay_connected
from copac.player.runtime.player import Player
from copac.player.runtime.state import State
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource


def main() -> None:
    gc.set_threshold(100_000)  # trees are many small objects, and make no cycles
    orders = json.loads(sys.stdin.readline())
    settings = JobSettings(privacy=orders["privacy"])
    players: list[Player] = []
    threading.Thread(target=exit_when_input_ends, args=(players,), daemon=True).start()
    try:
        for site in orders["sites"]:
            file = SiteFile(site["name"], site["path"], SiteOptions(**site["options"]))
            players.append(make_player(settings, file))
    except CopacError as error:
        exit_with(BAD_INPUT if isinstance(error, InputError) else FAILED, json.dumps(str(error)))
    connect = partial(dial, orders["address"])
    with threadpool_limits(1):
        asyncio.run(until_first(*(stay_connected(player, connect) for player in players)))


def make_player(settings: JobSettings, site: SiteFile) -> Player:
    """Reads a site's table, and makes a player that keeps its state in memory."""
    source = TableSource(site.name, load(site.path, site.options), site.options)
    policy = Policy.local(site.options, settings)
    return Player(site.name, source, site.options, State(), None, policy)


def exit_when_input_ends(players: list[Player]) -> None:
    os.read(0, 1)
    exit_with(0, Kept.by(players).dumps())


def exit_with(status: int, output: str) -> NoReturn:
    try:
        print(output, flush=True)
    finally:
        os._exit(status)  # at once, even in the middle of a fit


if __name__ == "__main__":
    main()
