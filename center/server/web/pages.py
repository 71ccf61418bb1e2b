"""Routes and authenticates the requests to `--http`."""

import hmac
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from http import HTTPStatus
from importlib.resources import files
from typing import TYPE_CHECKING
from urllib.parse import parse_qs

from copac.center.server.web import metrics
from copac.common import limits, pb
from copac.common.net.address import is_loopback
from copac.common.protocol.convert import plain

if TYPE_CHECKING:
    from copac.common.net.credentials import Credentials

# A report holds its own styles, and runs no script.
REPORT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'"
)
HTML = "text/html; charset=utf-8"
FILES = {
    "/": ("live.html", HTML),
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
        report: Callable[[str], str | None],
        token: Callable[[], str],
        credentials: "Credentials | None",
        port: int,
    ) -> None:
        self._status = status
        self._token = token
        self._report = report
        self._credentials = credentials
        self._cookie = f"copac-{port}"  # browsers share cookies between a host's ports

    def get(self, target: str, headers: Message, encrypted: bool) -> Page:
        try:
            return self._route(target, headers, encrypted)
        except TimeoutError:
            return Page(b"The center does not answer.\n", status=HTTPStatus.SERVICE_UNAVAILABLE)

    def _route(self, target: str, headers: Message, encrypted: bool) -> Page:
        path, _, query = target.partition("?")
        kit = self._credentials.kit if self._credentials else None
        host = re.sub(r":\d*$", "", headers.get("Host", "")).strip("[]").lower()
        # A page elsewhere can point its own name at this address, but cannot change the header.
        if not (is_loopback(host) or (kit and host in kit.identity.hosts)):
            return Page(b"That is not a name of this center.\n", status=HTTPStatus.FORBIDDEN)
        if path == "/healthz":
            self._status()
            if fault := kit and kit.untimely():
                return Page(f"{fault}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)
            return Page(b"ok\n")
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
            return Page(metrics.render(self._status()), metrics.KIND)
        if path == "/status.json":
            return Page(json.dumps(plain(self._status())).encode(), "application/json")
        job = re.fullmatch(f"/reports/({limits.JOB_ID})", path)
        if job and (report := self._report(job[1])):
            return Page(report.encode(), HTML, headers={"Content-Security-Policy": REPORT_POLICY})
        if path not in FILES:
            return Page(b"No such page.\n", status=HTTPStatus.NOT_FOUND)
        name, kind = FILES[path]
        cookie = f"{self._cookie}={token}; HttpOnly; SameSite=Strict" + "; Secure" * encrypted
        body = files("copac.center.server.web").joinpath(name).read_bytes()
        return Page(body, kind, headers={"Set-Cookie": cookie} if query_tokens else {})
