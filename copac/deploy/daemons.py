"""A deployed center and a deployed player: processes that run until a signal stops them."""

import asyncio
import logging
import os
import resource
import secrets
import signal
import sqlite3
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from copac.common import limits, pb
from copac.common.errors import InputError
from copac.common.net.address import Address, is_loopback
from copac.common.net.channels import check_handshake, dial, kit_for
from copac.common.net.tasks import until_first
from copac.common.settings import SiteOptions
from copac.common.storage.database import DamagedError, is_damage
from copac.common.storage.private import private_folder, write_private
from copac.deploy.logs import start_logging

if TYPE_CHECKING:
    from copac.center.runtime.dispatcher import Timeouts

log = logging.getLogger(__name__)

STATUS_SECONDS = 10  # a center that takes longer over its status is not healthy


def run_center(
    listen: str, http: str, state: Path, certs: Path | None, patience: "Timeouts"
) -> None:
    from copac.center.runtime.center import Center
    from copac.center.runtime.store import FILE, Store
    from copac.center.server.listener import listening
    from copac.center.server.web.server import serve_http

    host, http_address = Address.parse(listen).host, Address.parse(http)
    kit = kit_for(listen, certs)
    _allow_open_files(2 * limits.SITES + 1024)

    async def serve() -> None:
        loop = asyncio.get_running_loop()

        async def status_on_loop() -> pb.StatusResponse:
            return center.status()

        def status() -> pb.StatusResponse:
            return asyncio.run_coroutine_threadsafe(status_on_loop(), loop).result(STATUS_SECONDS)

        new = not (state / FILE).exists()
        with closing(Store(private_folder(state))) as store:
            if new:
                log.warning("starting with an empty store", extra={"state": state})
            center = Center(store, patience)
            if not (state / "token").exists() and not kit:
                write_private(state / "token", secrets.token_urlsafe().encode())
            token = partial(_read_token, (certs or state) / "token")
            async with listening(center, listen, certs) as port:
                with serve_http(http_address, status, token, kit) as web:
                    address = Address(host, port)
                    log.info("listening", extra={"grpc": address, "http": web, "tls": bool(kit)})
                    print(f"Listening on {address}")
                    origin = _origin(web, kit.identity.hosts if kit else ())
                    print(f"Live page: {origin}/?token={token()}", flush=True)
                    await center.work()

    try:
        _until_stopped(serve)
    except sqlite3.Error as error:
        if is_damage(error):
            raise DamagedError(state / FILE, error) from error
        raise


def run_player(
    address: str,
    name: str | None,
    data: Path,
    options: SiteOptions,
    state: Path,
    certs: Path | None,
    patience: float,
) -> None:
    from copac.player.privacy.audit import AuditLog
    from copac.player.runtime.connection import stay_connected
    from copac.player.runtime.player import Player
    from copac.player.runtime.state import State
    from copac.player.tables.dataset import load
    from copac.player.tables.table_source import TableSource

    kit = kit_for(address, certs)
    site = kit.identity.name if kit and name is None else name
    if site is None:
        raise InputError("give --name, or --certs with a kit that holds the site's name")

    def on_stream(connected: bool) -> None:
        # For a supervisor's health check, as a player listens on no port.
        if connected:
            (state / "connected").touch(0o600)
        else:
            (state / "connected").unlink(missing_ok=True)

    async def serve() -> None:
        memory = State(private_folder(state))  # every change is committed, so it needs no closing
        on_stream(False)
        worker = ThreadPoolExecutor(1)
        table = await asyncio.wrap_future(worker.submit(load, data, options))
        player = Player(site, TableSource(site, table, options), options, memory, AuditLog(state))
        del table
        await stay_connected(
            player,
            partial(dial, address, certs),
            patience,
            worker,
            check=partial(check_handshake, address, certs),
            on_stream=on_stream,
        )

    _until_stopped(serve)


def _until_stopped(serve: Callable[[], Awaitable[None]]) -> None:
    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await until_first(serve(), stop.wait())
        log.info("stopped")
        os._exit(0)  # without waiting for a fit on some thread: a restart replays it

    start_logging()
    asyncio.run(run())


def _read_token(path: Path) -> str:
    """Read for each request, so that a new token holds at once. An empty one admits nobody."""
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def _origin(web: Address, hosts: tuple[str, ...]) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(web.host, web.host)
    if is_loopback(host):
        return f"http://{Address(host, web.port)}"
    return f"https://{Address(host if host in hosts else hosts[0], web.port)}"


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:  # a negative limit is none
        resource.setrlimit(resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard))
