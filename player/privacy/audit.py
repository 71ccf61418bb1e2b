"""A site's own record of what it was asked and what it sent: JSON lines, a file for each job."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from copac.common import limits, pb
from copac.common.errors import CopacError, MalformedError
from copac.common.phrases import counted
from copac.common.protocol.envelope import rows_in, unwrap, without_rows
from copac.common.storage.private import private_folder, sync_folder

POST_BYTES = 1024  # a larger post is a model or a schema, and only its size is kept
NO_JOB = "no-job"


class Totals(NamedTuple):
    """How far a site's ledgers have got. None of these ever falls."""

    serial: int = 0  # rises with each change
    starts: int = 0  # how often the site has been asked to start a job
    rows: int = 0  # released
    spent: float = 0  # of privacy, in standard jobs

    def at_least(self, *others: "Totals") -> "Totals":
        return Totals._make(map(max, self, self, *others))

    def __str__(self) -> str:
        return f"{counted(self.rows, 'row')} released and {self.spent:.3g} standard jobs spent"


class Exchange(NamedTuple):
    posts: Sequence[pb.Post]  # a query, after those that were told since the last
    sent: pb.Reply | None


def safe_name(job: str) -> str:
    """The job's id, unless the center has sent something else in its place."""
    return job if re.fullmatch(limits.JOB_ID, job) else NO_JOB


class AuditLog:
    def __init__(self, state: Path, totals: Callable[[], Totals] = Totals) -> None:
        self._folder, self._totals = private_folder(state / "audit"), totals

    def __call__(self, job: str, position: int, exchanges: Sequence[Exchange]) -> None:
        """Syncs a line for each to the disk. Raises if it cannot, so that no reply leaves."""
        data = b""
        for posts, sent in exchanges:
            line = {
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "position": position,
                "asked": [_describe(post, post.ByteSize() <= POST_BYTES) for post in posts],
                "sent": None if sent is None else _describe(sent, content=True),
                "totals": self._totals()._asdict(),
            }
            data += json.dumps(line).encode() + b"\n"
        path = self._folder / f"{safe_name(job)}.jsonl"
        try:
            with open(path, "a+b", opener=partial(os.open, mode=0o600)) as file:
                if file.tell() == 0:
                    sync_folder(self._folder)
                elif os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":  # cut by a crash
                    file.write(b"\n")
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise CopacError(f"cannot write the audit log {path}: {error.strerror}") from error


def logs(state: Path) -> dict[str, Path]:
    return {path.stem: path for path in state.glob("audit/*.jsonl")}


def last_totals(path: Path) -> Totals | None:
    """Returns the totals on a log's last whole line."""
    line = next(_parse(reversed(path.read_bytes().splitlines())), {})
    return Totals(**line["totals"]) if "totals" in line else None


@dataclass
class Summary:
    """What a job's log says was sent. Bytes count a reply each time it left, and rows once."""

    time: str = ""  # of the first line
    settings: dict[str, Any] = field(default_factory=dict)
    rows: int = 0
    replies: Counter[str] = field(default_factory=Counter)  # by query
    bytes: Counter[str] = field(default_factory=Counter)
    refusal: str = ""


def summarize(path: Path) -> Summary:
    summary, samples = Summary(), {}
    for line in _parse(path.read_bytes().splitlines()):
        asked, sent = line["asked"] or [{"kind": ""}], line["sent"]
        summary.time = summary.time or line["time"]
        if asked[0]["kind"] == "Start":
            summary.settings = asked[0].get("content", {}).get("settings", {})
        if sent and sent["kind"] == "Refusal":
            summary.refusal = sent["content"].get("reason", "")
        elif sent:
            summary.replies[asked[-1]["kind"]] += 1
            summary.bytes[asked[-1]["kind"]] += sent["bytes"]
            if sent["rows"]:
                samples[line["position"], json.dumps(sent)] = sent["rows"]
    summary.rows = sum(samples.values())
    return summary


def _parse(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Passes over a line that a crash cut short: its reply never left."""
    for line in lines:
        with suppress(ValueError):
            if isinstance(entry := json.loads(line), dict):
                yield entry


def _describe(envelope: Message, content: bool) -> dict[str, Any]:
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
