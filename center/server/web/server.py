"""The HTTP server behind `--http`. It runs on its own threads, apart from the jobs."""

import logging
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING, Any

from copac.center.server.web.pages import Pages
from copac.common import pb
from copac.common.errors import InputError
from copac.common.net.address import Address, is_loopback

if TYPE_CHECKING:
    from copac.common.net.credentials import Credentials

log = logging.getLogger(__name__)

CONNECTIONS = 64  # the most that are served at once
IDLE_SECONDS = 10  # how long a connection may stay silent
TLS_HANDSHAKE = b"\x16"  # the first byte that a TLS client sends
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


@contextmanager
def serve_http(
    address: Address,
    status: Callable[[], pb.StatusResponse],
    token: Callable[[], str],
    credentials: "Credentials | None" = None,
    report: Callable[[str], str | None] = lambda job: None,
    report_files: Callable[[str], Mapping[str, str]] = lambda job: {},
) -> Iterator[Address]:
    """Serves HTTP for the block, yielding the bound address. The callables run on threads.

    `report` gives a finished job's report as HTML, and `report_files` the files that it links to.
    """
    if credentials is None and not is_loopback(address.host):
        raise InputError(f"--http {address} is not on loopback, so it needs --certs")
    try:
        server = _Server(address, credentials)
    except OSError as error:
        raise InputError(f"cannot listen on --http {address}: {error.strerror}") from None
    with server:
        bound = Address(address.host, server.server_address[1])
        server.pages = Pages(status, report, report_files, token, credentials, bound.port)
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield bound
        finally:
            server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = CONNECTIONS
    pages: Pages

    def __init__(self, address: Address, credentials: "Credentials | None") -> None:
        self.address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        self._credentials = credentials
        self._slots = threading.Semaphore(CONNECTIONS)
        super().__init__((address.host, address.port), _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        # One port takes both: HTTPS from other hosts, and plain HTTP through a port forwarded
        # from loopback, where a browser need not be taught the authority.
        try:
            request.settimeout(IDLE_SECONDS)
            if self._credentials and request.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE:
                request = self._credentials.kit.tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, client_address)
        except OSError as error:
            log.debug("http connection failed", extra={"reason": error})
        finally:
            self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("http request failed")


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        encrypted = isinstance(self.connection, ssl.SSLSocket)
        page = self.server.pages.get(self.path, self.headers, encrypted)
        self.send_response_only(page.status)
        content_headers = {"Content-Type": page.content_type, "Content-Length": str(len(page.body))}
        for name, value in (HEADERS | content_headers | page.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(page.body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps requests out of the log: one may hold the token."""
