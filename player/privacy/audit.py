"""A site's own record of what it was asked and what it sent: JSON lines, a file for each job."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from copac.common import limits, pb
from copac.common.errors import CopacError, MalformedError
from copac.common.protocol.envelope import rows_in, unwrap, without_rows
from copac.common.storage.private import private_folder, sync_folder
from copac.player.privacy.queries import is_query
from copac.player.privacy.totals import LedgerTotals

POST_BYTES = 1024  # a larger post is a model or a schema, and only its size is kept
NO_JOB = "no-job"


class Exchange(NamedTuple):
    """What one line of the log records."""

    posts: Sequence[pb.Post]  # a query, after the posts that were told since the last one
    sent: pb.Reply | None


Audit: TypeAlias = Callable[[str, int, Sequence[Exchange]], None]
"""Called with the job, a batch's position, and all that was asked and sent in that batch."""


def exchanges(posts: Sequence[pb.Post], replies: Sequence[pb.Reply]) -> list[Exchange]:
    """Pairs each reply with the posts up to its query. The last reply takes all that are left."""
    remaining = list(posts)
    paired = []
    for reply in replies[:-1]:
        asked = []
        while remaining:
            asked.append(remaining.pop(0))
            if is_query(asked[-1]):
                break
        paired.append(Exchange(asked, reply))
    paired.append(Exchange(remaining, replies[-1] if replies else None))
    return paired


def safe_name(job: str) -> str:
    """Returns the job's id, unless the center has sent something else in its place."""
    return job if re.fullmatch(limits.JOB_ID, job) else NO_JOB


class AuditLog:
    """The `Audit` of a deployed player, which writes to its state folder."""

    def __init__(self, state: Path, totals: Callable[[], LedgerTotals] = LedgerTotals) -> None:
        self._folder = private_folder(state / "audit")
        self._totals = totals

    def __call__(self, job: str, position: int, exchanges: Sequence[Exchange]) -> None:
        """Syncs a line for each to the disk. Raises if it cannot, so that no reply leaves."""
        lines = b"".join(self._line(position, exchange) for exchange in exchanges)
        path = self._folder / f"{safe_name(job)}.jsonl"
        try:
            self._append(path, lines)
        except OSError as error:
            raise CopacError(f"cannot write the audit log {path}: {error.strerror}") from error

    def _line(self, position: int, exchange: Exchange) -> bytes:
        posts, sent = exchange
        line = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "position": position,
            "asked": [_describe(post, content=post.ByteSize() <= POST_BYTES) for post in posts],
            "sent": None if sent is None else _describe(sent, content=True),
            "totals": asdict(self._totals()),
        }
        return json.dumps(line).encode() + b"\n"

    def _append(self, path: Path, lines: bytes) -> None:
        with open(path, "a+b", opener=partial(os.open, mode=0o600)) as file:
            size = file.tell()
            if size == 0:
                sync_folder(self._folder)
            elif os.pread(file.fileno(), 1, size - 1) != b"\n":  # a crash cut the last line short
                file.write(b"\n")
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())


def _describe(envelope: Message, content: bool) -> dict[str, Any]:
    """Returns a message's kind and size, and if asked its content, less the cells of any rows."""
    try:
        message = unwrap(envelope)
    except MalformedError:
        return {"kind": "unknown", "bytes": envelope.ByteSize()}
    rows = rows_in(message)
    facts = {"kind": type(message).__name__, "bytes": envelope.ByteSize(), "rows": rows}
    if content:
        shown = without_rows(message) if rows else message
        facts["content"] = MessageToDict(shown, preserving_proto_field_name=True)
    return facts


def logs(state: Path) -> dict[str, Path]:
    """Returns the path of each job's log in a state folder."""
    return {path.stem: path for path in state.glob("audit/*.jsonl")}


def last_totals(path: Path) -> LedgerTotals | None:
    """Returns the totals on a log's last whole line, if it has any."""
    newest_first = reversed(path.read_bytes().splitlines())
    line = next(_parse(newest_first), {})
    return LedgerTotals(**line["totals"]) if "totals" in line else None


@dataclass
class LogSummary:
    """What a job's log says was sent. Bytes count a reply each time it left, and rows once.

    Queries go by the names in the log, which this release may not know. A reply that was sent
    again, with no post before it, has the empty name.
    """

    time: str = ""  # of the first line
    settings: dict[str, Any] = field(default_factory=dict)
    rows: int = 0
    replies: Counter[str] = field(default_factory=Counter)  # by query
    bytes: Counter[str] = field(default_factory=Counter)  # by query
    refusal: str = ""


def summarize(path: Path) -> LogSummary:
    summary = LogSummary()
    samples_seen = set()
    for line in _parse(path.read_bytes().splitlines()):
        summary.time = summary.time or line["time"]
        asked = line["asked"]
        if asked and asked[0]["kind"] == "Start":
            summary.settings = asked[0].get("content", {}).get("settings", {})

        sent = line["sent"]
        if not sent:
            continue
        if sent["kind"] == "Refusal":
            summary.refusal = sent["content"].get("reason", "")
            continue
        query = asked[-1]["kind"] if asked else ""
        summary.replies[query] += 1
        summary.bytes[query] += sent["bytes"]
        if sent["rows"]:
            sample = (line["position"], json.dumps(sent))
            if sample not in samples_seen:
                samples_seen.add(sample)
                summary.rows += sent["rows"]
    return summary


def _parse(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Yields the whole lines. The reply on one that a crash cut short never left."""
    for line in lines:
        try:
            entry = json.loads(line)
        except ValueError:
            continue
        if isinstance(entry, dict):
            yield entry
