"""A site's own record of what it was asked and what it sent: JSON lines, a file for each job."""

import json
import os
import re
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from copac.common import limits, pb
from copac.common.envelope import rows_in, unwrap, without_rows
from copac.common.errors import CopacError, MalformedError
from copac.common.private import private_folder

POST_BYTES = 1024  # a larger post is a model or a schema, and only its size is kept


class AuditLog:
    def __init__(self, state: Path) -> None:
        self._folder = private_folder(state / "audit")

    def __call__(self, job: str, asked: pb.Frame, sent: pb.Frame | None) -> None:
        """Raises if the line cannot be written, which keeps the reply from leaving."""
        line = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "position": asked.position,
            "asked": [_describe(post, post.ByteSize() <= POST_BYTES) for post in asked.batch.posts],
            "sent": sent and _describe(sent.reply, content=True),
        }
        path = self._folder / f"{job if re.fullmatch(limits.JOB_ID, job) else 'no-job'}.jsonl"
        try:
            with open(path, "a", opener=partial(os.open, mode=0o600)) as file:
                file.write(json.dumps(line) + "\n")
        except OSError as error:
            raise CopacError(f"cannot write the audit log {path}: {error.strerror}") from error


def _describe(envelope: Message, content: bool) -> dict[str, Any]:
    try:
        message = unwrap(envelope)
    except MalformedError:
        return {"kind": "unknown", "bytes": envelope.ByteSize()}
    facts = {"kind": type(message).__name__, "bytes": envelope.ByteSize(), "rows": rows_in(message)}
    if content:
        facts["content"] = MessageToDict(without_rows(message), preserving_proto_field_name=True)
    return facts
