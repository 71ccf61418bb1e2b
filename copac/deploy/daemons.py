"""A deployed center and a deployed player: processes that run until a signal stops them."""

import asyncio
import logging
import os
import resource
import secrets
import signal
import sqlite3
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from copac.common import limits, pb
from copac.common.errors import InputError
from copac.common.net.address import Address, is_loopback
from copac.common.net.channels import check_handshake, dial, require_loopback
from copac.common.net.credentials import Credentials
from copac.common.net.kit import Kit
from copac.common.net.tasks import until_first
from copac.common.settings.site import SiteOptions
from copac.common.storage.database import DamagedError, is_damage
from copac.common.storage.health import HealthReporter
from copac.common.storage.private import private_folder, write_private
from copac.deploy.logs import start_logging
from copac.player.privacy.policy import Policy

if TYPE_CHECKING:
    from copac.center.runtime.dispatcher import Timeouts

log = logging.getLogger(__name__)

T = TypeVar("T")

STATUS_SECONDS = 10  # a center that takes longer over its status is not healthy
SWITCH_SECONDS = 0.001  # for which an algorithm's thread may keep the event loop waiting each time


def run_center(
    listen: str, http: str, state: Path, certs: Path | None, timeouts: "Timeouts"
) -> None:
    """Runs a center, with its gRPC and HTTP listeners, until a signal stops it."""
    from copac.center.runtime.center import Center
    from copac.center.runtime.store import FILE, Store
    from copac.center.server.listener import listening
    from copac.center.server.web.server import serve_http

    host = Address.parse(listen).host
    http_address = Address.parse(http)
    credentials = _credentials(listen, certs)
    _allow_open_files(2 * limits.SITES + 1024)
    sys.setswitchinterval(SWITCH_SECONDS)

    async def serve() -> None:
        loop = asyncio.get_running_loop()

        def on_loop(function: Callable[..., T], *arguments: str) -> T:
            """Calls a function on the center's event loop, from a thread of the HTTP server."""

            async def call() -> T:
                return function(*arguments)

            return asyncio.run_coroutine_threadsafe(call(), loop).result(STATUS_SECONDS)

        def report_page(job: str) -> str | None:
            from copac.reports.data import report_data
            from copac.reports.page.render import render

            report = on_loop(store.report, job)
            return render(report_data(report), files_at=f"{job}/") if report else None

        def report_files(job: str) -> dict[str, str]:
            from copac.reports.data import report_data
            from copac.reports.files import data_files

            report = on_loop(store.report, job)
            return data_files(report_data(report)) if report else {}

        new = not (state / FILE).exists()
        with closing(Store(private_folder(state))) as store:
            center = Center(store, timeouts, credentials.expiries if credentials else None)
            kit = credentials.kit if credentials else None
            status = partial(on_loop, center.status)
            if not (state / "token").exists() and not kit:
                write_private(state / "token", secrets.token_urlsafe().encode())
            token = partial(_read_token, (certs or state) / "token")
            async with listening(center, listen, credentials) as port:
                with serve_http(
                    http_address, status, token, credentials, report_page, report_files
                ) as web:
                    address = Address(host, port)
                    log.info("listening", extra={"grpc": address, "http": web, "tls": bool(kit)})
                    if new:
                        log.warning("starting with an empty store", extra={"state": state})
                    print(f"Listening on {address}")
                    origin = _origin(web, kit.identity.hosts if kit else ())
                    print(f"Live page: {origin}/?token={token()}", flush=True)
                    await center.work()

    try:
        _until_stopped(serve, credentials)
    except sqlite3.Error as error:
        if is_damage(error):
            raise DamagedError(state / FILE, error) from error
        raise


def run_player(
    address: str,
    name: str | None,
    data: str,
    options: SiteOptions,
    policy: Policy,
    state: Path,
    certs: Path | None,
    patience: float,
) -> None:
    """Runs a player, which keeps dialling the center, until a signal stops it."""
    from copac.player.privacy.signer import Signer
    from copac.player.runtime.connection import stay_connected
    from copac.player.runtime.deployed import open_player
    from copac.player.runtime.state import explained

    credentials = _credentials(address, certs)
    site = credentials.kit.identity.name if credentials and name is None else name
    if site is None:
        raise InputError("give --name, or --certs with a kit that holds the site's name")

    def kit() -> Kit | None:
        if credentials is None:
            return None
        credentials.reload()
        return credentials.kit

    def render_report(report: pb.Report, stem: str) -> dict[str, str]:
        from copac.reports.site_report import site_report_data, site_report_files

        return site_report_files(site_report_data(report), stem)

    async def serve() -> None:
        health = HealthReporter(private_folder(state))
        await until_first(play(health), health.beat())

    async def play(health: HealthReporter) -> None:
        worker = ThreadPoolExecutor(1)
        terms = replace(policy, signer=Signer(lambda: credentials.kit) if credentials else None)
        # Every change to its state is committed, so that needs no closing.
        player = await asyncio.wrap_future(
            worker.submit(open_player, site, data, options, terms, state)
        )
        player.state.render_report = render_report
        await stay_connected(
            player,
            lambda: dial(address, kit()),
            patience,
            worker,
            check=partial(check_handshake, address, certs),
            on_health=health.report,
            kit=kit,
        )

    with explained(state):
        _until_stopped(serve, credentials)


def _credentials(address: str, certs: Path | None) -> Credentials | None:
    """Loads the kit, if one is given. Without one, the address must be on loopback."""
    if certs is None:
        require_loopback(address)
        return None
    return Credentials(certs)


def _until_stopped(serve: Callable[[], Awaitable[None]], credentials: Credentials | None) -> None:
    """Serves, and follows the kit's renewals, until SIGTERM or SIGINT ends the process."""

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        work: list[Awaitable[object]] = [serve(), stop.wait()]
        if credentials:
            work.append(credentials.follow())
        await until_first(*work)
        log.info("stopped")
        os._exit(0)  # without waiting for a fit on some thread: a restart replays it

    start_logging()
    asyncio.run(run())


def _read_token(path: Path) -> str:
    """Reads the token for each request, so a new one holds at once. An empty one admits nobody."""
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def _origin(web: Address, hosts: tuple[str, ...]) -> str:
    """Returns where a browser finds the live page, under a name that the certificate holds."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(web.host, web.host)
    if is_loopback(host):
        return f"http://{Address(host, web.port)}"
    return f"https://{Address(host if host in hosts else hosts[0], web.port)}"


def _allow_open_files(count: int) -> None:
    """Raises the process's limit on open files to `count`, as far as the hard limit allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:  # a negative limit is none
        allowed = count if hard < 0 else min(count, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
