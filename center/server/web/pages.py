"""Routes and authenticates the requests to `--http`."""

import hmac
import json
import re
from collections.abc import Callable, Mapping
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
DATA_TYPES = {"json": "application/json", "csv": "text/csv; charset=utf-8"}
FILES = {
    "/": ("live.html", HTML),
    "/live.js": ("live.js", "text/javascript; charset=utf-8"),
    "/live.css": ("live.css", "text/css; charset=utf-8"),
}


@dataclass(frozen=True)
class Page:
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK
    headers: dict[str, str] = field(default_factory=dict)


class Pages:
    """Answers a request with the live page, the status, the metrics or a report."""

    def __init__(
        self,
        status: Callable[[], pb.StatusResponse],
        report: Callable[[str], str | None],
        report_files: Callable[[str], Mapping[str, str]],
        token: Callable[[], str],
        credentials: "Credentials | None",
        port: int,
    ) -> None:
        self._status = status
        self._token = token
        self._report = report
        self._report_files = report_files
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
        if path in ("/healthz", "/livez"):
            self._status()  # times out if the center's event loop is stuck
            fault = kit.untimely() if kit and path == "/healthz" else None
            if fault:
                return Page(f"{fault}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)
            return Page(b"ok\n")
        if not (encrypted or is_loopback(host)):
            reason = b"This needs the operator's token, and off loopback it needs https.\n"
            return Page(reason, status=HTTPStatus.FORBIDDEN)

        token = self._token()
        query_tokens = parse_qs(query).get("token", []) if path == "/" else []
        offered = [*query_tokens, *self._header_tokens(headers)]
        if not any(hmac.compare_digest(text.encode(), token.encode()) for text in offered):
            reason = b"This needs the operator's token: open /?token=TOKEN, or send it as Bearer.\n"
            challenge = {"WWW-Authenticate": "Bearer"}
            return Page(reason, status=HTTPStatus.UNAUTHORIZED, headers=challenge)

        page = self._page(path)
        if query_tokens:  # the page's own requests then carry the token in a cookie
            cookie = f"{self._cookie}={token}; HttpOnly; SameSite=Strict"
            page.headers["Set-Cookie"] = f"{cookie}; Secure" if encrypted else cookie
        return page

    def _header_tokens(self, headers: Message) -> list[str]:
        """Returns the tokens that a request offers as a bearer or in the cookie."""
        bearer = re.findall(r"(?i)^Bearer +(\S+)", headers.get("Authorization", ""))
        cookies = re.findall(rf"(?:^|; *){self._cookie}=([^;]+)", headers.get("Cookie", ""))
        return [*bearer, *cookies]

    def _page(self, path: str) -> Page:
        """Returns the page at a path, for a request that has shown the token."""
        if path == "/metrics":
            return Page(metrics.render(self._status()), metrics.CONTENT_TYPE)
        if path == "/status.json":
            return Page(json.dumps(plain(self._status())).encode(), "application/json")
        if path in FILES:
            name, content_type = FILES[path]
            return Page(files("copac.center.server.web").joinpath(name).read_bytes(), content_type)
        match = re.fullmatch(f"/reports/({limits.JOB_ID})", path)
        report = self._report(match[1]) if match else None
        if report:
            return Page(report.encode(), HTML, headers={"Content-Security-Policy": REPORT_POLICY})
        match = re.fullmatch(rf"/reports/({limits.JOB_ID})/(\w+\.(json|csv))", path)
        text = self._report_files(match[1]).get(match[2]) if match else None
        if match and text:
            return Page(text.encode(), DATA_TYPES[match[3]])
        return Page(b"No such page.\n", status=HTTPStatus.NOT_FOUND)
