"""A process that holds some of `copac train`'s players. `copac.local.workers` starts it."""

import asyncio
import gc
import json
import os
import sys
import threading
from functools import partial
from typing import Any, NoReturn

from threadpoolctl import threadpool_limits

from copac.common.errors import InputError
from copac.common.net.channels import dial
from copac.common.net.tasks import until_first
from copac.common.settings.jobs import JobSettings
from copac.common.settings.site import SiteOptions
from copac.player.privacy.policy import Policy
from copac.player.runtime.connection import stay_connected
from copac.player.runtime.player import Player
from copac.player.runtime.state import State
from copac.player.tables.dataset import load
from copac.player.tables.table_source import TableSource


def main() -> None:
    gc.set_threshold(100_000)  # trees are many small objects, and make no cycles
    orders = json.loads(sys.stdin.readline())
    settings, players = JobSettings(privacy=orders["privacy"]), list[Player]()
    threading.Thread(target=report_when_dismissed, args=(players,), daemon=True).start()
    try:
        players += [make_player(settings, **site) for site in orders["sites"]]
    except InputError as error:
        leave(2, str(error))
    connect = partial(dial, orders["address"])
    with threadpool_limits(1):
        asyncio.run(until_first(*(stay_connected(player, connect) for player in players)))


def make_player(settings: JobSettings, name: str, path: str, options: dict[str, Any]) -> Player:
    site = SiteOptions(**options)
    return Player(
        name,
        TableSource(name, load(path, site), site),
        site,
        State(),
        None,
        Policy.local(site, settings),
    )


def report_when_dismissed(players: list[Player]) -> None:
    os.read(0, 1)
    leave(0, {p.name: p.state.latest_model for p in players if p.state.latest_model})


def leave(status: int, message: object) -> NoReturn:
    try:
        print(json.dumps(message), flush=True)
    finally:
        os._exit(status)  # at once, even in the middle of a fit


if __name__ == "__main__":
    main()
