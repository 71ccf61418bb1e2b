"""The processes that hold `copac train`'s players. `copac.local.workers` starts them."""

import asyncio
import gc
import json
import os
import socket
import sys
import threading
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

from threadpoolctl import threadpool_limits

from copac.common.errors import CopacError, InputError
from copac.common.net.channels import dial
from copac.common.net.tasks import until_first
from copac.common.settings.base import JobSettings
from copac.common.settings.site import SiteOptions
from copac.local.kept import Kept
from copac.local.workers import SiteFile
from copac.player.privacy.policy import Policy
from copac.player.runtime.connection import stay_connected
from copac.player.runtime.player import Player
from copac.player.runtime.state import State
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource


def main() -> None:
    """Forks into a worker for each socket. It has no thread yet, and has not started gRPC."""
    import_module("scipy.special")  # for the bounds; each worker would otherwise import it
    gc.freeze()
    own, *others = map(int, sys.argv[1:])
    while others and os.fork() == 0:  # each child takes the next socket
        os.close(own)
        own, *others = others
    for other in others:
        os.close(other)
    work(socket.socket(fileno=own))


def work(connection: socket.socket) -> None:
    """Reads its sites from the center's process, and plays for them."""
    line = connection.makefile("rb").readline()
    if not line:
        return
    orders = json.loads(line)
    settings = JobSettings(privacy=orders["privacy"])
    players: list[Player] = []
    threading.Thread(target=exit_when_input_ends, args=(connection, players), daemon=True).start()
    try:
        for site in orders["sites"]:
            file = SiteFile(site["name"], site["path"], SiteOptions(**site["options"]))
            players.append(make_player(settings, file))
    except CopacError as error:
        exit_with(connection, {"error": str(error), "bad_input": isinstance(error, InputError)})
    connect = partial(dial, orders["address"])
    with threadpool_limits(1):
        asyncio.run(until_first(*(stay_connected(player, connect) for player in players)))


def make_player(settings: JobSettings, site: SiteFile) -> Player:
    """Reads a site's table, and makes a player that keeps its state in memory."""
    source = TableSource(site.name, load(site.path, site.options), site.options)
    policy = Policy.local(site.options, settings)
    return Player(site.name, source, site.options, State(), None, policy)


def exit_when_input_ends(connection: socket.socket, players: list[Player]) -> None:
    with suppress(ConnectionError):
        connection.recv(1)
    exit_with(connection, Kept.by(players).to_json())


def exit_with(connection: socket.socket, answer: dict[str, Any]) -> NoReturn:
    try:
        connection.sendall(json.dumps(answer).encode())
        connection.shutdown(socket.SHUT_WR)
    finally:
        os._exit(0)  # at once, even in the middle of a fit
