"""A site's own record of what it was asked and what it sent: JSON lines, a file for each job."""

import json
import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from copac.common import limits, pb
from copac.common.errors import CopacError, MalformedError
from copac.common.protocol.envelope import rows_in, unwrap, without_rows
from copac.common.storage.private import private_folder

POST_BYTES = 1024  # a larger post is a model or a schema, and only its size is kept


class AuditLog:
    def __init__(self, state: Path) -> None:
        self._folder = str(private_folder(state / "audit"))

    def __call__(
        self, job: str, position: int, posts: Sequence[pb.Post], sent: pb.Reply | None
    ) -> None:
        """Writes a line. Raises if it cannot, which keeps the reply from leaving."""
        line = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "position": position,
            "asked": [_describe(post, post.ByteSize() <= POST_BYTES) for post in posts],
            "sent": None if sent is None else _describe(sent, content=True),
        }
        path = f"{self._folder}/{job if re.fullmatch(limits.JOB_ID, job) else 'no-job'}.jsonl"
        data = json.dumps(line).encode() + b"\n"
        try:
            with open(path, "ab", buffering=0, opener=partial(os.open, mode=0o600)) as file:
                while data:
                    data = data[file.write(data) :]
        except OSError as error:
            raise CopacError(f"cannot write the audit log {path}: {error.strerror}") from error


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
