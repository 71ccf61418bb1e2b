"""Routes and authenticates the requests to `--http`."""

import hmac
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from email.message import Message
from http import HTTPStatus
from importlib.resources import files
from urllib.parse import parse_qs

from copac.center.server.web import metrics
from copac.common import pb
from copac.common.net.address import is_loopback
from copac.common.protocol.convert import plain

FILES = {
    "/": ("live.html", "text/html; charset=utf-8"),
    "/live.js": ("live.js", "text/javascript; charset=utf-8"),
    "/live.css": ("live.css", "text/css; charset=utf-8"),
}


@dataclass(frozen=True)
class Page:
    body: bytes
    kind: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK
    headers: dict[str, str] = field(default_factory=dict)


class Pages:
    def __init__(
        self,
        status: Callable[[], pb.StatusResponse],
        token: Callable[[], str],
        hosts: Sequence[str],
        port: int,
    ) -> None:
        self._status = status
        self._token = token
        self._hosts = hosts
        self._cookie = f"copac-{port}"  # browsers share cookies between a host's ports

    def get(self, target: str, headers: Message, encrypted: bool) -> Page:
        path, _, query = target.partition("?")
        host = re.sub(r":\d*$", "", headers.get("Host", "")).strip("[]").lower()
        # A page elsewhere can point its own name at this address, but cannot change the header.
        if not (is_loopback(host) or host in self._hosts):
            return Page(b"That is not a name of this center.\n", status=HTTPStatus.FORBIDDEN)
        if path == "/healthz":
            return self._status_page(lambda _: Page(b"ok\n"))
        if not (encrypted or is_loopback(host)):
            reason = b"This needs the operator's token, and off loopback it needs https.\n"
            return Page(reason, status=HTTPStatus.FORBIDDEN)

        token = self._token()
        query_tokens = parse_qs(query).get("token", []) if path == "/" else []
        candidates = [
            *query_tokens,
            *re.findall(r"(?i)^Bearer +(\S+)", headers.get("Authorization", "")),
            *re.findall(rf"(?:^|; *){self._cookie}=([^;]+)", headers.get("Cookie", "")),
        ]
        if not any(hmac.compare_digest(text.encode(), token.encode()) for text in candidates):
            reason = b"This needs the operator's token: open /?token=TOKEN, or send it as Bearer.\n"
            challenge = {"WWW-Authenticate": "Bearer"}
            return Page(reason, status=HTTPStatus.UNAUTHORIZED, headers=challenge)

        if path == "/metrics":
            return self._status_page(lambda status: Page(metrics.render(status), metrics.KIND))
        if path == "/status.json":
            return self._status_page(
                lambda s: Page(json.dumps(plain(s)).encode(), "application/json")
            )
        if path not in FILES:
            return Page(b"No such page.\n", status=HTTPStatus.NOT_FOUND)
        name, kind = FILES[path]
        cookie = f"{self._cookie}={token}; HttpOnly; SameSite=Strict" + "; Secure" * encrypted
        body = files("copac.center.server.web").joinpath(name).read_bytes()
        return Page(body, kind, headers={"Set-Cookie": cookie} if query_tokens else {})

    def _status_page(self, page: Callable[[pb.StatusResponse], Page]) -> Page:
        try:
            return page(self._status())
        except TimeoutError:
            return Page(b"The center does not answer.\n", status=HTTPStatus.SERVICE_UNAVAILABLE)
